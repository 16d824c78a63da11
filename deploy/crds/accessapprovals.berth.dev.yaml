# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: accessapprovals.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: AccessApproval
    listKind: AccessApprovalList
    plural: accessapprovals
    shortNames: []
    singular: accessapproval
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.request.namespace
      name: Request-NS
      type: string
    - jsonPath: .spec.request.name
      name: Request
      type: string
    - jsonPath: .spec.decision
      name: Decision
      type: string
    - jsonPath: .spec.approver
      name: Approver
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 10
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One user's decision on one AccessRequest. The API server rejects one that names another user as its approver.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: One user's decision on one AccessRequest. The API server rejects one that names another user as its approver.
            properties:
              approver:
                description: The name of the user who writes this.
                type: string
              decision:
                description: Approve, Deny or Revoke.
                enum:
                - Approve
                - Deny
                - Revoke
                type: string
              digest:
                description: The digest of the request as the approver saw it. Approve and Deny stop counting if the request changes.
                type: string
              reason:
                description: Why, for the audit log.
                maxLength: 1000
                type: string
              request:
                description: The AccessRequest.
                properties:
                  name:
                    description: Its name.
                    type: string
                  namespace:
                    description: Its namespace.
                    type: string
                  plane:
                    description: Its plane.
                    type: string
                  uid:
                    description: Its uid.
                    type: string
                  user:
                    description: The user who created the request, if the request records one.
                    type: string
                required:
                - plane
                - namespace
                - name
                - uid
                type: object
            required:
            - request
            - approver
            - decision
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
              decidedAt:
                description: When the current decision was recorded. A grant's time to live starts at the last approval that it needed.
                format: date-time
                type: string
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
