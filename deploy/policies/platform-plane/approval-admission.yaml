# The access-granter takes an approver's name from spec.approver. Without this policy, anyone who may write an
# AccessApproval could approve in another user's name.
#
# A write is allowed if it leaves the spec as it is, or if the caller is the approver and was so before.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-approver
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [berth.dev]
      apiVersions: [v1alpha1]
      resources: [accessapprovals]
      operations: [CREATE, UPDATE]
  validations:
  - expression: >-
      oldObject != null && object.spec == oldObject.spec
      || object.spec.approver == request.userInfo.username
      && (oldObject == null || oldObject.spec.approver == object.spec.approver)
    messageExpression: >-
      'spec.approver must be your own user name, which is ' + request.userInfo.username
    reason: Forbidden
  # A policy may name groups of approvers, which the access-granter reads from this annotation.
  - expression: >-
      oldObject != null && object.spec == oldObject.spec
      && object.metadata.?annotations[?'berth.dev/groups'] == oldObject.metadata.?annotations[?'berth.dev/groups']
      || object.spec.approver == request.userInfo.username
      && object.metadata.?annotations[?'berth.dev/groups'].orValue('').split('\n')
      .all(group, group == '' || group in request.userInfo.groups)
    message: the annotation berth.dev/groups may list only the approver's own groups, one on each line
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-approver
spec:
  policyName: berth-approver
  validationActions: [Deny]
