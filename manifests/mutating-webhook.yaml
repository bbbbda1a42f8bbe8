# Rendered from the chart by `make manifests`. Do not edit.
# Optional: stamps grafana.com/last-downscale within the update that shrinks a set, and defers long drains. It may fail
# open, because the validating webhooks still guard.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: stepdown
  labels:
    app.kubernetes.io/instance: stepdown
    app.kubernetes.io/name: stepdown
    grafana.com/inject-rollout-operator-ca: "true"
    grafana.com/namespace: stepdown
webhooks:
  - name: mutate-downscale.stepdown.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: stepdown
        namespace: "stepdown"
        path: /admission/mutate-downscale
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: ["stepdown"]}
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
