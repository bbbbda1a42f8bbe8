{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "stepdown.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels:
      {{- include "stepdown.selector" . | nindent 6 }}
  # Egress stays open: each set names its own port, and the API server's address is not known here.
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $peers := dict "https" .Values.networkPolicy.webhooksFrom "http-metrics" .Values.networkPolicy.metricsFrom }}
    - ports:
        - port: {{ $port }}
      {{- with $peers }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
