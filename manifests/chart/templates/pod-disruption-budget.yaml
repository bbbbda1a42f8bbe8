{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "stepdown.metadata" (dict "root" .) }}
spec:
  maxUnavailable: 1
  # A replica that is not serving protects nothing, so it must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "stepdown.selector" . | nindent 6 }}
{{- end }}
