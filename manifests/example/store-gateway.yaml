# A set that may grow but never shrink.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store-gateway
  namespace: stepdown
  labels:
    grafana.com/no-downscale: "true"
spec:
  replicas: 3
  serviceName: store-gateway
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: store-gateway}
  template:
    metadata:
      labels: {app: store-gateway}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: store-gateway
          image: busybox:1.37
          command: [sleep, infinity]
