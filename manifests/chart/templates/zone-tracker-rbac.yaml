{{- if .Values.zoneTracker.enabled }}
{{- $rules := include "stepdown.rules.zoneTracker" . }}
{{- range include "stepdown.namespaces" . | splitList "," }}
{{- include "stepdown.role" (dict "root" $ "namespace" . "suffix" "-zone-tracker" "rules" $rules) }}
{{- end }}
{{- end }}
