apiVersion: stepdown.dev/v1alpha1
kind: DrainPlan
metadata:
  name: mimir-ingester
spec:
  description: Makes a Mimir ingester without ingest storage read-only, and keeps it until queries no longer need it.
  port: 8080
  params:
    # Queriers read recent samples from the ingesters, for as long as -querier.query-ingesters-within says.
    delay: 13h

  drain:
    # The answer says since when the ingester has been read-only, and a repeated POST does not change that time.
    # With ingest storage Mimir answers 405, which gives the drain up: use mimir-ingest-storage there.
    - name: make-read-only
      http: {method: POST, path: /ingester/prepare-instance-ring-downscale}
      until: response.json.timestamp > 0 && now - response.json.timestamp >= seconds(params.delay)
      interval: 30s
      progress: >-
        response.json.timestamp == 0 ? 'the ingester still takes writes'
        : 'read-only for ' + string(now - response.json.timestamp) + 's of ' + params.delay
      undo:
        http: {method: DELETE, path: /ingester/prepare-instance-ring-downscale}

    # This only sets a marker. At SIGTERM the ingester uploads its blocks and leaves the ring.
    - name: prepare-shutdown
      http: {method: POST, path: /ingester/prepare-shutdown}
      undo:
        http: {method: DELETE, path: /ingester/prepare-shutdown}

  # An ingester that was killed finds the marker on its volume, and its read-only entry in the ring.
  resume:
    - name: clear-marker
      only: scaleDown
      http: {method: DELETE, path: /ingester/prepare-shutdown}

    - name: make-writable
      only: scaleDown
      http: {method: DELETE, path: /ingester/prepare-instance-ring-downscale}

  probes:
    - path: /ingester/prepare-shutdown
      prepared: response.text.trim() == 'set'
    - path: /ingester/prepare-instance-ring-downscale
      prepared: response.json.timestamp > 0
