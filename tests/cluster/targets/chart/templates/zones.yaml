{{- $group := .Release.Name }}
{{- $leaders := dict "b" "a" "c" "b" }}
{{- range $zone := splitList "" .Values.order }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $group }}-{{ $zone }}
  labels:
    rollout-group: {{ $group }}
    zone: {{ $zone }}
    grafana.com/prepare-downscale: "true"
    grafana.com/min-time-between-zones-downscale: {{ $.Values.spacing }}
  annotations:
    note: {{ $.Values.note }}
    rollout-max-unavailable: "50"
    grafana.com/prepare-downscale-http-port: "18080"
    grafana.com/prepare-downscale-http-path: prepare-shutdown
    {{- with $.Values.mode }}
    stepdown.dev/downscale-mode: {{ . }}
    {{- end }}
    {{- if and $.Values.follow (hasKey $leaders $zone) }}
    grafana.com/rollout-downscale-leader: {{ $group }}-{{ get $leaders $zone }}
    {{- end }}
    {{- with $.Values.mirror }}
    grafana.com/rollout-mirror-replicas-from-resource-api-version: rollout-operator.grafana.com/v1
    grafana.com/rollout-mirror-replicas-from-resource-kind: ReplicaTemplate
    grafana.com/rollout-mirror-replicas-from-resource-name: {{ . }}
    {{- end }}
spec:
  replicas: {{ $.Values.replicas }}
  serviceName: {{ $group }}-headless
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {rollout-group: {{ $group }}, zone: {{ $zone }}}
  {{- if $.Values.claims }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  {{- end }}
  template:
    metadata:
      labels: {rollout-group: {{ $group }}, zone: {{ $zone }}, name: {{ $group }}-{{ $zone }}}
    spec:
      containers:
        - name: app
          image: {{ $.Values.image }}
          ports: [{name: http, containerPort: 18080}]
{{- end }}
