{{- if .Values.webhooks.guardDeployments }}
{{- $rules := include "stepdown.rules.deployments" . }}
{{- range include "stepdown.namespaces" . | splitList "," }}
{{- include "stepdown.role" (dict "root" $ "namespace" . "suffix" "-deployments" "rules" $rules) }}
{{- end }}
{{- end }}
