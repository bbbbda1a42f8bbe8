# Needed only with -use-zone-tracker.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stepdown-zone-tracker
  namespace: stepdown
rules:
  # RBAC cannot limit create to one name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rollout-operator-zone-tracker]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stepdown-zone-tracker
  namespace: stepdown
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stepdown-zone-tracker
subjects:
  - kind: ServiceAccount
    name: stepdown
    namespace: stepdown
