# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: accounts.config.kiosk.sh
spec:
  group: config.kiosk.sh
  names:
    categories:
    - berth
    kind: Account
    listKind: AccountList
    plural: accounts
    shortNames: []
    singular: account
  scope: Cluster
  versions:
  - additionalPrinterColumns:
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
        description: "A team: its members, the clusters on which it may have spaces, and what each new space starts with."
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            description: "A team: its members, the clusters on which it may have spaces, and what each new space starts with."
            properties:
              clusters:
                description: "The clusters that it may use; every Cluster labelled berth.dev/spaces: \"true\" if absent."
                items:
                  description: Clusters that an account may use.
                  properties:
                    selector:
                      description: Selects the Clusters by their labels.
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
                    spaceLimit:
                      description: The maximum number of spaces on each of these clusters. If several entries match one, the lowest applies.
                      format: int32
                      maximum: 2147483647
                      minimum: 0
                      type: integer
                  type: object
                type: array
              requestLimit:
                description: The maximum number of concurrent ClusterRequests for this account; no limit if absent. Further requests wait.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              space:
                description: The settings for its spaces.
                properties:
                  clusterRole:
                    description: The members' ClusterRole in each space; admin if absent, and none if empty.
                    maxLength: 253
                    pattern: ^[^/%]*$
                    type: string
                  limit:
                    description: The maximum number of spaces, including terminating ones; no limit if absent.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  spaceTemplate:
                    description: Labels and annotations for each space's namespace.
                    properties:
                      metadata:
                        description: Its labels and annotations.
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            description: Its annotations.
                            type: object
                          generateName:
                            description: The prefix of a generated name.
                            type: string
                          labels:
                            additionalProperties:
                              type: string
                            description: Its labels.
                            type: object
                          name:
                            description: "For a TemplateInstance: its name, which is generated if absent."
                            type: string
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: the label kiosk.sh/account records a space's owner, and cannot be set here
                      rule: self.?metadata.?labels[?'kiosk.sh/account'].orValue('') == ''
                  templateInstances:
                    description: The templates that each space must have before its members get access.
                    items:
                      description: A TemplateInstance that each space must have.
                      properties:
                        metadata:
                          description: Its metadata.
                          properties:
                            annotations:
                              additionalProperties:
                                type: string
                              description: Its annotations.
                              type: object
                            generateName:
                              description: The prefix of a generated name.
                              type: string
                            labels:
                              additionalProperties:
                                type: string
                              description: Its labels.
                              type: object
                            name:
                              description: "For a TemplateInstance: its name, which is generated if absent."
                              type: string
                          type: object
                        spec:
                          description: The TemplateInstance's spec. An entry that names no template is ignored.
                          properties:
                            parameters:
                              description: Values for its parameters.
                              items:
                                description: The value of a parameter.
                                properties:
                                  name:
                                    description: The parameter.
                                    type: string
                                  value:
                                    description: The value.
                                    type: string
                                type: object
                              type: array
                            sync:
                              description: If true, the objects are updated whenever the Template changes.
                              type: boolean
                            template:
                              description: The Template's name.
                              type: string
                          type: object
                      type: object
                    type: array
                type: object
              subjects:
                description: Its members.
                items:
                  description: A user, group or service account of the platform plane.
                  properties:
                    apiGroup:
                      description: The API group of its kind.
                      maxLength: 63
                      type: string
                    kind:
                      description: User, Group or ServiceAccount.
                      enum:
                      - User
                      - Group
                      - ServiceAccount
                      type: string
                    name:
                      description: Its name.
                      maxLength: 512
                      minLength: 1
                      type: string
                    namespace:
                      description: A service account's namespace.
                      maxLength: 63
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a ServiceAccount needs a namespace
                    rule: self.kind != 'ServiceAccount' || has(self.__namespace__) && self.__namespace__ != ''
                  - message: this is not a ServiceAccount's name
                    rule: self.kind != 'ServiceAccount' || self.name.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                  - message: apiGroup must be rbac.authorization.k8s.io for a User or Group, and empty for a ServiceAccount
                    rule: "!has(self.apiGroup) || self.apiGroup == (self.kind == 'ServiceAccount' ? '' : 'rbac.authorization.k8s.io')"
                maxItems: 1000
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
              members:
                description: The members at the last reconcile. Berth compares them with the spec to detect that one was removed.
                items:
                  type: string
                type: array
              namespaces:
                description: "The spaces that count against its limits. Each is reserved here before it is created, so that concurrent\ncreations cannot exceed a limit."
                items:
                  description: The reservation for one space.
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
                    name:
                      description: The space.
                      type: string
                    pendingSince:
                      description: When it was reserved. The field is cleared once Berth has observed that the space exists.
                      format: date-time
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: A one-word summary of the object's state.
                type: string
              removals:
                description: How many times members were removed. Each time, grants whose requests name no user get new tokens.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              requests:
                description: "The uids of the ClusterRequests that count against requestLimit. The scheduler records each here before it\nassigns a cluster, so that concurrent requests cannot exceed the limit."
                items:
                  type: string
                type: array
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
