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
{{- if eq .Values.tls.source "selfSigned" }}
{{- $rules := include "stepdown.rules.caBundle" . }}
{{- include "stepdown.role" (dict "root" . "namespace" "*" "suffix" "-ca-bundle" "rules" $rules) }}
{{- end }}
