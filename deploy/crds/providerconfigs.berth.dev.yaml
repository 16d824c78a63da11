# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: providerconfigs.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: ProviderConfig
    listKind: ProviderConfigList
    plural: providerconfigs
    shortNames: []
    singular: providerconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.provider
      name: Provider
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
        description: Offers clusters through one driver, as one ClusterProfile per entry of profiles.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Offers clusters through one driver, as one ClusterProfile per entry of profiles.
            properties:
              docker:
                description: Runs each control plane in a container.
                properties:
                  image:
                    description: Berth's image; the worker's own setting if absent.
                    type: string
                type: object
              exec:
                description: Runs a program that makes and removes clusters.
                properties:
                  program:
                    description: The name of a file in the worker's drivers folder.
                    maxLength: 255
                    pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*$
                    type: string
                required:
                - program
                type: object
              import:
                description: Imports existing clusters.
                properties:
                  ownCredentials:
                    description: Uses the worker's own credentials instead of a Secret, so that no plane holds them.
                    type: boolean
                type: object
              local:
                description: Runs each control plane as processes on the worker's host.
                type: object
              manifest:
                description: Applies objects to a management cluster.
                properties:
                  kubeconfigSecret:
                    description: The Secret in the management cluster in which the new cluster's admin kubeconfig appears.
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
                  managementSecretRef:
                    description: A Secret in the platform plane that holds the management cluster's kubeconfig under the key kubeconfig.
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
                  objects:
                    description: The objects that make one cluster. Their strings may hold ${NAME}, ${VERSION} and the profile's parameters.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    minItems: 1
                    type: array
                required:
                - managementSecretRef
                - objects
                - kubeconfigSecret
                type: object
              profiles:
                description: The profiles to offer.
                items:
                  description: One type of cluster that the provider offers.
                  properties:
                    name:
                      description: The ClusterProfile's name.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    parameters:
                      description: "Passed to the driver. Not a place for credentials: parameters travel on the bus."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    versions:
                      description: The full Kubernetes versions offered, such as "1.34.3". The local and docker drivers detect their own.
                      items:
                        minLength: 5
                        type: string
                      type: array
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              provider:
                default: default
                description: The group of workers that serves it.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: provider is immutable
                  rule: self == oldSelf
              timeout:
                description: How long one driver operation may take; 10m if absent.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                type: string
            type: object
            x-kubernetes-validations:
            - message: exactly one of local, docker, import, exec or manifest must be set
              rule: "[has(self.local), has(self.docker), has(self.__import__), has(self.exec), has(self.manifest)].exists_one(set, set)"
            - message: the driver is immutable, since only the driver that made a cluster can remove it
              rule: "[has(self.local), has(self.docker), has(self.__import__), has(self.exec)] == [has(oldSelf.local), has(oldSelf.docker), has(oldSelf.__import__), has(oldSelf.exec)]"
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
