# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: accesses.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Access
    listKind: AccessList
    plural: accesses
    shortNames: []
    singular: access
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.request.plane
      name: Plane
      type: string
    - jsonPath: .spec.request.namespace
      name: Request-NS
      type: string
    - jsonPath: .spec.request.name
      name: Request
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
        description: An authorized grant of access to a cluster. The access-granter creates it, and the cluster's worker issues it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: An authorized grant of access to a cluster. The access-granter creates it, and the cluster's worker issues it.
            properties:
              cluster:
                description: The name of the Cluster, in this namespace.
                type: string
              clusterUid:
                description: The Cluster's uid, so that the grant does not apply to a later Cluster with the same name.
                type: string
              expiresAt:
                description: When the worker revokes the grant, even if the plane or the bus is down.
                format: date-time
                type: string
              homeNamespace:
                description: The tenant's namespace on a Shared cluster. An Access with neither token nor oidc creates and deletes it.
                type: string
              isPrivate:
                description: If true, only the requester may read the kubeconfig, so its Secret is not stored in the request's namespace.
                type: boolean
              issuerCa:
                description: That issuer's certificate authority, as PEM.
                type: string
              lastingToken:
                description: If true, the token is valid until expiresAt, but for at most a day. Otherwise it is valid for up to an hour.
                type: boolean
              oidc:
                description: The issuer to trust, and the rights of its users.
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
              policy:
                description: The AccessPolicy that allows it; absent for the default policy.
                type: string
              removals:
                description: "How many times members had been removed from the Account (its status.removals) when access was granted. Set only\nif the grant is in a space and its request names no user. The token is replaced when that count changes, because\na member who was removed may still hold it."
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              request:
                description: The AccessRequest that this grant is for. If neither token nor oidc is set, it is a ClusterRequest instead.
                properties:
                  name:
                    description: Its name.
                    type: string
                  namespace:
                    description: Its namespace.
                    type: string
                  plane:
                    description: Its plane.
                    type: string
                  uid:
                    description: Its uid.
                    type: string
                  user:
                    description: The user who created the request, if the request records one.
                    type: string
                required:
                - plane
                - namespace
                - name
                - uid
                type: object
              space:
                description: The space that the grant is confined to.
                type: string
              token:
                description: The rights of the token to issue.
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
            required:
            - cluster
            - clusterUid
            - request
            type: object
          status:
            description: What Berth has observed of an object.
            properties:
              accountUid:
                description: The uid of the service account that the token belongs to.
                type: string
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
              isTrusted:
                description: Whether the cluster has been configured to trust the OpenID Connect issuer.
                type: boolean
              issuedAt:
                description: When the token was issued.
                format: date-time
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: A one-word summary of the object's state.
                type: string
              secretName:
                description: The kubeconfig Secret's name. It is in the request's namespace, or in berth-credentials for a private grant.
                type: string
              tokenExpiresAt:
                description: When the token expires, as reported by the cluster that issued it.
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
