# Three zones of one workload. A zone shrinks only after its departing pods have acknowledged, while the other zones
# are ready, and at least a minute after another zone shrank. A new template is rolled out one zone at a time.
#
# BusyBox stands in for your application. Its endpoint acknowledges every call; see the pod's log.
apiVersion: v1
kind: Service
metadata:
  name: ingester-headless
  namespace: stepdown
spec:
  clusterIP: None
  selector:
    rollout-group: ingester
  ports:
    - name: http
      port: 8080
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ingester-endpoint
  namespace: stepdown
data:
  # POST: get ready to be stopped for good. DELETE: the scale-down is off.
  serve: |
    read -r method path _
    while read -r header && [ "${#header}" -gt 1 ]; do :; done
    echo "$method $path" >&2
    printf 'HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n'
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ingester-zone-a
  namespace: stepdown
  labels:
    rollout-group: ingester
    grafana.com/prepare-downscale: "true"
    grafana.com/min-time-between-zones-downscale: 1m
  annotations:
    grafana.com/prepare-downscale-http-path: prepare-shutdown
    grafana.com/prepare-downscale-http-port: "8080"
spec:
  replicas: 3
  serviceName: ingester-headless
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {rollout-group: ingester, zone: zone-a}
  template:
    metadata:
      labels: {rollout-group: ingester, zone: zone-a}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: ingester
          image: busybox:1.37
          command: [nc, -ll, -p, "8080", -e, sh, /endpoint/serve]
          ports:
            - {name: http, containerPort: 8080}
          volumeMounts:
            - {name: endpoint, mountPath: /endpoint}
      volumes:
        - name: endpoint
          configMap: {name: ingester-endpoint}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ingester-zone-b
  namespace: stepdown
  labels:
    rollout-group: ingester
    grafana.com/prepare-downscale: "true"
    grafana.com/min-time-between-zones-downscale: 1m
  annotations:
    grafana.com/prepare-downscale-http-path: prepare-shutdown
    grafana.com/prepare-downscale-http-port: "8080"
spec:
  replicas: 3
  serviceName: ingester-headless
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {rollout-group: ingester, zone: zone-b}
  template:
    metadata:
      labels: {rollout-group: ingester, zone: zone-b}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: ingester
          image: busybox:1.37
          command: [nc, -ll, -p, "8080", -e, sh, /endpoint/serve]
          ports:
            - {name: http, containerPort: 8080}
          volumeMounts:
            - {name: endpoint, mountPath: /endpoint}
      volumes:
        - name: endpoint
          configMap: {name: ingester-endpoint}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ingester-zone-c
  namespace: stepdown
  labels:
    rollout-group: ingester
    grafana.com/prepare-downscale: "true"
    grafana.com/min-time-between-zones-downscale: 1m
  annotations:
    grafana.com/prepare-downscale-http-path: prepare-shutdown
    grafana.com/prepare-downscale-http-port: "8080"
spec:
  replicas: 3
  serviceName: ingester-headless
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {rollout-group: ingester, zone: zone-c}
  template:
    metadata:
      labels: {rollout-group: ingester, zone: zone-c}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: ingester
          image: busybox:1.37
          command: [nc, -ll, -p, "8080", -e, sh, /endpoint/serve]
          ports:
            - {name: http, containerPort: 8080}
          volumeMounts:
            - {name: endpoint, mountPath: /endpoint}
      volumes:
        - name: endpoint
          configMap: {name: ingester-endpoint}
