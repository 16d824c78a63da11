# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: accesspolicies.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: AccessPolicy
    listKind: AccessPolicyList
    plural: accesspolicies
    shortNames: []
    singular: accesspolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.namespaces
      name: Namespaces
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 10
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Allows access beyond the default policy. One policy must allow all that a request asks for.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Allows access beyond the default policy. One policy must allow all that a request asks for.
            properties:
              approvals:
                description: How many users other than the requester must approve.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              approverGroups:
                description: The groups whose members' decisions count, beside approvers.
                items:
                  type: string
                type: array
              approvers:
                description: The users whose decisions count; anyone who may write an AccessApproval if this and approverGroups are absent.
                items:
                  type: string
                type: array
              clusters:
                description: The Clusters that it applies to; all if absent.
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
              groups:
                description: The groups whose members' requests it applies to, beside users, by the annotation berth.dev/groups.
                items:
                  type: string
                type: array
              issuers:
                description: The URLs of the OpenID Connect issuers that may be trusted.
                items:
                  type: string
                type: array
              maxTTL:
                description: The longest that such a request lives, such as 8h.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                type: string
              namespaces:
                description: The namespaces whose requests it applies to; all if absent.
                items:
                  type: string
                type: array
              permissions:
                description: The rules that a request's own roles may have.
                items:
                  description: Rules that may be asked for.
                  properties:
                    namespace:
                      description: Where they may hold; anywhere if absent.
                      type: string
                    rules:
                      description: The rules.
                      items:
                        description: An RBAC rule.
                        properties:
                          apiGroups:
                            description: The API groups of the resources.
                            items:
                              type: string
                            type: array
                          nonResourceURLs:
                            description: Paths that are not resources, such as /healthz.
                            items:
                              type: string
                            type: array
                          resourceNames:
                            description: The objects' names; all if absent.
                            items:
                              type: string
                            type: array
                          resources:
                            description: The resources.
                            items:
                              type: string
                            type: array
                          verbs:
                            description: The allowed verbs.
                            items:
                              type: string
                            type: array
                        required:
                        - verbs
                        type: object
                      type: array
                  required:
                  - rules
                  type: object
                type: array
              planes:
                description: The planes whose requests it applies to, or "*"; only the platform plane if absent.
                items:
                  type: string
                type: array
              replacesDefault:
                description: Takes the default policy away from the requests and clusters that this one applies to, whoever the user is.
                type: boolean
              roleRefs:
                description: The roles that may be bound. The name "*" is any. Without a namespace, anywhere.
                items:
                  description: A role that exists in the cluster.
                  properties:
                    kind:
                      description: The sort of role.
                      enum:
                      - Role
                      - ClusterRole
                      type: string
                    name:
                      description: Its name.
                      minLength: 1
                      type: string
                    namespace:
                      description: Where it is bound. A Role needs one; a ClusterRole without one is bound everywhere.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              users:
                description: The users whose requests it applies to, by the annotation berth.dev/requester; anyone if this and groups are absent.
                items:
                  type: string
                type: array
            type: object
          status:
            description: What Berth has observed of an object.
            properties:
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
                      description: The cause and the remedy, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation that this condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause, for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect.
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
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: The state in a word.
                type: string
            required:
            - observedGeneration
            - phase
            type: object
        type: object
    selectableFields: []
    served: true
    storage: true
    subresources:
      status: {}
