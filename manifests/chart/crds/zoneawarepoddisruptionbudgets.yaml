# The rules below repeat the validating webhook's, as far as CEL can, so that a first install does not depend on it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: zoneawarepoddisruptionbudgets.rollout-operator.grafana.com
spec:
  group: rollout-operator.grafana.com
  scope: Namespaced
  names:
    kind: ZoneAwarePodDisruptionBudget
    plural: zoneawarepoddisruptionbudgets
    singular: zoneawarepoddisruptionbudget
    shortNames: [zpdb]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Zones, type: integer, jsonPath: .status.zones}
        - {name: Unavailable, type: integer, jsonPath: .status.unavailablePods}
        - {name: Allowed disruptions, type: integer, jsonPath: .status.disruptionsAllowed}
        - {name: Problem, type: string, jsonPath: .status.problem}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Lets the pods of one zone at a time, or one pod of a partition, be evicted.
          required: [spec]
          properties:
            spec:
              type: object
              required: [selector]
              x-kubernetes-validations:
                - rule: "!(has(self.maxUnavailable) && has(self.maxUnavailablePercentage))"
                  message: set only one of maxUnavailable and maxUnavailablePercentage
                - rule: >-
                    !has(self.maxUnavailablePercentage) || self.maxUnavailablePercentage == 0
                    || !has(self.podNamePartitionRegex) || self.podNamePartitionRegex == ''
                  message: maxUnavailablePercentage cannot be used with podNamePartitionRegex
                - rule: >-
                    !has(self.crossZoneEvictionDelay) || self.crossZoneEvictionDelay == ''
                    || duration(self.crossZoneEvictionDelay) == duration('0s')
                    || (has(self.podNamePartitionRegex) && self.podNamePartitionRegex != '')
                  message: crossZoneEvictionDelay needs podNamePartitionRegex
              properties:
                selector:
                  type: object
                  description: Selects the pods, and the StatefulSets that are their zones.
                  required: [matchLabels]
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                maxUnavailable:
                  type: integer
                  minimum: 0
                  description: Pods of one zone, or of one partition, that may be down. 1 if absent; 0 forbids evictions.
                maxUnavailablePercentage:
                  type: integer
                  minimum: 0
                  maximum: 100
                  description: The same as a share of the zone's pods, rounded down to at least 1.
                podNamePartitionRegex:
                  type: string
                  maxLength: 256
                  description: Selects partition mode. It must match a whole pod name and capture its partition.
                  x-kubernetes-validations:
                    # Matching fails, and so the rule does, if the pattern does not compile.
                    - rule: "self == '' || (self.contains('(') && type(''.matches(self)) == bool)"
                      message: podNamePartitionRegex must be a regular expression with a capture group
                podNameRegexGroup:
                  type: integer
                  minimum: 1
                  description: The group that captures the partition. Required if there are several.
                crossZoneEvictionDelay:
                  type: string
                  maxLength: 64
                  description: How long a pod must have been ready before another of its partition may go, such as 10m.
                  x-kubernetes-validations:
                    - rule: "self == '' || duration(self) >= duration('0s')"
                      message: crossZoneEvictionDelay must be a duration of 0 or more, such as 10m
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                zones: {type: integer, description: The StatefulSets that it selects.}
                unavailablePods: {type: integer, description: "Pods that are unready, missing or about to be evicted."}
                disruptionsAllowed: {type: integer, description: The most evictions that one zone could have now.}
                problem: {type: string, description: Why evictions are refused whatever the pods' health.}
