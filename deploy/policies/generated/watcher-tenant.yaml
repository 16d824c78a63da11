# Written by `berth generate`. Change the Rust source instead.
# What a tenant plane's watcher may do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth:watcher
rules:
- apiGroups:
  - clusters.openmcp.cloud
  resources:
  - clusterrequests
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - clusters.openmcp.cloud
  resources:
  - clusterrequests/status
  verbs:
  - get
  - patch
- apiGroups:
  - clusters.openmcp.cloud
  resources:
  - accessrequests
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - clusters.openmcp.cloud
  resources:
  - accessrequests/status
  verbs:
  - get
  - patch
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - create
  - patch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resourceNames:
  - berth:bus-users
  resources:
  - clusterroles
  verbs:
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth:private-credentials
rules:
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - rolebindings
  verbs:
  - get
  - create
  - patch
