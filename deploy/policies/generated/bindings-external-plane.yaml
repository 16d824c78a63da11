# Written by `berth generate`. Change the Rust source instead.
# The bindings in a plane that Berth does not run. Only the platform plane has those for views and the audit log.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth:watcher
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth:watcher
subjects:
- kind: ServiceAccount
  name: watcher
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth:bus-users
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth:bus-users
subjects:
- kind: ServiceAccount
  name: watcher
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth:private-credentials
  namespace: berth-credentials
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth:private-credentials
subjects:
- kind: ServiceAccount
  name: watcher
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth:views
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth:views
subjects:
- kind: ServiceAccount
  name: views
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth:audit-archive
  namespace: berth-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth:audit-archive
subjects:
- kind: ServiceAccount
  name: watcher
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth:bus:admin
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth:requester
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: User
  name: berth:bus:admin
