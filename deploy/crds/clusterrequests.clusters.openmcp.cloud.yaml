# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: clusterrequests.clusters.openmcp.cloud
spec:
  group: clusters.openmcp.cloud
  names:
    categories:
    - berth
    kind: ClusterRequest
    listKind: ClusterRequestList
    plural: clusterrequests
    shortNames:
    - cr
    - creq
    singular: clusterrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.purpose
      name: Purpose
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.cluster.name
      name: Cluster
      type: string
    - jsonPath: .status.cluster.namespace
      name: Cluster-NS
      type: string
    - jsonPath: .metadata.annotations.berth\.dev/requester
      name: Owner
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
        description: Asks for a cluster by purpose.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Asks for a cluster by purpose.
            properties:
              purpose:
                description: One of the purposes in the SchedulerConfig.
                minLength: 1
                type: string
              waitForClusterDeletion:
                description: "If true, a deleted request stays until the cluster deleted with it is gone. Default: true only if Exclusive."
                type: boolean
            required:
            - purpose
            type: object
            x-kubernetes-validations:
            - message: spec is immutable
              rule: self == oldSelf
          status:
            description: What Berth has observed of an object.
            properties:
              cluster:
                description: The assigned Cluster, in the platform plane. It never changes.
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
                - message: cluster is immutable
                  rule: self == oldSelf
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
                description: The URLs of its Exclusive cluster's published ports. They are set before access is granted.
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
              expiresAt:
                description: When the request will be deleted.
                format: date-time
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: A one-word summary of the object's state.
                type: string
              queuePosition:
                description: Its position, from 1, in the queue of a purpose that has reached maxClusters. Only the first 50 get one.
                format: int64
                type: integer
              ttlEndsAt:
                description: When the request's time to live expires. It is set only while a lease makes expiresAt earlier than that.
                format: date-time
                type: string
            required:
            - observedGeneration
            - phase
            type: object
            x-kubernetes-validations:
            - message: cluster may not be removed once set
              rule: has(self.cluster) || !has(oldSelf.cluster)
        type: object
    selectableFields:
    - jsonPath: .spec.purpose
    - jsonPath: .status.phase
    served: true
    storage: true
    subresources:
      status: {}
