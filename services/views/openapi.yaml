# The OpenAPI documents of the aggregated API: only what kubectl needs.

# At /openapi/v3: where the other document is.
paths:
  apis/tenancy.kiosk.sh/v1alpha1:
    serverRelativeURL: /openapi/v3/apis/tenancy.kiosk.sh/v1alpha1
---
openapi: 3.0.0
info: {title: tenancy.kiosk.sh, version: v1alpha1}
# The parameter `fieldValidation` tells kubectl to leave validation to the server.
paths:
  /apis/tenancy.kiosk.sh/v1alpha1/spaces/{name}:
    patch:
      parameters: [{name: fieldValidation, in: query, schema: {type: string}}]
      requestBody: {content: {application/merge-patch+json: {}}}
      x-kubernetes-group-version-kind: {group: tenancy.kiosk.sh, version: v1alpha1, kind: Space}
  /apis/tenancy.kiosk.sh/v1alpha1/accounts/{name}:
    patch:
      parameters: [{name: fieldValidation, in: query, schema: {type: string}}]
      requestBody: {content: {application/merge-patch+json: {}}}
      x-kubernetes-group-version-kind: {group: tenancy.kiosk.sh, version: v1alpha1, kind: Account}
# For `kubectl explain`.
components:
  schemas:
    # discovery.rs adds the schema of the stored Account.
    sh.kiosk.tenancy.v1alpha1.Account:
      x-kubernetes-group-version-kind: [{group: tenancy.kiosk.sh, version: v1alpha1, kind: Account}]
    sh.kiosk.tenancy.v1alpha1.Space:
      x-kubernetes-group-version-kind: [{group: tenancy.kiosk.sh, version: v1alpha1, kind: Space}]
      type: object
      description: A namespace in one of the fleet's clusters.
      properties:
        spec:
          type: object
          properties:
            account: {type: string, description: Its Account. A user with one account need not name it.}
            cluster:
              type: object
              description: Its Cluster; the best one if absent.
              properties:
                name: {type: string, description: Its name.}
                namespace: {type: string, description: Its namespace.}
