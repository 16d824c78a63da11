# The purpose simulated: local clusters whose pods are reported as running, though nothing really runs.
# dev and shared stay, but this replaces any purposes that you have published before: keep yours in one file.
#
#   berth publish -f examples/simulated-nodes.yaml
#   berth run --purpose simulated -- helm install shop ./chart --wait
apiVersion: berth.dev/v1alpha1
kind: ProviderConfig
metadata:
  name: simulated
spec:
  local: {}
  profiles:
    - name: simulated
      parameters:
        simulatedNodes: 3
---
apiVersion: berth.dev/v1alpha1
kind: SchedulerConfig
metadata:
  name: default
spec:
  purposeMappings:
    simulated:
      template:
        metadata:
          namespace: clusters
        spec:
          profile: simulated
          tenancy: Exclusive
