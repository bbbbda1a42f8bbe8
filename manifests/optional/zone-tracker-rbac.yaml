# Rendered from the chart by `make manifests`, with zoneTracker.enabled=true. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stepdown-zone-tracker
  namespace: "stepdown"
  labels:
    app.kubernetes.io/instance: stepdown
    app.kubernetes.io/name: stepdown
rules:
  # RBAC cannot limit create to one name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["rollout-operator-zone-tracker"]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stepdown-zone-tracker
  namespace: "stepdown"
  labels:
    app.kubernetes.io/instance: stepdown
    app.kubernetes.io/name: stepdown
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stepdown-zone-tracker
subjects:
  - kind: ServiceAccount
    name: stepdown
    namespace: "stepdown"
