# Written by `berth generate`. Change the Rust source instead.
# What `berth user add payments` grants. The team becomes a requester in its own namespace, and the watcher
# may impersonate the team's bus user, in order to apply its events with the team's rights and no more.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-user-payments
  namespace: payments
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth:requester
subjects:
- kind: ServiceAccount
  name: berth-user-payments
  namespace: berth-system
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: berth:bus:payments
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    berth.dev/namespaces: "{\"admin\":null,\"payments\":\"payments\"}"
  name: berth:bus-users
rules:
- apiGroups:
  - ""
  resourceNames:
  - berth:bus:admin
  - berth:bus:payments
  resources:
  - users
  verbs:
  - impersonate
