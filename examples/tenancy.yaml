# An account with a quota and a mandatory template. docs/guides/spaces.md goes on from here to its first space.
apiVersion: config.kiosk.sh/v1alpha1
kind: Template
metadata: {name: default-limits}
parameters:
  - {name: CPU, value: 500m, validation: '^[0-9]+m?$'}
resources:
  manifests:
    - apiVersion: v1
      kind: LimitRange
      metadata: {name: defaults}
      spec:
        limits:
          - type: Container
            default: {cpu: "${CPU}", memory: 256Mi}
---
apiVersion: config.kiosk.sh/v1alpha1
kind: Account
metadata: {name: shop}
spec:
  subjects:
    - {kind: User, name: ana, apiGroup: rbac.authorization.k8s.io}
  space:
    clusterRole: kiosk-space-admin # admin, and may delete the space
    limit: 5
    templateInstances:
      - spec: {template: default-limits, sync: true}
---
apiVersion: config.kiosk.sh/v1alpha1
kind: AccountQuota
metadata: {name: shop}
spec:
  account: shop
  quota:
    hard: {pods: 40, limits.cpu: 20, limits.memory: 32Gi}
---
# Lets everyone create spaces, each for an account that they belong to.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: everyone-creates-spaces}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kiosk-edit}
subjects:
  - {kind: Group, name: "system:authenticated", apiGroup: rbac.authorization.k8s.io}
