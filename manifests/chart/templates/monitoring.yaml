{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "stepdown.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "stepdown.selector" . | nindent 6 }}
  endpoints:
    - port: http-metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "stepdown.metadata" (dict "root" . "labels" .Values.alerts.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | required "the chart lacks files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "stepdown.metadata" (dict "root" . "name" (print (include "stepdown.name" .) "-dashboard") "labels" .Values.dashboard.labels) }}
data:
  stepdown.json: {{ .Files.Get "files/dashboard.json" | required "the chart lacks files/dashboard.json" | toJson }}
{{- end }}
