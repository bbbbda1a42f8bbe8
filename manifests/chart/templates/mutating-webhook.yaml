{{- if .Values.webhooks.mutating -}}
# Optional: stamps grafana.com/last-downscale within the update that shrinks a set, and defers long drains. It may fail
# open, because the validating webhooks still guard.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "stepdown.webhooks.metadata" . }}
webhooks:
  {{- include "stepdown.webhook" (dict "root" . "route" "mutate-downscale" "sideEffects" "NoneOnDryRun" "failurePolicy" "Ignore") | nindent 2 }}
    {{- include "stepdown.webhooks.setRules" . | nindent 4 }}
    matchConditions:
      - name: scales-or-may-remove-a-pod
        expression: >-
          request.kind.kind == 'Scale' ||
          {{- include "stepdown.cel.mayRemoveAPod" . | nindent 10 }}
{{- end }}
