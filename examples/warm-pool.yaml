# The purpose ci, with two clean clusters always ready. Under Compose, use the profile docker.
# dev and shared stay, but this replaces any purposes that you have published before: keep yours in one file.
#
#   berth publish -f examples/warm-pool.yaml
#   berth run --purpose ci -- kubectl get namespaces
apiVersion: berth.dev/v1alpha1
kind: SchedulerConfig
metadata:
  name: default
spec:
  purposeMappings:
    ci:
      warm: 2
      maxClusters: 10
      maxTTL: 2h
      template:
        metadata:
          namespace: clusters
        spec:
          profile: local
          tenancy: Exclusive
