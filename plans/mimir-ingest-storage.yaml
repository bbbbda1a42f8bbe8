apiVersion: stepdown.dev/v1alpha1
kind: DrainPlan
metadata:
  name: mimir-ingest-storage
spec:
  description: Stops writes to a Mimir ingester's Kafka partition, and keeps the pod until queries no longer need it.
  port: 8080
  # With every partition inactive, the distributors refuse all samples, even if another zone still has its pods.
  minReplicas: 1
  params:
    # Queriers read recent samples from the ingesters, for as long as -querier.query-ingesters-within says.
    delay: 13h

  drain:
    # The answer says since when the partition has been inactive. The zones share it, so only the first one waits.
    # Without ingest storage Mimir answers 405, which gives the drain up: use mimir-ingester there.
    - name: deactivate-partition
      http: {method: POST, path: /ingester/prepare-partition-downscale}
      until: response.json.timestamp > 0 && now - response.json.timestamp >= seconds(params.delay)
      interval: 30s
      progress: >-
        response.json.timestamp == 0 ? 'the partition is still active'
        : 'inactive for ' + string(now - response.json.timestamp) + 's of ' + params.delay
      undo:
        http: {method: DELETE, path: /ingester/prepare-partition-downscale}

    # This has no undo, since Mimir answers the DELETE with 405. It is still no point of no return: an ingester that
    # stays goes on working, and at its next stop it uploads its blocks, leaves the rings and clears the marker.
    - name: prepare-shutdown
      http: {method: POST, path: /ingester/prepare-shutdown}

  resume:
    # A partition stays inactive when its pod returns. One that is new or active is left as it is.
    - name: activate-partition
      only: scaleDown
      http: {method: DELETE, path: /ingester/prepare-partition-downscale}

  probes:
    # The marker of prepare-shutdown is not asked for, since a pod that stays keeps it.
    - path: /ingester/prepare-partition-downscale
      prepared: response.json.timestamp > 0
