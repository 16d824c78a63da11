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
        description: A grant that was authorized. The access-granter writes it, and the cluster's worker carries it out.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: A grant that was authorized. The access-granter writes it, and the cluster's worker carries it out.
            properties:
              cluster:
                description: The name of the Cluster, in this namespace.
                type: string
              clusterUid:
                description: The Cluster's uid. A later Cluster of the same name inherits nothing.
                type: string
              expiresAt:
                description: When the worker revokes the grant, even if the plane or the bus is down.
                format: date-time
                type: string
              homeNamespace:
                description: The tenant's own namespace on a Shared cluster. An Access with neither token nor oidc makes it, and removes it when deleted.
                type: string
              isPrivate:
                description: Whether only the user who asked may read the kubeconfig, so that it is not stored beside the request.
                type: boolean
              issuerCa:
                description: That issuer's certificate authority, as PEM.
                type: string
              lastingToken:
                description: Whether the token lasts until expiresAt, up to a day, in place of an hour.
                type: boolean
              oidc:
                description: The issuer to trust, and the rights of its users.
                properties:
                  clientID:
                    description: The audience that its tokens must have.
                    minLength: 1
                    type: string
                  extraScopes:
                    description: Further scopes to ask for at login.
                    items:
                      type: string
                    type: array
                  groupsClaim:
                    default: groups
                    description: The claim that holds the user's groups.
                    type: string
                  groupsPrefix:
                    description: Put before group names; the issuer's name and a colon if absent.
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
                    description: Roles to make, which roleBindings may then name.
                    items:
                      description: A role to make.
                      properties:
                        disableAutomaticNamespaceCreation:
                          description: Waits for the namespace instead of making it.
                          type: boolean
                        name:
                          description: The role's name; derived if absent.
                          type: string
                        namespace:
                          description: Where the rules hold; everywhere if absent.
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
                  usernameClaim:
                    default: sub
                    description: The claim that holds the user's name.
                    type: string
                  usernamePrefix:
                    description: Put before user names; the issuer's name and a colon if absent.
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
                description: "For a grant in a space that names no member: the Account's status.removals when it was granted. When that count\nchanges, the token is replaced, since a removed member may hold it."
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              request:
                description: The AccessRequest that it is for or, with neither token nor oidc, the ClusterRequest that the namespace is for.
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
                    description: The user who asked, if the request says so.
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
                    description: Roles to make and bind.
                    items:
                      description: A role to make.
                      properties:
                        disableAutomaticNamespaceCreation:
                          description: Waits for the namespace instead of making it.
                          type: boolean
                        name:
                          description: The role's name; derived if absent.
                          type: string
                        namespace:
                          description: Where the rules hold; everywhere if absent.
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
                  roleRefs:
                    description: Existing roles to bind.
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
              isTrusted:
                description: Whether the cluster was told to trust the issuer.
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
                description: The state in a word.
                type: string
              secretName:
                description: The Secret beside the request or, for a private grant, in the namespace berth-credentials.
                type: string
              tokenExpiresAt:
                description: When the token ends, as the cluster decided.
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
