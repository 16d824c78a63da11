# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: accountquotas.config.kiosk.sh
spec:
  group: config.kiosk.sh
  names:
    categories:
    - berth
    kind: AccountQuota
    listKind: AccountQuotaList
    plural: accountquotas
    shortNames: []
    singular: accountquota
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.account
      name: Account
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.total.used
      name: Used
      type: string
    - jsonPath: .status.total.hard
      name: Hard
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 10
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One hard limit on all of an account's spaces together, across clusters.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: One hard limit on all of an account's spaces together, across clusters.
            properties:
              account:
                description: The Account's name.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: account is immutable
                  rule: self == oldSelf
              clusters:
                description: Selects the clusters that the quota applies to; all clusters if absent.
                properties:
                  matchExpressions:
                    description: Further requirements, all of which must hold.
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    type: object
                type: object
              quota:
                description: The limits, as in a ResourceQuota.
                properties:
                  hard:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: The hard limit for each resource.
                    type: object
                  scopeSelector:
                    description: Only objects that match count.
                    properties:
                      matchExpressions:
                        description: Requirements, all of which must hold.
                        items:
                          description: One requirement on a scope.
                          properties:
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            scopeName:
                              description: The scope, such as PriorityClass.
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - scopeName
                          - operator
                          type: object
                        type: array
                    type: object
                  scopes:
                    description: Only objects in all of these scopes count.
                    items:
                      type: string
                    type: array
                type: object
            required:
            - account
            type: object
          status:
            description: What Berth has observed of an object.
            properties:
              clusters:
                description: The sums for each cluster.
                items:
                  description: The shares on one cluster together.
                  properties:
                    cluster:
                      description: The Cluster.
                      properties:
                        name:
                          description: The object's name.
                          type: string
                        namespace:
                          description: Its namespace.
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    status:
                      description: The sums.
                      properties:
                        hard:
                          additionalProperties:
                            type: string
                          description: The limit.
                          type: object
                        held:
                          additionalProperties:
                            type: string
                          description: An upper bound on usage. It includes reductions that are not confirmed yet, and usage above the limit.
                          type: object
                        used:
                          additionalProperties:
                            type: string
                          description: What is used.
                          type: object
                        wanted:
                          additionalProperties:
                            type: string
                          description: How much more than the current usage has been requested.
                          type: object
                      type: object
                  type: object
                type: array
              conditions:
                description: Ready is always present; Reconciling, Stalled and ActionRequired only while they are true.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: A human-readable message with the cause and, if there is one, the remedy.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation that this condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: A machine-readable reason for the condition's status.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: True, False or Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of the condition, such as Ready.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              namespaces:
                description: "The part of the quota (share) that each space or child plane has, in the order in which scarce quota is offered.\nA share is recorded here before it is sent to its cluster, so that no cluster enforces one that is not counted."
                items:
                  description: The part of a quota that one space or child plane has.
                  properties:
                    cluster:
                      description: Its cluster.
                      properties:
                        name:
                          description: The object's name.
                          type: string
                        namespace:
                          description: Its namespace.
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    namespace:
                      description: The space; empty for a child plane.
                      type: string
                    serial:
                      description: Increases with each change to the share. A cluster confirms the share by reporting this same number.
                      format: int64
                      type: integer
                    state:
                      default: Moving
                      description: Confirmed (enforced), Moving (being changed), Unreachable (still counted) or Released (given up by an admin).
                      enum:
                      - Confirmed
                      - Moving
                      - Unreachable
                      - Released
                      type: string
                    status:
                      description: The share and its use.
                      properties:
                        hard:
                          additionalProperties:
                            type: string
                          description: The limit.
                          type: object
                        held:
                          additionalProperties:
                            type: string
                          description: An upper bound on usage. It includes reductions that are not confirmed yet, and usage above the limit.
                          type: object
                        used:
                          additionalProperties:
                            type: string
                          description: What is used.
                          type: object
                        wanted:
                          additionalProperties:
                            type: string
                          description: How much more than the current usage has been requested.
                          type: object
                      type: object
                    step:
                      additionalProperties:
                        type: string
                      description: The smallest increase in usage seen so far. It is the estimate of how much the next object will need.
                      type: object
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: A one-word summary of the object's state.
                type: string
              restsAt:
                description: When the spaces stop taking turns, unless usage changes before then.
                format: date-time
                type: string
              total:
                description: The whole quota.
                properties:
                  hard:
                    additionalProperties:
                      type: string
                    description: The limit.
                    type: object
                  held:
                    additionalProperties:
                      type: string
                    description: An upper bound on usage. It includes reductions that are not confirmed yet, and usage above the limit.
                    type: object
                  used:
                    additionalProperties:
                      type: string
                    description: What is used.
                    type: object
                  wanted:
                    additionalProperties:
                      type: string
                    description: How much more than the current usage has been requested.
                    type: object
                type: object
              turnEndsAt:
                description: While quota is scarce, spaces take turns at the front of that order. This is when the current turn ends.
                format: date-time
                type: string
            required:
            - observedGeneration
            - phase
            type: object
        required:
        - spec
        type: object
    selectableFields: []
    served: true
    storage: true
    subresources:
      status: {}
