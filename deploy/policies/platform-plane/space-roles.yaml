# The roles for accounts and spaces. A space is a namespace in one of the fleet's clusters, and a namespace of the same
# name stands for it in the platform plane. These roles apply in the platform plane only.

# Creates and changes spaces through views. It has kiosk's name, so that bindings written for kiosk keep working.
# Berth binds nobody to this role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kiosk-edit
rules:
- apiGroups: [tenancy.kiosk.sh]
  resources: [spaces]
  verbs: [create, update, patch, delete]
---
# Lets a space's admins delete it, which they do by deleting its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kiosk-namespace-delete
  labels:
    rbac.kiosk.sh/aggregate-to-space-admin: "true"
rules:
- apiGroups: [""]
  resources: [namespaces]
  verbs: [delete]
---
# kiosk's role for a space's admins: Kubernetes' `admin`, plus every role with kiosk's label. The tenancy service
# delivers the same role to the clusters that host spaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kiosk-space-admin
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      rbac.authorization.k8s.io/aggregate-to-admin: "true"
  - matchLabels:
      rbac.kiosk.sh/aggregate-to-space-admin: "true"
---
# What every member of a space may do in its namespace: request access to the space, read the granted kubeconfig, and
# see which templates are applied. To give members more, put the same label on a ClusterRole of your own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth:space-access
  labels:
    rbac.berth.dev/aggregate-to-space-member: "true"
rules:
- apiGroups: [clusters.openmcp.cloud]
  resources: [accessrequests]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [""]
  resources: [secrets, namespaces]
  verbs: [get]
- apiGroups: [config.kiosk.sh]
  resources: [templateinstances]
  verbs: [get, list, watch]
---
# The tenancy service binds a space's members to this role or to the next one, in the space's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth:space-member
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      rbac.berth.dev/aggregate-to-space-member: "true"
---
# A member's rights, plus every role with kiosk's label for space admins.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth:space-admin
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      rbac.berth.dev/aggregate-to-space-member: "true"
  - matchLabels:
      rbac.kiosk.sh/aggregate-to-space-admin: "true"
---
# Every authenticated user may read the API of views. That is safe because views filters each answer down to the
# caller's own accounts, spaces and clusters.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth:views-reader
rules:
- apiGroups: [tenancy.kiosk.sh]
  resources: [spaces, accounts, clusterviews, quotaviews, purposeviews]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth:views-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth:views-reader
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
