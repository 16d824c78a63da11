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
        description: Allows access beyond the default policy. A single policy must allow everything that a request asks for.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Allows access beyond the default policy. A single policy must allow everything that a request asks for.
            properties:
              approvals:
                description: How many users other than the requester must approve.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              approverGroups:
                description: The groups whose members' decisions count, in addition to the users in approvers.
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
                description: The groups it applies to, in addition to users, matched by the request's annotation berth.dev/groups.
                items:
                  type: string
                type: array
              issuers:
                description: The URLs of the OpenID Connect issuers that may be trusted.
                items:
                  type: string
                type: array
              maxTTL:
                description: The maximum time to live of a request that this policy allows, such as 8h.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                type: string
              namespaces:
                description: The namespaces whose requests it applies to; all if absent.
                items:
                  type: string
                type: array
              permissions:
                description: The RBAC rules that a request may ask for in the roles that are created for it.
                items:
                  description: RBAC rules that a request may ask for.
                  properties:
                    namespace:
                      description: The namespace in which the rules may be granted; any namespace, or cluster-wide, if absent.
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
                            description: The names of the objects that the rule is limited to; all objects if absent.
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
                description: If true, the default policy is disabled for the requests and clusters that this one matches, for all users.
                type: boolean
              roleRefs:
                description: The roles that may be bound. The name "*" matches any role. An entry with no namespace applies everywhere.
                items:
                  description: A role that exists in the cluster.
                  properties:
                    kind:
                      description: Role or ClusterRole.
                      enum:
                      - Role
                      - ClusterRole
                      type: string
                    name:
                      description: Its name.
                      minLength: 1
                      type: string
                    namespace:
                      description: The namespace to bind it in. It is required for a Role. A ClusterRole without one is bound cluster-wide.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              users:
                description: The users it applies to, matched by the annotation berth.dev/requester; anyone if this and groups are absent.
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
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: A one-word summary of the object's state.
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
