# Rendered from the chart by `make manifests`. Do not edit.
# The guards. Only requests that can remove a pod reach them: while stepdown is down, scale-ups and other edits still
# pass. An objectSelector would not do: a Scale has no labels, so `kubectl scale` and autoscalers would go unguarded.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: stepdown
  labels:
    app.kubernetes.io/instance: stepdown
    app.kubernetes.io/name: stepdown
    grafana.com/inject-rollout-operator-ca: "true"
    grafana.com/namespace: stepdown
webhooks:
  - name: no-downscale.stepdown.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: stepdown
        namespace: "stepdown"
        path: /admission/no-downscale
    failurePolicy: Fail
    sideEffects: None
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
      - name: may-remove-a-pod
        expression: >-
          (has(object.spec.replicas) ? object.spec.replicas : 0)
          < (has(oldObject.spec.replicas) ? oldObject.spec.replicas : 0)
          || object.spec.?ordinals != oldObject.spec.?ordinals
          || object.spec.?reserveOrdinals != oldObject.spec.?reserveOrdinals
  - name: prepare-downscale.stepdown.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: stepdown
        namespace: "stepdown"
        path: /admission/prepare-downscale
    failurePolicy: Fail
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
      - name: may-remove-a-pod
        expression: >-
          (has(object.spec.replicas) ? object.spec.replicas : 0)
          < (has(oldObject.spec.replicas) ? oldObject.spec.replicas : 0)
          || object.spec.?ordinals != oldObject.spec.?ordinals
          || object.spec.?reserveOrdinals != oldObject.spec.?reserveOrdinals
