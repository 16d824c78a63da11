# An AccessPolicy can grant rights to a named user. The access-granter never sees who wrote a request, so it reads the
# name from the annotation berth.dev/requester. Without this policy, anyone could write another user's name there.
#
# A write is allowed in either of two cases:
#
# 1. The annotation is empty, or is the caller's own name.
# 2. It is an update that keeps the annotation and all that the request asks for, such as adding a finalizer. Berth
#    itself may also fill in spec.clusterRef. It is recognized by its right to patch the request's status.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-requester
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [clusters.openmcp.cloud]
      apiVersions: [v1alpha1]
      resources: [accessrequests]
      operations: [CREATE, UPDATE]
  validations:
  - expression: >-
      object.metadata.?annotations[?'berth.dev/requester'].orValue('') in ['', request.userInfo.username]
      || oldObject != null
      && object.metadata.?annotations[?'berth.dev/requester'].orValue('')
      == oldObject.metadata.?annotations[?'berth.dev/requester'].orValue('')
      && object.?spec.?token == oldObject.?spec.?token
      && object.?spec.?oidc == oldObject.?spec.?oidc
      && object.?spec.?ttl == oldObject.?spec.?ttl
      && object.?spec.?requestRef == oldObject.?spec.?requestRef
      && object.metadata.?annotations[?'berth.dev/oidc-ca'] == oldObject.metadata.?annotations[?'berth.dev/oidc-ca']
      && (object.?spec.?clusterRef == oldObject.?spec.?clusterRef
      || authorizer.group('clusters.openmcp.cloud').resource('accessrequests').subresource('status').namespace(request.namespace).check('patch').allowed())
    messageExpression: >-
      'the annotation berth.dev/requester must be your own user name, which is ' + request.userInfo.username
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-requester
spec:
  policyName: berth-requester
  validationActions: [Deny]
