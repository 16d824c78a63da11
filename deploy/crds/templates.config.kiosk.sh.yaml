# Written by `berth generate`. Change the Rust source instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    openmcp.cloud/cluster: platform
  name: templates.config.kiosk.sh
spec:
  group: config.kiosk.sh
  names:
    categories:
    - berth
    kind: Template
    listKind: TemplateList
    plural: templates
    shortNames: []
    singular: template
  scope: Cluster
  versions:
  - additionalPrinterColumns: []
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "Objects, or a Helm chart, to put into spaces. Its fields are at the top of the object: it has no spec."
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          parameters:
            description: The parameters that a TemplateInstance can set.
            items:
              description: A parameter that a TemplateInstance can set.
              properties:
                name:
                  description: Its name, as in ${NAME}.
                  type: string
                required:
                  description: Whether an instance must give it.
                  type: boolean
                validation:
                  description: A regular expression that a value must match. It is not anchored, so it may match any part of the value.
                  type: string
                value:
                  description: Its default.
                  type: string
              type: object
            type: array
          resources:
            description: The objects to create.
            properties:
              helm:
                description: A Helm chart. Its objects come after those of manifests.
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
                description: Objects, whose strings may hold parameters.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
        type: object
    selectableFields: []
    served: true
    storage: true
    subresources: {}
