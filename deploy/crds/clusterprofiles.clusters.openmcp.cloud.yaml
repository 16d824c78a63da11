# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: clusterprofiles.clusters.openmcp.cloud
spec:
  group: clusters.openmcp.cloud
  names:
    categories:
    - berth
    kind: ClusterProfile
    listKind: ClusterProfileList
    plural: clusterprofiles
    shortNames:
    - cprof
    - profile
    singular: clusterprofile
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.providerRef.name
      name: Provider
      type: string
    - jsonPath: .spec.providerConfigRef.name
      name: Config
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A type of cluster that a provider offers.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: A type of cluster that a provider offers.
            properties:
              providerConfigRef:
                description: The provider's configuration for this profile.
                properties:
                  name:
                    description: The object's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              providerRef:
                description: The provider; for Berth's own drivers, the group of workers.
                properties:
                  name:
                    description: The object's name.
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              supportedVersions:
                description: The Kubernetes versions on offer.
                items:
                  description: A Kubernetes version on offer.
                  properties:
                    deprecated:
                      description: Whether this version is deprecated.
                      type: boolean
                    version:
                      description: The full version, such as "1.34.3".
                      minLength: 5
                      type: string
                  required:
                  - version
                  type: object
                type: array
            required:
            - providerRef
            - providerConfigRef
            - supportedVersions
            type: object
        type: object
    selectableFields:
    - jsonPath: .spec.providerRef.name
    - jsonPath: .spec.providerConfigRef.name
    served: true
    storage: true
    subresources: {}
