# Clusters with nodes, through kind. First copy deploy/drivers/kind into the state folder's drivers/.
apiVersion: berth.dev/v1alpha1
kind: ProviderConfig
metadata:
  name: kind
spec:
  exec:
    program: kind
  profiles:
    - name: kind-small
      parameters:
        workers: 1
