# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: accessrequests.clusters.openmcp.cloud
spec:
  group: clusters.openmcp.cloud
  names:
    categories:
    - berth
    kind: AccessRequest
    listKind: AccessRequestList
    plural: accessrequests
    shortNames:
    - ar
    - areq
    singular: accessrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.annotations.berth\.dev/requester
      name: Owner
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 10
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Asks for access to a cluster.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Asks for access to a cluster.
            properties:
              clusterRef:
                description: The Cluster to access. It takes precedence over requestRef. If absent, it is filled in from requestRef.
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
                x-kubernetes-validations:
                - message: clusterRef is immutable
                  rule: self == oldSelf
              oidc:
                description: Asks for access through an OpenID Connect issuer.
                properties:
                  clientID:
                    description: The client ID, which the issuer's tokens must have as their audience.
                    minLength: 1
                    type: string
                  extraScopes:
                    description: Additional OAuth scopes to request at login.
                    items:
                      type: string
                    type: array
                  groupsClaim:
                    default: groups
                    description: The claim that holds the user's groups.
                    type: string
                  groupsPrefix:
                    description: The prefix for group names in the cluster; the value of name followed by a colon if absent.
                    type: string
                  issuer:
                    description: The issuer's URL.
                    pattern: ^https?://[^\s/$.?#].[^\s]*$
                    type: string
                  name:
                    description: A name for the issuer.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    x-kubernetes-validations:
                    - message: the name 'system' is reserved
                      rule: self != 'system'
                  roleBindings:
                    description: Who gets which roles.
                    items:
                      description: Gives roles to an issuer's users and groups.
                      properties:
                        roleRefs:
                          description: The roles.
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
                        subjects:
                          description: Who gets the roles.
                          items:
                            description: A user, group or service account.
                            properties:
                              apiGroup:
                                description: The API group of its kind.
                                type: string
                              kind:
                                description: User, Group or ServiceAccount.
                                type: string
                              name:
                                description: Its name.
                                type: string
                              namespace:
                                description: A service account's namespace.
                                type: string
                            required:
                            - kind
                            - name
                            type: object
                          type: array
                      required:
                      - subjects
                      - roleRefs
                      type: object
                    type: array
                  roles:
                    description: Roles to create in the cluster. Entries of roleBindings can refer to them by name.
                    items:
                      description: A Role or ClusterRole to create in the cluster.
                      properties:
                        disableAutomaticNamespaceCreation:
                          description: If true, a missing namespace is not created, and the request waits until it exists.
                          type: boolean
                        name:
                          description: The role's name; generated if absent.
                          type: string
                        namespace:
                          description: The namespace of the Role. If absent, a ClusterRole is created and the rules apply cluster-wide.
                          type: string
                        rules:
                          description: What the role allows.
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
                  usernameClaim:
                    default: sub
                    description: The claim that holds the user's name.
                    type: string
                  usernamePrefix:
                    description: The prefix for user names in the cluster; the value of name followed by a colon if absent.
                    type: string
                required:
                - name
                - issuer
                - clientID
                - roleBindings
                type: object
              requestRef:
                description: The ClusterRequest whose assigned cluster is to be accessed.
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
                x-kubernetes-validations:
                - message: requestRef is immutable
                  rule: self == oldSelf
              token:
                description: Asks for a service account token with these RBAC permissions.
                properties:
                  permissions:
                    description: Roles to create in the cluster and bind to the token's service account.
                    items:
                      description: A Role or ClusterRole to create in the cluster.
                      properties:
                        disableAutomaticNamespaceCreation:
                          description: If true, a missing namespace is not created, and the request waits until it exists.
                          type: boolean
                        name:
                          description: The role's name; generated if absent.
                          type: string
                        namespace:
                          description: The namespace of the Role. If absent, a ClusterRole is created and the rules apply cluster-wide.
                          type: string
                        rules:
                          description: What the role allows.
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
                  roleRefs:
                    description: Roles that already exist in the cluster, to bind to the token's service account.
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
                type: object
              ttl:
                description: The time to live, such as 1h30m, counted from creation or, if needed, approval. The request is then deleted.
                type: string
            type: object
            x-kubernetes-validations:
            - message: exactly one of spec.token or spec.oidc must be set
              rule: has(self.token) != has(self.oidc)
            - message: clusterRef may not be removed once set
              rule: has(self.clusterRef) || !has(oldSelf.clusterRef)
            - message: requestRef may not be removed once set
              rule: has(self.requestRef) || !has(oldSelf.requestRef)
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
              privateSecretRef:
                description: "Set instead of secretRef if the grant is private: a Secret that only the requester can read."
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
              secretRef:
                description: The Secret, in the request's namespace, that holds the credential under the key kubeconfig.
                properties:
                  name:
                    description: The object's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              tokenExpiresAt:
                description: When the token in the Secret expires. The Secret is updated with a new token before then.
                format: date-time
                type: string
            required:
            - observedGeneration
            - phase
            type: object
        type: object
    selectableFields:
    - jsonPath: .status.phase
    served: true
    storage: true
    subresources:
      status: {}
