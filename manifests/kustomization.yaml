# stepdown, guarding the namespace that it runs in. It also needs a certificate:
#
#   kubectl apply -k manifests
#   certs/generate && certs/install
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stepdown
resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
  - service.yaml
  - validating-webhook.yaml
  - mutating-webhook.yaml
  # - optional/zone-tracker-rbac.yaml
  # - optional/deployments-rbac.yaml
images:
  - name: stepdown
    newName: stepdown
    newTag: 0.1.0
# To guard another namespace, change `namespace` above: the webhooks' selectors follow it.
replacements:
  - source:
      kind: ServiceAccount
      fieldPath: metadata.namespace
    targets:
      - select:
          group: admissionregistration.k8s.io
        fieldPaths:
          - webhooks.*.namespaceSelector.matchLabels.[kubernetes.io/metadata.name]
