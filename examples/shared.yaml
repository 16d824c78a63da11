# A namespace of your own on a Shared cluster, for eight hours. The kubeconfig's context names the namespace.
apiVersion: clusters.openmcp.cloud/v1alpha1
kind: ClusterRequest
metadata:
  name: review
  annotations:
    berth.dev/ttl: 8h
spec:
  purpose: shared
---
apiVersion: clusters.openmcp.cloud/v1alpha1
kind: AccessRequest
metadata:
  name: review
spec:
  ttl: 8h
  requestRef:
    name: review
    namespace: default
  token:
    roleRefs:
      - kind: ClusterRole
        name: admin
