apiVersion: v2
name: stepdown
description: Admission webhooks that make it safe to shrink a StatefulSet
type: application
version: 0.1.0
appVersion: 0.1.0
# For the webhooks' matchConditions.
kubeVersion: ">=1.28.0-0"
keywords: [statefulset, admission-webhook]
