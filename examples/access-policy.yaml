# Requests in the namespace payments may look at production clusters, and may edit their own namespace there
# for two hours once another user has approved.
apiVersion: berth.dev/v1alpha1
kind: AccessPolicy
metadata:
  name: payments-view
spec:
  namespaces: [payments]
  clusters:
    matchLabels:
      stage: prod
  roleRefs:
    - kind: ClusterRole
      name: view
---
apiVersion: berth.dev/v1alpha1
kind: AccessPolicy
metadata:
  name: payments-edit
spec:
  namespaces: [payments]
  clusters:
    matchLabels:
      stage: prod
  roleRefs:
    - kind: ClusterRole
      name: edit
      namespace: payments
  maxTTL: 2h
  approvals: 1
