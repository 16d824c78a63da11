# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: deliveries.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Delivery
    listKind: DeliveryList
    plural: deliveries
    shortNames: []
    singular: delivery
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.source.kind
      name: For
      type: string
    - jsonPath: .spec.source.name
      name: Source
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
        description: Plain objects that one cluster must hold. The tenancy service writes it, and the cluster's worker carries it out.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Plain objects that one cluster must hold. The tenancy service writes it, and the cluster's worker carries it out.
            properties:
              cluster:
                description: The name of the Cluster, in this namespace.
                type: string
              clusterUid:
                description: The Cluster's uid.
                type: string
              content:
                description: Further objects, which the worker reads from the platform plane.
                properties:
                  digest:
                    description: A digest of what is stored.
                    type: string
                  objects:
                    description: How many objects it has.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  parts:
                    description: How many Secrets hold it.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                required:
                - digest
                - parts
                - objects
                type: object
              helm:
                description: A chart, which the worker renders for its cluster.
                properties:
                  chart:
                    description: The chart.
                    properties:
                      repository:
                        description: A chart repository.
                        properties:
                          name:
                            description: The chart's name.
                            type: string
                          password:
                            description: The one that holds the password.
                            properties:
                              key:
                                description: The entry's key.
                                type: string
                              name:
                                description: Its name.
                                type: string
                              namespace:
                                description: The Secret's namespace.
                                type: string
                            required:
                            - namespace
                            - name
                            - key
                            type: object
                          plainHTTP:
                            description: Reaches an oci repository without TLS.
                            type: boolean
                          repoUrl:
                            description: The repository's http, https or oci URL.
                            type: string
                          username:
                            description: The entry of a Secret in the platform plane that holds the user's name.
                            properties:
                              key:
                                description: The entry's key.
                                type: string
                              name:
                                description: Its name.
                                type: string
                              namespace:
                                description: The Secret's namespace.
                                type: string
                            required:
                            - namespace
                            - name
                            - key
                            type: object
                          version:
                            description: The chart's version; the newest if absent.
                            type: string
                        type: object
                    type: object
                  releaseName:
                    description: The release's name; the Template's or the Bundle's if absent.
                    type: string
                  setValues:
                    description: Further values, as for --set.
                    items:
                      description: One value, as for --set.
                      properties:
                        forceString:
                          description: Uses --set-string.
                          type: boolean
                        name:
                          description: Its path.
                          type: string
                        value:
                          description: The value.
                          type: string
                      required:
                      - name
                      - value
                      type: object
                    type: array
                  values:
                    description: The values as YAML, whose strings may hold parameters.
                    type: string
                type: object
              instance:
                description: "For a template: a digest of the instance that it was rendered for."
                type: string
              keep:
                description: Leaves the objects where they are when the Delivery is deleted.
                type: boolean
              namespace:
                description: "For a Bundle: the namespace of its chart's release, and of objects that name none."
                type: string
              objects:
                description: The objects.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              owner:
                description: "The value of the owner label on its objects. Only Deliveries with the same owner take objects over from one\nanother."
                type: string
              rank:
                description: Where two such Deliveries want one object, the higher rank has it.
                format: int64
                type: integer
              reach:
                default: Cluster
                description: How far its objects may reach.
                enum:
                - Cluster
                - Frame
                - Space
                - Member
                type: string
              revision:
                description: Changes whenever the objects do.
                type: string
              source:
                description: What it was made for.
                properties:
                  kind:
                    description: Its kind.
                    type: string
                  name:
                    description: Its name.
                    type: string
                  namespace:
                    description: Its namespace, if it has one.
                    type: string
                type: object
              space:
                description: The space that it belongs to. Nothing is put into a namespace of that name that is not this space's.
                properties:
                  id:
                    description: Tells it from an earlier space of that name.
                    type: string
                  name:
                    description: Its name.
                    type: string
                type: object
              template:
                description: "For a Template's chart: the Template's name."
                type: string
              templateVersion:
                description: "For a template: the Template's resourceVersion."
                type: string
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
              hasSpaces:
                description: "For an Account in a child plane: whether it has spaces there."
                type: boolean
              manifests:
                description: "For a Template's chart: all objects, as the instance's status.templateManifests shows them."
                type: string
              objects:
                description: "The objects that may be in the cluster. Each is recorded here before it is created, so that it can be pruned\nafter a crash."
                items:
                  description: An object in a cluster.
                  properties:
                    apiVersion:
                      description: Its group and version.
                      type: string
                    kind:
                      description: Its kind.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace, if it has one.
                      type: string
                    ran:
                      description: "For a Job: a digest of the manifest that it was made from. It is not made again while that stays the same."
                      type: string
                    uid:
                      description: Its uid, once it is known to be this Delivery's.
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: The state in a word.
                type: string
              quota:
                description: "For a share of a quota: what the cluster enforces."
                properties:
                  serial:
                    description: The serial of the share that it enforces; 0 while a change is under way.
                    format: int64
                    type: integer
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
                        description: "The most that may be in use: this includes cuts that are not confirmed, and use above the limit."
                        type: object
                      used:
                        additionalProperties:
                          type: string
                        description: What is used.
                        type: object
                      wanted:
                        additionalProperties:
                          type: string
                        description: The room beyond what is used that has been asked for.
                        type: object
                    type: object
                type: object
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
