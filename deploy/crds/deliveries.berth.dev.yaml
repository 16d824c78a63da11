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
        description: Objects to apply to one cluster. The tenancy service creates a Delivery, and the cluster's worker applies it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Objects to apply to one cluster. The tenancy service creates a Delivery, and the cluster's worker applies it.
            properties:
              cluster:
                description: The name of the Cluster, in this namespace.
                type: string
              clusterUid:
                description: The Cluster's uid.
                type: string
              content:
                description: Additional objects, which the worker reads from Secrets in the platform plane.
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
                            description: The entry of a Secret in the platform plane that holds the password.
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
                description: "For a TemplateInstance: a digest of the instance that the objects were rendered for."
                type: string
              keep:
                description: If true, the objects stay in the cluster when the Delivery is deleted.
                type: boolean
              namespace:
                description: "For a Bundle: the namespace of its chart's release, and of objects that name none."
                type: string
              objects:
                description: The manifests of the objects to apply.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              owner:
                description: "The value of the owner label on its objects. A Delivery can take over an object from another Delivery only if\nboth have the same owner."
                type: string
              rank:
                description: If two Deliveries with the same owner list the same object, the one with the higher rank applies it.
                format: int64
                type: integer
              reach:
                default: Cluster
                description: "Its scope: Cluster (anywhere), Frame (a space's setup), Space (inside it) or Member (with members' rights)."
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
                description: The object that it was created for, such as a space, a TemplateInstance or a Bundle.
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
                description: The space that it belongs to. Nothing is applied if another owner has a namespace with the space's name.
                properties:
                  id:
                    description: Distinguishes the space from an earlier one with the same name.
                    type: string
                  name:
                    description: Its name.
                    type: string
                type: object
              template:
                description: "For a Template's chart: the Template's name."
                type: string
              templateVersion:
                description: "For a TemplateInstance: the resourceVersion of the Template that was rendered."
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
              hasSpaces:
                description: "For an Account that is copied to a child plane: whether the Account has spaces there."
                type: boolean
              manifests:
                description: "For a Template's chart: the rendered objects, in the format of a TemplateInstance's status.templateManifests."
                type: string
              objects:
                description: "The objects that may exist in the cluster. Each is recorded here before it is created, so that it can still be\npruned if the worker crashes in between."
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
                      description: "For a Job: a digest of the manifest that it ran with. The Job is not recreated while the digest is the same."
                      type: string
                    uid:
                      description: Its uid. It is set once the worker has confirmed that the object belongs to this Delivery.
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
              quota:
                description: "For a Delivery of a share of an AccountQuota: the limits that the cluster enforces, and their usage."
                properties:
                  serial:
                    description: The serial number of the share that the cluster enforces; 0 while a change is in progress.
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
