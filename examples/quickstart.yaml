# A cluster of your own, and admin access to it.
#
#   berth publish -f examples/quickstart.yaml
#   berth request quickstart --purpose dev    # waits, and prints the kubeconfig
#   berth publish -f examples/quickstart.yaml --delete
apiVersion: clusters.openmcp.cloud/v1alpha1
kind: ClusterRequest
metadata:
  name: quickstart
spec:
  purpose: dev
---
# The kubeconfig appears in the Secret quickstart.kubeconfig, beside this request.
apiVersion: clusters.openmcp.cloud/v1alpha1
kind: AccessRequest
metadata:
  name: quickstart
spec:
  requestRef:
    name: quickstart
    namespace: default
  token:
    roleRefs:
      - kind: ClusterRole
        name: cluster-admin
