# Rendered from the chart by `make manifests`. Do not edit.
apiVersion: v1
kind: Service
metadata:
  name: stepdown
  namespace: "stepdown"
  labels:
    app.kubernetes.io/instance: stepdown
    app.kubernetes.io/name: stepdown
spec:
  selector:
    app.kubernetes.io/name: stepdown
    app.kubernetes.io/instance: "stepdown"
  ports:
    - name: https
      port: 443
      targetPort: https
    - name: http-metrics
      port: 8001
      targetPort: http-metrics
