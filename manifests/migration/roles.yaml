# What stepdown can use beyond rollout-operator's own roles. docs/migration.md shows how to apply and bind them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stepdown-additions
rules:
  # The ledgers and leader election. stepdown chooses their names, so do not add resourceNames.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
  # An ordinal with a bound claim may hold data even while it has no pod.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Member lists, and the zone tracker.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [rollout-operator.grafana.com]
    resources: [zoneawarepoddisruptionbudgets/status]
    verbs: [patch]
  # To reserve nothing for an eviction that an ordinary budget will refuse.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # To follow a mirrored count without polling.
  - apiGroups: [rollout-operator.grafana.com]
    resources: [replicatemplates]
    verbs: [list, watch]
  # Drain plans, and the Services behind which their steps find pods.
  - apiGroups: [stepdown.dev]
    resources: [drainplans]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  - apiGroups: [apps.kruise.io]
    resources: [statefulsets]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stepdown-additions
rules:
  # To notice at once when one of these is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - statefulsets.apps.kruise.io
      - zoneawarepoddisruptionbudgets.rollout-operator.grafana.com
      - drainplans.stepdown.dev
    verbs: [watch]
