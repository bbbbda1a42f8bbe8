apiVersion: stepdown.dev/v1alpha1
kind: DrainPlan
metadata:
  name: loki-ingester
  annotations:
    stepdown.dev/tested-with: Loki 3.7.2
spec:
  description: Makes a Loki ingester flush its lines and leave the ring when it stops.
  port: 3100
  params:
    # Only on Kafka. Queriers ask an inactive partition for as long as query_ingesters_within says.
    delay: 3h

  check:
    # On Kafka a count of 0 would leave no partition to write to. Without Kafka, Loki answers 405.
    - name: keep-a-partition
      only: scaleDown
      if: set.target == 0
      http: {method: GET, path: /ingester/prepare_partition_downscale}
      until: response.status in [404, 405]
      progress: "'on Kafka at least one ingester must stay'"

  drain:
    # The answer says since when the partition has been inactive. The zones share it, so only the first one waits.
    - name: deactivate-partition
      read: {method: GET, path: /ingester/prepare_partition_downscale}
      if: "!(read.status in [404, 405])"
      http: {method: POST, path: /ingester/prepare_partition_downscale}
      until: response.json.timestamp > 0 && now - response.json.timestamp >= seconds(params.delay)
      interval: 10s
      progress: >-
        response.json.timestamp == 0 ? 'the partition is still active'
        : 'inactive for ' + string(now - response.json.timestamp) + 's of ' + params.delay
      undo:
        http: {method: DELETE, path: /ingester/prepare_partition_downscale}

    # This only sets a marker. The flush happens at SIGTERM, so the pod's grace period must be long enough for it.
    - name: prepare-shutdown
      http: {method: POST, path: /ingester/prepare_shutdown}
      undo:
        http: {method: DELETE, path: /ingester/prepare_shutdown}

  resume:
    # An ingester that was killed before it had flushed finds the marker on its volume.
    - name: clear-marker
      only: scaleDown
      http: {method: DELETE, path: /ingester/prepare_shutdown}

    # A partition stays inactive when its pod returns.
    - name: activate-partition
      only: scaleDown
      read: {method: GET, path: /ingester/prepare_partition_downscale}
      if: "!(read.status in [404, 405])"
      http: {method: DELETE, path: /ingester/prepare_partition_downscale}

  probes:
    - path: /ingester/prepare_shutdown
      prepared: response.text.trim() == 'set'
    # Only on Kafka.
    - path: /ingester/prepare_partition_downscale
      optional: true
      prepared: response.json.timestamp > 0
