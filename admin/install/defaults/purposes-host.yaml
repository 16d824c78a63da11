# The first purposes of `berth up`. No cluster has nodes.
apiVersion: berth.dev/v1alpha1
kind: SchedulerConfig
metadata: {name: default}
spec:
  purposeMappings:
    dev:
      template:
        metadata: {namespace: clusters, labels: {}}
        spec: {profile: local, tenancy: Exclusive}
    shared:
      tenancyCount: 20
      template:
        metadata: {namespace: clusters, labels: {berth.dev/spaces: "true"}}
        spec: {profile: local, tenancy: Shared}
