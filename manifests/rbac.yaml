# What stepdown needs with its default flags. optional/ has the permissions of features that are off by default.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stepdown
  namespace: stepdown
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stepdown
  namespace: stepdown
rules:
  # patch writes annotations: the time of the last scale-down, and the fence that voids an abandoned one.
  - apiGroups: [apps, apps.kruise.io]
    resources: [statefulsets]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # An ordinal with a bound claim may hold data even while it has no pod.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Member lists, and the zone tracker if it is on.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  # The ledger and leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stepdown
  namespace: stepdown
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stepdown
subjects:
  - kind: ServiceAccount
    name: stepdown
    namespace: stepdown
