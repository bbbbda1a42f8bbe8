# Needed only if you add deployments/scale or replicasets/scale to the no-downscale webhook's rules: a Scale has no
# labels, so stepdown reads its parent.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stepdown-deployments
  namespace: stepdown
rules:
  - apiGroups: [apps]
    resources: [deployments, replicasets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stepdown-deployments
  namespace: stepdown
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stepdown-deployments
subjects:
  - kind: ServiceAccount
    name: stepdown
    namespace: stepdown
