# Optional: stamps grafana.com/last-downscale within the update that shrinks a set, and defers long drains. It may fail
# open, because the validating webhooks still guard.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: stepdown
webhooks:
  - name: mutate-downscale.stepdown.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: stepdown
        namespace: stepdown
        path: /admission/mutate-downscale
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: stepdown
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [statefulsets, statefulsets/scale]
        scope: Namespaced
      - apiGroups: [apps.kruise.io]
        apiVersions: [v1beta1]
        operations: [UPDATE]
        resources: [statefulsets, statefulsets/scale]
        scope: Namespaced
    matchConditions:
      - name: scales-or-may-remove-a-pod
        expression: >-
          request.kind.kind == 'Scale' ||
          (has(object.spec.replicas) ? object.spec.replicas : 0)
          < (has(oldObject.spec.replicas) ? oldObject.spec.replicas : 0)
          || object.spec.?ordinals != oldObject.spec.?ordinals
          || object.spec.?reserveOrdinals != oldObject.spec.?reserveOrdinals
