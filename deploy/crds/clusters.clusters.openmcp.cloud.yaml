# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: clusters.clusters.openmcp.cloud
spec:
  group: clusters.openmcp.cloud
  names:
    categories:
    - berth
    kind: Cluster
    listKind: ClusterList
    plural: clusters
    shortNames: []
    singular: cluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.purposes
      name: Purposes
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.labels.clusters\.openmcp\.cloud/k8sversion
      name: Version
      type: string
    - jsonPath: .metadata.labels.clusters\.openmcp\.cloud/provider
      name: Provider
      type: string
    - jsonPath: .spec.profile
      name: Profile
      priority: 10
      type: string
    - jsonPath: .metadata.annotations.clusters\.openmcp\.cloud/providerinfo
      name: Info
      priority: 10
      type: string
    - jsonPath: .metadata.annotations.berth\.dev/worker
      name: Worker
      priority: 10
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 10
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Kubernetes cluster that a provider makes or has imported.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: A Kubernetes cluster that a provider makes or has imported.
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
                x-kubernetes-validations:
                - message: profile is immutable
                  rule: self == oldSelf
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
          status:
            description: What Berth has observed of an object.
            properties:
              apiServer:
                description: The API server's URL. Prefer endpoints.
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
              endpoints:
                description: API server URLs (apiserver-external for users, apiserver-internal for workers), and any published ports.
                items:
                  description: A named URL.
                  properties:
                    name:
                      description: What the URL is for.
                      type: string
                    url:
                      description: The URL.
                      type: string
                  required:
                  - name
                  - url
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: A one-word summary of the object's state.
                type: string
              providerStatus:
                description: Whatever the provider wants to record.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - observedGeneration
            - phase
            type: object
        type: object
    selectableFields:
    - jsonPath: .spec.profile
    served: true
    storage: true
    subresources:
      status: {}
