# Derived from src/model/drain_plan/spec.rs by `make manifests`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: drainplans.stepdown.dev
spec:
  group: stepdown.dev
  names:
    kind: DrainPlan
    plural: drainplans
    singular: drainplan
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.maxConcurrent
      name: Max concurrent
      type: integer
    - jsonPath: .spec.minReplicas
      name: Min replicas
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.description
      name: Description
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A plan for taking a pod away. A StatefulSet in the same namespace names it in
          the annotation stepdown.dev/drain-plan.
        properties:
          spec:
            description: How a pod of some application is taken away, in HTTP calls.
            properties:
              auth:
                description: The credentials that the steps use.
                properties:
                  header:
                    description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                    type: string
                  secret:
                    description: >-
                      A Secret in the set's namespace, with the label
                      stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                    type: string
                required:
                - secret
                type: object
                x-kubernetes-preserve-unknown-fields: true
              check:
                description: >-
                  Steps that only read, and must pass before a pod is scaled away, evicted or
                  rolled.
                items:
                  description: A call that is repeated until it is done, or a wait.
                  properties:
                    failIf:
                      description: A CEL expression. If it holds for an answer, the drain is given up.
                      type: string
                    http:
                      description: The step's call. Its answer is the variable response.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    if:
                      description: A CEL expression. Unless it holds, the step is done without its call.
                      type: string
                    interval:
                      description: "The pause between repeats: 5s by default, and 1s at the least."
                      type: string
                    name:
                      description: A DNS label that is unique within the plan. An undo has none.
                      type: string
                    only:
                      description: >-
                        Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                        which is an eviction or a rollout. By default it runs for both.
                      enum:
                      - scaleDown
                      - restart
                      type: string
                    progress:
                      description: A CEL expression, whose text `stepdown status` shows while the step waits.
                      type: string
                    read:
                      description: >-
                        A call that is made just before each try, to the same pod. Its answer is the
                        variable read.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    save:
                      additionalProperties:
                        type: string
                      description: >-
                        CEL expressions by name. Later steps and undos find their values in the
                        variable saved.
                      type: object
                    target:
                      description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                      x-kubernetes-preserve-unknown-fields: true
                    timeout:
                      description: The drain is given up if the step takes longer than this.
                      type: string
                    undo:
                      description: The step that takes this one back if the pod stays.
                      properties:
                        failIf:
                          description: A CEL expression. If it holds for an answer, the drain is given up.
                          type: string
                        http:
                          description: The step's call. Its answer is the variable response.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        if:
                          description: A CEL expression. Unless it holds, the step is done without its call.
                          type: string
                        interval:
                          description: "The pause between repeats: 5s by default, and 1s at the least."
                          type: string
                        only:
                          description: >-
                            Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                            which is an eviction or a rollout. By default it runs for both.
                          enum:
                          - scaleDown
                          - restart
                          type: string
                        progress:
                          description: A CEL expression, whose text `stepdown status` shows while the step waits.
                          type: string
                        read:
                          description: >-
                            A call that is made just before each try, to the same pod. Its answer is the
                            variable read.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        save:
                          additionalProperties:
                            type: string
                          description: >-
                            CEL expressions by name. Later steps and undos find their values in the
                            variable saved.
                          type: object
                        target:
                          description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                          x-kubernetes-preserve-unknown-fields: true
                        timeout:
                          description: The drain is given up if the step takes longer than this.
                          type: string
                        until:
                          description: >-
                            A CEL expression. The call is repeated until it holds. Without it, any 2xx
                            other than 202 ends the step.
                          type: string
                        wait:
                          description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: >-
                        A CEL expression. The call is repeated until it holds. Without it, any 2xx
                        other than 202 ends the step.
                      type: string
                    wait:
                      description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              cleanUp:
                description: Steps that run on a peer or a Service once the pod has gone.
                items:
                  description: A call that is repeated until it is done, or a wait.
                  properties:
                    failIf:
                      description: A CEL expression. If it holds for an answer, the drain is given up.
                      type: string
                    http:
                      description: The step's call. Its answer is the variable response.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    if:
                      description: A CEL expression. Unless it holds, the step is done without its call.
                      type: string
                    interval:
                      description: "The pause between repeats: 5s by default, and 1s at the least."
                      type: string
                    name:
                      description: A DNS label that is unique within the plan. An undo has none.
                      type: string
                    only:
                      description: >-
                        Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                        which is an eviction or a rollout. By default it runs for both.
                      enum:
                      - scaleDown
                      - restart
                      type: string
                    progress:
                      description: A CEL expression, whose text `stepdown status` shows while the step waits.
                      type: string
                    read:
                      description: >-
                        A call that is made just before each try, to the same pod. Its answer is the
                        variable read.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    save:
                      additionalProperties:
                        type: string
                      description: >-
                        CEL expressions by name. Later steps and undos find their values in the
                        variable saved.
                      type: object
                    target:
                      description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                      x-kubernetes-preserve-unknown-fields: true
                    timeout:
                      description: The drain is given up if the step takes longer than this.
                      type: string
                    undo:
                      description: The step that takes this one back if the pod stays.
                      properties:
                        failIf:
                          description: A CEL expression. If it holds for an answer, the drain is given up.
                          type: string
                        http:
                          description: The step's call. Its answer is the variable response.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        if:
                          description: A CEL expression. Unless it holds, the step is done without its call.
                          type: string
                        interval:
                          description: "The pause between repeats: 5s by default, and 1s at the least."
                          type: string
                        only:
                          description: >-
                            Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                            which is an eviction or a rollout. By default it runs for both.
                          enum:
                          - scaleDown
                          - restart
                          type: string
                        progress:
                          description: A CEL expression, whose text `stepdown status` shows while the step waits.
                          type: string
                        read:
                          description: >-
                            A call that is made just before each try, to the same pod. Its answer is the
                            variable read.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        save:
                          additionalProperties:
                            type: string
                          description: >-
                            CEL expressions by name. Later steps and undos find their values in the
                            variable saved.
                          type: object
                        target:
                          description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                          x-kubernetes-preserve-unknown-fields: true
                        timeout:
                          description: The drain is given up if the step takes longer than this.
                          type: string
                        until:
                          description: >-
                            A CEL expression. The call is repeated until it holds. Without it, any 2xx
                            other than 202 ends the step.
                          type: string
                        wait:
                          description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: >-
                        A CEL expression. The call is repeated until it holds. Without it, any 2xx
                        other than 202 ends the step.
                      type: string
                    wait:
                      description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              description:
                description: One sentence that says what the plan does.
                type: string
              drain:
                description: >-
                  Steps that move the pod's work or data away. They are undone in reverse order
                  if it stays.
                items:
                  description: A call that is repeated until it is done, or a wait.
                  properties:
                    failIf:
                      description: A CEL expression. If it holds for an answer, the drain is given up.
                      type: string
                    http:
                      description: The step's call. Its answer is the variable response.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    if:
                      description: A CEL expression. Unless it holds, the step is done without its call.
                      type: string
                    interval:
                      description: "The pause between repeats: 5s by default, and 1s at the least."
                      type: string
                    name:
                      description: A DNS label that is unique within the plan. An undo has none.
                      type: string
                    only:
                      description: >-
                        Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                        which is an eviction or a rollout. By default it runs for both.
                      enum:
                      - scaleDown
                      - restart
                      type: string
                    progress:
                      description: A CEL expression, whose text `stepdown status` shows while the step waits.
                      type: string
                    read:
                      description: >-
                        A call that is made just before each try, to the same pod. Its answer is the
                        variable read.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    save:
                      additionalProperties:
                        type: string
                      description: >-
                        CEL expressions by name. Later steps and undos find their values in the
                        variable saved.
                      type: object
                    target:
                      description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                      x-kubernetes-preserve-unknown-fields: true
                    timeout:
                      description: The drain is given up if the step takes longer than this.
                      type: string
                    undo:
                      description: The step that takes this one back if the pod stays.
                      properties:
                        failIf:
                          description: A CEL expression. If it holds for an answer, the drain is given up.
                          type: string
                        http:
                          description: The step's call. Its answer is the variable response.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        if:
                          description: A CEL expression. Unless it holds, the step is done without its call.
                          type: string
                        interval:
                          description: "The pause between repeats: 5s by default, and 1s at the least."
                          type: string
                        only:
                          description: >-
                            Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                            which is an eviction or a rollout. By default it runs for both.
                          enum:
                          - scaleDown
                          - restart
                          type: string
                        progress:
                          description: A CEL expression, whose text `stepdown status` shows while the step waits.
                          type: string
                        read:
                          description: >-
                            A call that is made just before each try, to the same pod. Its answer is the
                            variable read.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        save:
                          additionalProperties:
                            type: string
                          description: >-
                            CEL expressions by name. Later steps and undos find their values in the
                            variable saved.
                          type: object
                        target:
                          description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                          x-kubernetes-preserve-unknown-fields: true
                        timeout:
                          description: The drain is given up if the step takes longer than this.
                          type: string
                        until:
                          description: >-
                            A CEL expression. The call is repeated until it holds. Without it, any 2xx
                            other than 202 ends the step.
                          type: string
                        wait:
                          description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: >-
                        A CEL expression. The call is repeated until it holds. Without it, any 2xx
                        other than 202 ends the step.
                      type: string
                    wait:
                      description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              handOver:
                description: >-
                  Steps that pass the pod's role on, such as that of the leader, before it is
                  stopped.
                items:
                  description: A call that is repeated until it is done, or a wait.
                  properties:
                    failIf:
                      description: A CEL expression. If it holds for an answer, the drain is given up.
                      type: string
                    http:
                      description: The step's call. Its answer is the variable response.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    if:
                      description: A CEL expression. Unless it holds, the step is done without its call.
                      type: string
                    interval:
                      description: "The pause between repeats: 5s by default, and 1s at the least."
                      type: string
                    name:
                      description: A DNS label that is unique within the plan. An undo has none.
                      type: string
                    only:
                      description: >-
                        Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                        which is an eviction or a rollout. By default it runs for both.
                      enum:
                      - scaleDown
                      - restart
                      type: string
                    progress:
                      description: A CEL expression, whose text `stepdown status` shows while the step waits.
                      type: string
                    read:
                      description: >-
                        A call that is made just before each try, to the same pod. Its answer is the
                        variable read.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    save:
                      additionalProperties:
                        type: string
                      description: >-
                        CEL expressions by name. Later steps and undos find their values in the
                        variable saved.
                      type: object
                    target:
                      description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                      x-kubernetes-preserve-unknown-fields: true
                    timeout:
                      description: The drain is given up if the step takes longer than this.
                      type: string
                    undo:
                      description: The step that takes this one back if the pod stays.
                      properties:
                        failIf:
                          description: A CEL expression. If it holds for an answer, the drain is given up.
                          type: string
                        http:
                          description: The step's call. Its answer is the variable response.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        if:
                          description: A CEL expression. Unless it holds, the step is done without its call.
                          type: string
                        interval:
                          description: "The pause between repeats: 5s by default, and 1s at the least."
                          type: string
                        only:
                          description: >-
                            Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                            which is an eviction or a rollout. By default it runs for both.
                          enum:
                          - scaleDown
                          - restart
                          type: string
                        progress:
                          description: A CEL expression, whose text `stepdown status` shows while the step waits.
                          type: string
                        read:
                          description: >-
                            A call that is made just before each try, to the same pod. Its answer is the
                            variable read.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        save:
                          additionalProperties:
                            type: string
                          description: >-
                            CEL expressions by name. Later steps and undos find their values in the
                            variable saved.
                          type: object
                        target:
                          description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                          x-kubernetes-preserve-unknown-fields: true
                        timeout:
                          description: The drain is given up if the step takes longer than this.
                          type: string
                        until:
                          description: >-
                            A CEL expression. The call is repeated until it holds. Without it, any 2xx
                            other than 202 ends the step.
                          type: string
                        wait:
                          description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: >-
                        A CEL expression. The call is repeated until it holds. Without it, any 2xx
                        other than 202 ends the step.
                      type: string
                    wait:
                      description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              isLeader:
                description: >-
                  A step that only reads, and is done if the pod leads. A rollout leaves such a
                  pod for last.
                properties:
                  failIf:
                    description: A CEL expression. If it holds for an answer, the drain is given up.
                    type: string
                  http:
                    description: The step's call. Its answer is the variable response.
                    properties:
                      auth:
                        description: The credentials, in place of the plan's.
                        properties:
                          header:
                            description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                            type: string
                          secret:
                            description: >-
                              A Secret in the set's namespace, with the label
                              stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                            type: string
                        required:
                        - secret
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      body:
                        description: A CEL expression, whose value is sent as JSON.
                        type: string
                      headers:
                        additionalProperties:
                          type: string
                        description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                        type: object
                      method:
                        description: The request's method, which is GET by default.
                        enum:
                        - GET
                        - POST
                        - PUT
                        - PATCH
                        - DELETE
                        type: string
                      path:
                        description: >-
                          The path and the query. {{ }} holds a CEL expression, whose value is
                          percent-encoded.
                        type: string
                      port:
                        description: >-
                          The port, in place of the plan's. For a Service it is one of the Service's
                          ports.
                        x-kubernetes-int-or-string: true
                      scheme:
                        description: The scheme, in place of the plan's.
                        enum:
                        - http
                        - https
                        type: string
                    required:
                    - path
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  if:
                    description: A CEL expression. Unless it holds, the step is done without its call.
                    type: string
                  interval:
                    description: "The pause between repeats: 5s by default, and 1s at the least."
                    type: string
                  name:
                    description: A DNS label that is unique within the plan. An undo has none.
                    type: string
                  only:
                    description: >-
                      Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                      which is an eviction or a rollout. By default it runs for both.
                    enum:
                    - scaleDown
                    - restart
                    type: string
                  progress:
                    description: A CEL expression, whose text `stepdown status` shows while the step waits.
                    type: string
                  read:
                    description: >-
                      A call that is made just before each try, to the same pod. Its answer is the
                      variable read.
                    properties:
                      auth:
                        description: The credentials, in place of the plan's.
                        properties:
                          header:
                            description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                            type: string
                          secret:
                            description: >-
                              A Secret in the set's namespace, with the label
                              stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                            type: string
                        required:
                        - secret
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      body:
                        description: A CEL expression, whose value is sent as JSON.
                        type: string
                      headers:
                        additionalProperties:
                          type: string
                        description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                        type: object
                      method:
                        description: The request's method, which is GET by default.
                        enum:
                        - GET
                        - POST
                        - PUT
                        - PATCH
                        - DELETE
                        type: string
                      path:
                        description: >-
                          The path and the query. {{ }} holds a CEL expression, whose value is
                          percent-encoded.
                        type: string
                      port:
                        description: >-
                          The port, in place of the plan's. For a Service it is one of the Service's
                          ports.
                        x-kubernetes-int-or-string: true
                      scheme:
                        description: The scheme, in place of the plan's.
                        enum:
                        - http
                        - https
                        type: string
                    required:
                    - path
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  save:
                    additionalProperties:
                      type: string
                    description: >-
                      CEL expressions by name. Later steps and undos find their values in the
                      variable saved.
                    type: object
                  target:
                    description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                    x-kubernetes-preserve-unknown-fields: true
                  timeout:
                    description: The drain is given up if the step takes longer than this.
                    type: string
                  undo:
                    description: The step that takes this one back if the pod stays.
                    properties:
                      failIf:
                        description: A CEL expression. If it holds for an answer, the drain is given up.
                        type: string
                      http:
                        description: The step's call. Its answer is the variable response.
                        properties:
                          auth:
                            description: The credentials, in place of the plan's.
                            properties:
                              header:
                                description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                type: string
                              secret:
                                description: >-
                                  A Secret in the set's namespace, with the label
                                  stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                type: string
                            required:
                            - secret
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          body:
                            description: A CEL expression, whose value is sent as JSON.
                            type: string
                          headers:
                            additionalProperties:
                              type: string
                            description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                            type: object
                          method:
                            description: The request's method, which is GET by default.
                            enum:
                            - GET
                            - POST
                            - PUT
                            - PATCH
                            - DELETE
                            type: string
                          path:
                            description: >-
                              The path and the query. {{ }} holds a CEL expression, whose value is
                              percent-encoded.
                            type: string
                          port:
                            description: >-
                              The port, in place of the plan's. For a Service it is one of the Service's
                              ports.
                            x-kubernetes-int-or-string: true
                          scheme:
                            description: The scheme, in place of the plan's.
                            enum:
                            - http
                            - https
                            type: string
                        required:
                        - path
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      if:
                        description: A CEL expression. Unless it holds, the step is done without its call.
                        type: string
                      interval:
                        description: "The pause between repeats: 5s by default, and 1s at the least."
                        type: string
                      only:
                        description: >-
                          Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                          which is an eviction or a rollout. By default it runs for both.
                        enum:
                        - scaleDown
                        - restart
                        type: string
                      progress:
                        description: A CEL expression, whose text `stepdown status` shows while the step waits.
                        type: string
                      read:
                        description: >-
                          A call that is made just before each try, to the same pod. Its answer is the
                          variable read.
                        properties:
                          auth:
                            description: The credentials, in place of the plan's.
                            properties:
                              header:
                                description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                type: string
                              secret:
                                description: >-
                                  A Secret in the set's namespace, with the label
                                  stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                type: string
                            required:
                            - secret
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          body:
                            description: A CEL expression, whose value is sent as JSON.
                            type: string
                          headers:
                            additionalProperties:
                              type: string
                            description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                            type: object
                          method:
                            description: The request's method, which is GET by default.
                            enum:
                            - GET
                            - POST
                            - PUT
                            - PATCH
                            - DELETE
                            type: string
                          path:
                            description: >-
                              The path and the query. {{ }} holds a CEL expression, whose value is
                              percent-encoded.
                            type: string
                          port:
                            description: >-
                              The port, in place of the plan's. For a Service it is one of the Service's
                              ports.
                            x-kubernetes-int-or-string: true
                          scheme:
                            description: The scheme, in place of the plan's.
                            enum:
                            - http
                            - https
                            type: string
                        required:
                        - path
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      save:
                        additionalProperties:
                          type: string
                        description: >-
                          CEL expressions by name. Later steps and undos find their values in the
                          variable saved.
                        type: object
                      target:
                        description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                        x-kubernetes-preserve-unknown-fields: true
                      timeout:
                        description: The drain is given up if the step takes longer than this.
                        type: string
                      until:
                        description: >-
                          A CEL expression. The call is repeated until it holds. Without it, any 2xx
                          other than 202 ends the step.
                        type: string
                      wait:
                        description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  until:
                    description: >-
                      A CEL expression. The call is repeated until it holds. Without it, any 2xx
                      other than 202 ends the step.
                    type: string
                  wait:
                    description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              maxConcurrent:
                description: >-
                  How many pods of a set may be down or on their way out at once. A quorum needs
                  1.
                minimum: 0
                type: integer
              minReplicas:
                description: A scale-down to fewer pods than this is refused.
                minimum: 0
                type: integer
              params:
                additionalProperties:
                  type: string
                description: >-
                  Names with their defaults. The annotation stepdown.dev/drain-plan.NAME on a set
                  overrides one.
                type: object
              port:
                description: "The port that the steps call: a number, or the name of a container's port."
                x-kubernetes-int-or-string: true
              probes:
                description: >-
                  GET requests that change nothing, which `stepdown doctor --probe` may send to
                  any pod.
                items:
                  description: >-
                    A GET request that shows whether a pod serves a path, and whether it is
                    prepared to leave.
                  properties:
                    optional:
                      description: Whether a pod may lack the path, so that a 404, a 405 or a 501 is no fault.
                      type: boolean
                    path:
                      description: The path and the query, without expressions.
                      type: string
                    port:
                      description: The port, in place of the plan's.
                      x-kubernetes-int-or-string: true
                    prepared:
                      description: >-
                        A CEL expression that holds if the pod is prepared to leave. It can use
                        response, pod.name and params.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              remove:
                description: >-
                  Steps that take the pod out of its cluster. Once the first has begun, the pod
                  goes.
                items:
                  description: A call that is repeated until it is done, or a wait.
                  properties:
                    failIf:
                      description: A CEL expression. If it holds for an answer, the drain is given up.
                      type: string
                    http:
                      description: The step's call. Its answer is the variable response.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    if:
                      description: A CEL expression. Unless it holds, the step is done without its call.
                      type: string
                    interval:
                      description: "The pause between repeats: 5s by default, and 1s at the least."
                      type: string
                    name:
                      description: A DNS label that is unique within the plan. An undo has none.
                      type: string
                    only:
                      description: >-
                        Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                        which is an eviction or a rollout. By default it runs for both.
                      enum:
                      - scaleDown
                      - restart
                      type: string
                    progress:
                      description: A CEL expression, whose text `stepdown status` shows while the step waits.
                      type: string
                    read:
                      description: >-
                        A call that is made just before each try, to the same pod. Its answer is the
                        variable read.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    save:
                      additionalProperties:
                        type: string
                      description: >-
                        CEL expressions by name. Later steps and undos find their values in the
                        variable saved.
                      type: object
                    target:
                      description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                      x-kubernetes-preserve-unknown-fields: true
                    timeout:
                      description: The drain is given up if the step takes longer than this.
                      type: string
                    undo:
                      description: The step that takes this one back if the pod stays.
                      properties:
                        failIf:
                          description: A CEL expression. If it holds for an answer, the drain is given up.
                          type: string
                        http:
                          description: The step's call. Its answer is the variable response.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        if:
                          description: A CEL expression. Unless it holds, the step is done without its call.
                          type: string
                        interval:
                          description: "The pause between repeats: 5s by default, and 1s at the least."
                          type: string
                        only:
                          description: >-
                            Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                            which is an eviction or a rollout. By default it runs for both.
                          enum:
                          - scaleDown
                          - restart
                          type: string
                        progress:
                          description: A CEL expression, whose text `stepdown status` shows while the step waits.
                          type: string
                        read:
                          description: >-
                            A call that is made just before each try, to the same pod. Its answer is the
                            variable read.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        save:
                          additionalProperties:
                            type: string
                          description: >-
                            CEL expressions by name. Later steps and undos find their values in the
                            variable saved.
                          type: object
                        target:
                          description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                          x-kubernetes-preserve-unknown-fields: true
                        timeout:
                          description: The drain is given up if the step takes longer than this.
                          type: string
                        until:
                          description: >-
                            A CEL expression. The call is repeated until it holds. Without it, any 2xx
                            other than 202 ends the step.
                          type: string
                        wait:
                          description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: >-
                        A CEL expression. The call is repeated until it holds. Without it, any 2xx
                        other than 202 ends the step.
                      type: string
                    wait:
                      description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              resume:
                description: >-
                  Steps that run when a replacement is ready, or an ordinal that was scaled away
                  is.
                items:
                  description: A call that is repeated until it is done, or a wait.
                  properties:
                    failIf:
                      description: A CEL expression. If it holds for an answer, the drain is given up.
                      type: string
                    http:
                      description: The step's call. Its answer is the variable response.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    if:
                      description: A CEL expression. Unless it holds, the step is done without its call.
                      type: string
                    interval:
                      description: "The pause between repeats: 5s by default, and 1s at the least."
                      type: string
                    name:
                      description: A DNS label that is unique within the plan. An undo has none.
                      type: string
                    only:
                      description: >-
                        Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                        which is an eviction or a rollout. By default it runs for both.
                      enum:
                      - scaleDown
                      - restart
                      type: string
                    progress:
                      description: A CEL expression, whose text `stepdown status` shows while the step waits.
                      type: string
                    read:
                      description: >-
                        A call that is made just before each try, to the same pod. Its answer is the
                        variable read.
                      properties:
                        auth:
                          description: The credentials, in place of the plan's.
                          properties:
                            header:
                              description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                              type: string
                            secret:
                              description: >-
                                A Secret in the set's namespace, with the label
                                stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                              type: string
                          required:
                          - secret
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        body:
                          description: A CEL expression, whose value is sent as JSON.
                          type: string
                        headers:
                          additionalProperties:
                            type: string
                          description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                          type: object
                        method:
                          description: The request's method, which is GET by default.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          type: string
                        path:
                          description: >-
                            The path and the query. {{ }} holds a CEL expression, whose value is
                            percent-encoded.
                          type: string
                        port:
                          description: >-
                            The port, in place of the plan's. For a Service it is one of the Service's
                            ports.
                          x-kubernetes-int-or-string: true
                        scheme:
                          description: The scheme, in place of the plan's.
                          enum:
                          - http
                          - https
                          type: string
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    save:
                      additionalProperties:
                        type: string
                      description: >-
                        CEL expressions by name. Later steps and undos find their values in the
                        variable saved.
                      type: object
                    target:
                      description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                      x-kubernetes-preserve-unknown-fields: true
                    timeout:
                      description: The drain is given up if the step takes longer than this.
                      type: string
                    undo:
                      description: The step that takes this one back if the pod stays.
                      properties:
                        failIf:
                          description: A CEL expression. If it holds for an answer, the drain is given up.
                          type: string
                        http:
                          description: The step's call. Its answer is the variable response.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        if:
                          description: A CEL expression. Unless it holds, the step is done without its call.
                          type: string
                        interval:
                          description: "The pause between repeats: 5s by default, and 1s at the least."
                          type: string
                        only:
                          description: >-
                            Limits a step of check, handOver or resume to a scaleDown, or to a restart,
                            which is an eviction or a rollout. By default it runs for both.
                          enum:
                          - scaleDown
                          - restart
                          type: string
                        progress:
                          description: A CEL expression, whose text `stepdown status` shows while the step waits.
                          type: string
                        read:
                          description: >-
                            A call that is made just before each try, to the same pod. Its answer is the
                            variable read.
                          properties:
                            auth:
                              description: The credentials, in place of the plan's.
                              properties:
                                header:
                                  description: "The header that carries the token as it is. By default it is sent as Authorization: Bearer."
                                  type: string
                                secret:
                                  description: >-
                                    A Secret in the set's namespace, with the label
                                    stepdown.dev/drain-plan-auth=true. Its keys may be username and password, token, ca.crt, and tls.crt and tls.key.
                                  type: string
                              required:
                              - secret
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            body:
                              description: A CEL expression, whose value is sent as JSON.
                              type: string
                            headers:
                              additionalProperties:
                                type: string
                              description: Further headers. {{ }} holds a CEL expression, whose value is percent-encoded.
                              type: object
                            method:
                              description: The request's method, which is GET by default.
                              enum:
                              - GET
                              - POST
                              - PUT
                              - PATCH
                              - DELETE
                              type: string
                            path:
                              description: >-
                                The path and the query. {{ }} holds a CEL expression, whose value is
                                percent-encoded.
                              type: string
                            port:
                              description: >-
                                The port, in place of the plan's. For a Service it is one of the Service's
                                ports.
                              x-kubernetes-int-or-string: true
                            scheme:
                              description: The scheme, in place of the plan's.
                              enum:
                              - http
                              - https
                              type: string
                          required:
                          - path
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        save:
                          additionalProperties:
                            type: string
                          description: >-
                            CEL expressions by name. Later steps and undos find their values in the
                            variable saved.
                          type: object
                        target:
                          description: "Who is called: self (the default), peer, peers, or {service: NAME}."
                          x-kubernetes-preserve-unknown-fields: true
                        timeout:
                          description: The drain is given up if the step takes longer than this.
                          type: string
                        until:
                          description: >-
                            A CEL expression. The call is repeated until it holds. Without it, any 2xx
                            other than 202 ends the step.
                          type: string
                        wait:
                          description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: >-
                        A CEL expression. The call is repeated until it holds. Without it, any 2xx
                        other than 202 ends the step.
                      type: string
                    wait:
                      description: "In place of a call: how long to wait, such as 35m or \"{{ params.delay }}\"."
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              scheme:
                description: Whether the steps use http, which is the default, or https.
                enum:
                - http
                - https
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
