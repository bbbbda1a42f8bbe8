apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: replicatemplates.rollout-operator.grafana.com
spec:
  group: rollout-operator.grafana.com
  scope: Namespaced
  names:
    kind: ReplicaTemplate
    plural: replicatemplates
    singular: replicatemplate
    categories: [all]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .spec.labelSelector
      additionalPrinterColumns:
        - {name: StatusReplicas, type: integer, jsonPath: .status.replicas}
        - {name: SpecReplicas, type: integer, jsonPath: .spec.replicas}
      schema:
        openAPIV3Schema:
          type: object
          description: A replica count for an autoscaler to set and for StatefulSets to mirror.
          properties:
            spec:
              type: object
              default: {}
              properties:
                replicas: {type: integer, minimum: 0, maximum: 2147483647, default: 1, description: The count that is wanted.}
                labelSelector: {type: string, description: "The pods whose metrics an autoscaler reads, such as name=ingester."}
            status:
              type: object
              properties:
                replicas: {type: integer, description: The count of the set that writes it back.}
