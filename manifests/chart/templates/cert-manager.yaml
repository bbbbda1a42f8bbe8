{{- if eq .Values.tls.source "certManager" -}}
{{- $name := include "stepdown.name" . -}}
{{- $issuer := .Values.tls.certManager.issuerRef -}}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "stepdown.metadata" (dict "root" .) }}
spec:
  secretName: {{ include "stepdown.secretName" . | quote }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef:
    {{- $issuer | default (dict "name" (print $name "-ca")) | toYaml | nindent 4 }}
{{- if not $issuer }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "stepdown.metadata" (dict "root" . "name" (print $name "-ca")) }}
spec:
  ca:
    secretName: {{ $name }}-ca
---
# A CA that outlives the certificates, and keeps its key: a renewal then never outruns the webhooks' caBundle.
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "stepdown.metadata" (dict "root" . "name" (print $name "-ca")) }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef:
    name: {{ $name }}-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "stepdown.metadata" (dict "root" . "name" (print $name "-self-signed")) }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
