apiVersion: stepdown.dev/v1alpha1
kind: DrainPlan
metadata:
  name: mimir-store-gateway
spec:
  description: Makes a Mimir store-gateway leave the ring when it stops, and gives the others time to load its blocks.
  port: 8080
  params:
    # Mimir's own Jsonnet leaves this long between two zones, or 60m if index headers are not loaded lazily.
    delay: 15m

  drain:
    # This only sets a marker. The others take over the pod's blocks once it has left the ring, at SIGTERM.
    - name: prepare-shutdown
      http: {method: POST, path: /store-gateway/prepare-shutdown}
      undo:
        http: {method: DELETE, path: /store-gateway/prepare-shutdown}

  cleanUp:
    # Until this zone has loaded those blocks, only the other zones can serve them, so they must not shrink yet.
    - name: load-blocks
      wait: "{{ params.delay }}"

  resume:
    # A store-gateway that was killed finds the marker on its volume.
    - name: clear-marker
      only: scaleDown
      http: {method: DELETE, path: /store-gateway/prepare-shutdown}

  probes:
    - path: /store-gateway/prepare-shutdown
      prepared: response.text.trim() == 'set'
