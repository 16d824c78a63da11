# The roles of the people who use a plane.

# Asks for clusters and for access to them. `berth user add` binds a team to this role in the team's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth:requester
rules:
- apiGroups: [clusters.openmcp.cloud]
  resources: [clusterrequests, accessrequests]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [berth.dev]
  resources: [clustersnapshots]
  verbs: [get, list, watch, create, update, patch, delete]
# A granted kubeconfig is a Secret beside its AccessRequest, unless it is one person's. This rule reads any Secret of the
# namespace by name, so never bind the role for the whole plane, or in a namespace that holds admin credentials.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
---
# Approves the AccessRequests that an AccessPolicy holds back for approval. Berth binds nobody to this role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth:approver
rules:
- apiGroups: [clusters.openmcp.cloud]
  resources: [accessrequests]
  verbs: [get, list, watch]
- apiGroups: [berth.dev]
  resources: [accessapprovals]
  verbs: [get, list, create, patch]
