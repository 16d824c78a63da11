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
                description: The Cluster. It wins over requestRef, and is filled in from it.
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
              requestRef:
                description: The ClusterRequest whose cluster is meant.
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
                description: Asks for a service account's token with these rights.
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
              ttl:
                description: How long after its creation, or its approval if it needs one, the request is deleted, such as 1h30m.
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
              privateSecretRef:
                description: "In place of secretRef: the Secret of a grant that is one person's. Only its requester can read it."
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
                description: The Secret, beside the request, with the key kubeconfig.
                properties:
                  name:
                    description: The object's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              tokenExpiresAt:
                description: When the token in the Secret ends. The Secret gets a new one before then.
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
