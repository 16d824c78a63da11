# What a Shared cluster starts with besides. Kubernetes lets any pod name a system priority class, and so preempt
# the other tenants' pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: berth-tenant-priority}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
    # Berth gives every tenant's namespace and every space a pod security level.
    namespaceSelector:
      matchExpressions: [{key: pod-security.kubernetes.io/enforce, operator: In, values: [baseline, restricted]}]
  validations:
    - expression: "!object.spec.?priorityClassName.orValue('').startsWith('system-')"
      message: on a Shared cluster, a system priority class would preempt other tenants' pods. Remove priorityClassName
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: berth-tenant-priority}
spec: {policyName: berth-tenant-priority, validationActions: [Deny]}
