# Written by `berth generate`. Change the Rust source instead.
# What views may do in the platform plane.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth:views
rules:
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
  - config.kiosk.sh
  resources:
  - accounts
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - config.kiosk.sh
  resources:
  - accounts/status
  verbs:
  - patch
- apiGroups:
  - clusters.openmcp.cloud
  resources:
  - clusters
  verbs:
  - list
  - watch
- apiGroups:
  - config.kiosk.sh
  resources:
  - accountquotas
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - schedulerconfigs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - extension-apiserver-authentication
  resources:
  - configmaps
  verbs:
  - get
- apiGroups:
  - apiregistration.k8s.io
  resourceNames:
  - v1alpha1.tenancy.kiosk.sh
  resources:
  - apiservices
  verbs:
  - patch
