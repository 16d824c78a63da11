# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: clustersnapshots.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: ClusterSnapshot
    listKind: ClusterSnapshotList
    plural: clustersnapshots
    shortNames:
    - snapshot
    - snapshots
    singular: clustersnapshot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.request
      name: Request
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.annotations.berth\.dev/requester
      name: Owner
      type: string
    - jsonPath: .status.size
      name: Bytes
      type: string
    - jsonPath: .status.source.kubernetesVersion
      name: Version
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 10
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A cluster's saved state, from which new clusters can start. The data is stored by the cluster's worker.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: A cluster's saved state, from which new clusters can start. The data is stored by the cluster's worker.
            properties:
              request:
                description: The ClusterRequest, in the same namespace, whose cluster is saved.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: request is immutable
                  rule: self == oldSelf
              ttl:
                default: 7d
                description: How long after its creation it is deleted.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                type: string
            required:
            - request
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
              expiresAt:
                description: When it will be deleted.
                format: date-time
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: A one-word summary of the object's state.
                type: string
              size:
                description: The size of the saved data, in bytes.
                format: int64
                type: integer
              source:
                description: The cluster to save. It is set once the scheduler has verified that the snapshot's owner may save it.
                properties:
                  cluster:
                    description: The Cluster.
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
                  clusterUid:
                    description: Its uid.
                    type: string
                  driver:
                    description: "The driver: local or docker."
                    type: string
                  host:
                    description: For the local driver, the host that has the data.
                    type: string
                  identity:
                    description: The real cluster's name.
                    type: string
                  kubernetesVersion:
                    description: The Kubernetes version that it runs.
                    type: string
                  nodes:
                    description: How many nodes it has, real or simulated.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  provider:
                    description: The provider group whose workers have the data.
                    type: string
                type: object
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
