# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: templateinstances.config.kiosk.sh
spec:
  group: config.kiosk.sh
  names:
    categories:
    - berth
    kind: TemplateInstance
    listKind: TemplateInstanceList
    plural: templateinstances
    shortNames: []
    singular: templateinstance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template
      name: Template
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
        description: Applies a Template's objects to the space that has the same name as this object's namespace.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Applies a Template's objects to the space that has the same name as this object's namespace.
            properties:
              parameters:
                description: Values for its parameters.
                items:
                  description: The value of a parameter.
                  properties:
                    name:
                      description: The parameter.
                      type: string
                    value:
                      description: The value.
                      type: string
                  type: object
                type: array
              sync:
                description: If true, the objects are updated whenever the Template changes.
                type: boolean
              template:
                description: The Template's name.
                type: string
                x-kubernetes-validations:
                - message: template is immutable
                  rule: self == oldSelf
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
              message:
                description: A human-readable description of the failure.
                type: string
              observedAt:
                description: When Berth observed that its objects were applied.
                format: date-time
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              phase:
                description: A one-word summary of the object's state.
                type: string
              reason:
                description: A machine-readable reason for the failure.
                type: string
              status:
                description: Deployed or Failed; empty while it is pending.
                type: string
              templateManifests:
                description: "The objects that were last applied, without Secrets' values: YAML, compressed with gzip, in base64."
                type: string
              templateResourceVersion:
                description: The resourceVersion of the Template that was rendered.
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
