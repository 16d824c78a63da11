# The ProviderConfigs that a new installation can start with. `src/plane/defaults.rs` picks from them by name.

# Control planes as processes on the worker's host.
apiVersion: berth.dev/v1alpha1
kind: ProviderConfig
metadata: {name: local}
spec:
  local: {}
  profiles: [{name: local}]
---
# Control planes in containers, without nodes.
apiVersion: berth.dev/v1alpha1
kind: ProviderConfig
metadata: {name: docker}
spec:
  docker: {}
  profiles: [{name: docker}]
---
# Clusters that exist already, for `berth import`.
apiVersion: berth.dev/v1alpha1
kind: ProviderConfig
metadata: {name: import}
spec:
  import: {}
  profiles: [{name: import}]
---
# Clusters in containers with one node, whose NodePort 30080 is published on the host.
apiVersion: berth.dev/v1alpha1
kind: ProviderConfig
metadata: {name: docker-node}
spec:
  docker: {}
  profiles:
  - name: docker-node
    parameters: {nodes: 1, ports: {http: 30080}}
