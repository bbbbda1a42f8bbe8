# Rendered from the chart by `make manifests`, with webhooks.guardDeployments=true. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stepdown-deployments
  namespace: "stepdown"
  labels:
    app.kubernetes.io/instance: stepdown
    app.kubernetes.io/name: stepdown
rules:
  # A Scale has no labels, so stepdown reads its parent.
  - apiGroups: [apps]
    resources: [deployments, replicasets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stepdown-deployments
  namespace: "stepdown"
  labels:
    app.kubernetes.io/instance: stepdown
    app.kubernetes.io/name: stepdown
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stepdown-deployments
subjects:
  - kind: ServiceAccount
    name: stepdown
    namespace: "stepdown"
