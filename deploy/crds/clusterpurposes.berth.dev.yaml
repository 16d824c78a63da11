# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: clusterpurposes.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: ClusterPurpose
    listKind: ClusterPurposeList
    plural: clusterpurposes
    shortNames: []
    singular: clusterpurpose
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.profile
      name: Profile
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
        description: How one purpose is served.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: How one purpose is served.
            properties:
              awaitHealthyBundles:
                description: If true, its warm clusters become Ready only when their Bundles are healthy, not just applied.
                type: boolean
              maxClusters:
                description: The maximum number of clusters, including warm and terminating ones. Further requests wait.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              maxTTL:
                description: The maximum time to live of a request, such as 8h.
                type: string
              planes:
                description: The planes whose requests may use this purpose; all if absent.
                items:
                  type: string
                type: array
              requireAccount:
                description: If true, each request must name an Account, so that none bypasses account quotas and mandatory templates.
                type: boolean
              selector:
                description: Requests for this purpose are assigned only to Clusters that match this selector.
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
              sleepAfter:
                description: How long a cluster must get no API calls before it is put to sleep, such as 30m. Affects only new clusters.
                type: string
              snapshot:
                description: The ClusterSnapshot from which its clusters start, including those in its warm pool.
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
              teams:
                description: Who, besides the admin, may get its Exclusive clusters if they have nodes, which gives root on their Docker host. Each entry is a team's name, or PLANE/NAMESPACE for everyone with rights in that namespace.
                items:
                  type: string
                type: array
              template:
                description: The Cluster to create when no existing one has room.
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
                        description: The prefix of the cluster's generated name.
                        type: string
                      labels:
                        additionalProperties:
                          type: string
                        description: Its labels.
                        type: object
                      name:
                        description: The name of a Shared cluster with no tenancyCount.
                        type: string
                      namespace:
                        description: Its namespace; the request's if absent.
                        type: string
                    type: object
                  spec:
                    description: Its spec.
                    properties:
                      clusterConfigs:
                        description: Objects that configure the provider. For an imported cluster, the first names its kubeconfig Secret.
                        items:
                          description: Names an object in the same namespace, or a cluster-scoped one.
                          properties:
                            name:
                              description: The object's name.
                              type: string
                          type: object
                          x-kubernetes-map-type: atomic
                        type: array
                      kubernetes:
                        description: The desired Kubernetes version.
                        properties:
                          version:
                            description: A full or partial version, such as "1.34".
                            type: string
                        type: object
                      profile:
                        description: The ClusterProfile, which selects the provider.
                        type: string
                      purposes:
                        description: The purposes that the cluster serves.
                        items:
                          type: string
                        minItems: 1
                        type: array
                      tenancy:
                        description: Whether one request holds the cluster, or several.
                        enum:
                        - Exclusive
                        - Shared
                        type: string
                    required:
                    - profile
                    - tenancy
                    type: object
                required:
                - spec
                type: object
              tenancyCount:
                description: The maximum number of tenants on one Shared cluster; 0 for no limit.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              warm:
                description: "The size of the warm pool: how many ready clusters to keep unassigned, so that requests need not wait."
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
            required:
            - template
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
        required:
        - spec
        type: object
    selectableFields: []
    served: true
    storage: true
    subresources:
      status: {}
