# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: bundles.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Bundle
    listKind: BundleList
    plural: bundles
    shortNames: []
    singular: bundle
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.clusters
      name: Clusters
      type: string
    - jsonPath: .status.applied
      name: Applied
      type: string
    - jsonPath: .status.healthy
      name: Healthy
      type: string
    - jsonPath: .status.stage
      name: Stage
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 10
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Applies objects to every cluster that matches a label selector.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Applies objects to every cluster that matches a label selector.
            properties:
              clusters:
                description: Selects the Clusters by their labels. An empty selector matches all.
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
              content:
                description: Additional objects, which the command berth bundle has stored in Secrets.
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
              dependsOn:
                description: The Bundles that must be healthy on a cluster before this Bundle is applied or updated there.
                items:
                  type: string
                type: array
              helm:
                description: A Helm chart. Its objects come after those of manifests and content.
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
              manifests:
                description: The objects, or Lists of them.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              namespace:
                description: The namespace for the Helm release and for objects that name none; default if absent. Created if missing.
                type: string
              rollout:
                description: Sends a change to a few clusters at a time. If absent, all get it at once.
                properties:
                  batch:
                    description: "The clusters in each stage: a number, or a percentage such as 25%, which is rounded up."
                    x-kubernetes-int-or-string: true
                required:
                - batch
                type: object
            required:
            - clusters
            type: object
          status:
            description: What Berth has observed of an object.
            properties:
              applied:
                description: How many of those clusters have its current version applied.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              asleep:
                description: How many of the remaining clusters are asleep. They get the Bundle when they wake.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              clusters:
                description: How many clusters it selects.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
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
              healthy:
                description: On how many of those its objects are healthy.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: A one-word summary of the object's state.
                type: string
              stage:
                description: "While a roll-out is under way: its stage, such as 2 of 3."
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
