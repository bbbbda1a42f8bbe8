{{- $guarded := include "stepdown.namespaces" . | splitList "," -}}
apiVersion: v1
kind: ServiceAccount
{{ include "stepdown.metadata" (dict "root" .) }}
{{- range $namespace := append $guarded .Release.Namespace | uniq }}
{{- $rules := include "stepdown.rules.leases" $ }}
{{- if has $namespace $guarded }}
{{- $rules = print (include "stepdown.rules.guarded" $) $rules }}
{{- end }}
{{- if eq $namespace $.Release.Namespace }}
{{- $rules = print $rules (include "stepdown.rules.home" $) }}
{{- end }}
{{- include "stepdown.role" (dict "root" $ "namespace" $namespace "rules" $rules) }}
{{- end }}
{{- $rules := print (include "stepdown.rules.webhooks" .) (include "stepdown.rules.definitions" .) }}
{{- include "stepdown.role" (dict "root" . "namespace" "*" "suffix" "-webhooks" "rules" $rules) }}
