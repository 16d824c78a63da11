# Clusters with nodes, through k3d. First copy deploy/drivers/k3d into the state folder's drivers/.
apiVersion: berth.dev/v1alpha1
kind: ProviderConfig
metadata:
  name: k3d
spec:
  exec:
    program: k3d
  profiles:
    - name: k3d-small
      parameters:
        workers: 1
