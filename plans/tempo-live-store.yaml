apiVersion: stepdown.dev/v1alpha1
kind: DrainPlan
metadata:
  name: tempo-live-store
  annotations:
    stepdown.dev/tested-with: Tempo 3.0.2
spec:
  description: Stops writes to a Tempo live-store's partition, and keeps the pod until queries no longer need it.
  port: 3200
  # With every partition inactive, the distributors refuse all traces, even if another zone still has its pods.
  minReplicas: 1
  params:
    # Recent traces are read from the live-stores alone. This is the delay of Tempo's own Jsonnet.
    delay: 35m

  drain:
    # Queries fail while the ring has a partition without a pod, even an inactive one. So the pod must also stay
    # until Tempo may forget its partition, which takes 13h unless you lower this setting of Tempo's.
    - name: choose-wait
      http: {method: GET, path: /status/config}
      save:
        wait: >-
          [response.text.split('delete_inactive_partition_after: ')[1].split('\n')[0]]
          .map(forget, seconds(forget) > seconds(params.delay) ? forget : params.delay)[0]

    # The answer says since when the partition has been inactive. The zones share it, so only the first one waits.
    # If something activates the partition meanwhile, the next POST starts the wait again.
    - name: deactivate-partition
      http: {method: POST, path: /live-store/prepare-partition-downscale}
      until: response.json.timestamp > 0 && now - response.json.timestamp >= seconds(saved.wait)
      progress: >-
        response.json.timestamp == 0 ? 'the partition is still active'
        : 'inactive for ' + string(now - response.json.timestamp) + 's of ' + saved.wait
      undo:
        http: {method: DELETE, path: /live-store/prepare-partition-downscale}

    # The pod gives up its partition when it stops, so that the ring can forget that partition.
    - name: prepare-shutdown
      http: {method: POST, path: /live-store/prepare-downscale}
      undo:
        http: {method: DELETE, path: /live-store/prepare-downscale}

  resume:
    # A pod that was killed finds the marker on its volume. The DELETE also turns remove_owner_on_shutdown off until
    # the next start, so a pod without the marker does not get it.
    - name: clear-marker
      only: scaleDown
      read: {method: GET, path: /live-store/prepare-downscale}
      if: read.text.trim() == 'set'
      http: {method: DELETE, path: /live-store/prepare-downscale}

    # A partition stays inactive when its pod returns. One that is new or active is left as it is.
    - name: activate-partition
      only: scaleDown
      http: {method: DELETE, path: /live-store/prepare-partition-downscale}

  probes:
    - path: /live-store/prepare-downscale
      prepared: response.text.trim() == 'set'
    - path: /live-store/prepare-partition-downscale
      prepared: response.json.timestamp > 0
