# A cluster whose credentials only its own worker has. Beside or inside that cluster, run:
#
#   berth provider --group edge --bus provider-edge.json --own-kubeconfig edge.kubeconfig
apiVersion: berth.dev/v1alpha1
kind: ProviderConfig
metadata:
  name: edge
spec:
  provider: edge
  import:
    ownCredentials: true
  profiles:
    - name: edge
---
apiVersion: clusters.openmcp.cloud/v1alpha1
kind: Cluster
metadata:
  name: edge
spec:
  profile: edge
  tenancy: Shared
  purposes: [edge]
