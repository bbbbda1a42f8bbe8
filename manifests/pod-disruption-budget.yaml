# Rendered from the chart by `make manifests`. Do not edit.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stepdown
  namespace: "stepdown"
  labels:
    app.kubernetes.io/instance: stepdown
    app.kubernetes.io/name: stepdown
spec:
  maxUnavailable: 1
  # A replica that is not serving protects nothing, so it must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: stepdown
      app.kubernetes.io/instance: "stepdown"
