apiVersion: v1
kind: Service
{{ include "stepdown.metadata" (dict "root" .) }}
spec:
  selector:
    {{- include "stepdown.selector" . | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: https
    - name: http-metrics
      port: 8001
      targetPort: http-metrics
