# The first purposes under Compose. Only the clusters of `api` have no node.
apiVersion: berth.dev/v1alpha1
kind: SchedulerConfig
metadata: {name: default}
spec:
  purposeMappings:
    dev:
      template:
        metadata: {namespace: clusters, labels: {}}
        spec: {profile: docker-node, tenancy: Exclusive}
    shared:
      tenancyCount: 20
      template:
        metadata: {namespace: clusters, labels: {berth.dev/spaces: "true"}}
        spec: {profile: docker-node, tenancy: Shared}
    api:
      template:
        metadata: {namespace: clusters, labels: {}}
        spec: {profile: docker, tenancy: Exclusive}
