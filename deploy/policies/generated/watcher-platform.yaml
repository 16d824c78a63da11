# Written by `berth generate`. Change the Rust source instead.
# What the platform plane's watcher may do.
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
  - clusters.openmcp.cloud
  resources:
  - clusters
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - clusters.openmcp.cloud
  resources:
  - clusters/status
  verbs:
  - get
  - patch
- apiGroups:
  - clusters.openmcp.cloud
  resources:
  - clusterprofiles
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - berth.dev
  resources:
  - schedulerconfigs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - schedulerconfigs/status
  verbs:
  - get
  - patch
- apiGroups:
  - berth.dev
  resources:
  - providerconfigs
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - berth.dev
  resources:
  - providerconfigs/status
  verbs:
  - get
  - patch
- apiGroups:
  - berth.dev
  resources:
  - accesses
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - berth.dev
  resources:
  - accesses/status
  verbs:
  - get
  - patch
- apiGroups:
  - berth.dev
  resources:
  - accesspolicies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - accesspolicies/status
  verbs:
  - get
  - patch
- apiGroups:
  - berth.dev
  resources:
  - accessapprovals
  verbs:
  - get
  - list
  - watch
  - delete
- apiGroups:
  - berth.dev
  resources:
  - accessapprovals/status
  verbs:
  - get
  - patch
- apiGroups:
  - config.kiosk.sh
  resources:
  - accounts
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - config.kiosk.sh
  resources:
  - accounts/status
  verbs:
  - get
  - patch
- apiGroups:
  - config.kiosk.sh
  resources:
  - accountquotas
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - config.kiosk.sh
  resources:
  - accountquotas/status
  verbs:
  - get
  - patch
- apiGroups:
  - config.kiosk.sh
  resources:
  - templates
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - config.kiosk.sh
  resources:
  - templateinstances
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - config.kiosk.sh
  resources:
  - templateinstances/status
  verbs:
  - get
  - patch
- apiGroups:
  - berth.dev
  resources:
  - bundles
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - berth.dev
  resources:
  - bundles/status
  verbs:
  - get
  - patch
- apiGroups:
  - berth.dev
  resources:
  - deliveries
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - berth.dev
  resources:
  - deliveries/status
  verbs:
  - get
  - patch
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - rolebindings
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - berth.dev
  resources:
  - clustersnapshots
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - berth.dev
  resources:
  - clustersnapshots/status
  verbs:
  - get
  - patch
- apiGroups:
  - berth.dev
  resources:
  - clusterpurposes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - clusterpurposes/status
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
  - berth:space-member
  - berth:space-admin
  resources:
  - clusterroles
  verbs:
  - bind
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth:audit-archive
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - get
  - create
  - patch
  - delete
