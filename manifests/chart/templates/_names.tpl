{{/* At most 46 characters, so that Kubernetes never shortens a pod's name: the webhooks know their own pods by it. */}}
{{- define "stepdown.name" -}}
{{- $release := .Release.Name | replace "." "-" -}}
{{- $default := ternary $release (print $release "-stepdown") (contains "stepdown" $release) -}}
{{- .Values.fullnameOverride | default $default | trunc 46 | trimSuffix "-" -}}
{{- end }}

{{/* For objects that have no namespace to tell two releases apart. */}}
{{- define "stepdown.clusterName" -}}
{{- list (include "stepdown.name" .) .Release.Namespace | uniq | join "-" -}}
{{- end }}

{{- define "stepdown.secretName" -}}
{{- $suffix := ternary "-certificate" "-tls" (eq .Values.tls.source "selfSigned") -}}
{{- .Values.tls.secretName | default (print (include "stepdown.name" .) $suffix) -}}
{{- end }}

{{/* The guarded namespaces joined by commas, or "*". */}}
{{- define "stepdown.namespaces" -}}
{{- .Values.namespaces | default (list .Release.Namespace) | join "," -}}
{{- end }}

{{- define "stepdown.selector" -}}
app.kubernetes.io/name: stepdown
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ MORE_LABELS). */}}
{{- define "stepdown.labels" -}}
{{- $root := first . -}}
{{- merge (include "stepdown.selector" $root | fromYaml) (last . | default dict) ($root.Values.commonLabels | default dict) | toYaml -}}
{{- end }}

{{/* Takes a dict of `root` and any of `name`, `namespace` ("*" for none) and `labels`. */}}
{{- define "stepdown.metadata" -}}
metadata:
  name: {{ .name | default (include "stepdown.name" .root) }}
  {{- if ne (toString .namespace) "*" }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "stepdown.labels" (list .root .labels) | nindent 4 }}
{{- end }}
