# What a cluster with nodes starts with.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "berth:dns"}
rules:
  - {apiGroups: [""], resources: [services, endpoints, namespaces], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "berth:dns"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth:dns"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: "berth:dns"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "berth:node-agent"}
rules:
  - {apiGroups: [""], resources: [nodes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "berth:node-agent"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth:node-agent"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: "berth:node-agent"}]
---
# Each node lists its own CoreDNS as an endpoint, and its pods use that one alone.
apiVersion: v1
kind: Service
metadata:
  name: kube-dns
  namespace: kube-system
  labels: {k8s-app: kube-dns}
spec:
  clusterIP: 10.96.0.10
  internalTrafficPolicy: Local
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, protocol: TCP}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: berth.dev/node-folder
volumeBindingMode: WaitForFirstConsumer
