# What anyone may do in a plane that Berth runs, as long as authentication.yaml names an issuer.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth:login
rules:
# Learn which issuer to log in with.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [berth-issuers]
  verbs: [get]
# Learn why a token that they hold is refused, which the answer 401 does not say.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth:login
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth:login
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:unauthenticated
