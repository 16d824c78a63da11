# Berth's services never see who wrote a request. They read its owner from the annotation berth.dev/requester, and the
# owner's groups from berth.dev/groups. This policy keeps those annotations true, and keeps a request to its owner.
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
      resources: [accessrequests, clusterrequests]
      operations: [CREATE, UPDATE, DELETE]
    - apiGroups: [berth.dev]
      apiVersions: [v1alpha1]
      resources: [clustersnapshots]
      operations: [CREATE, UPDATE, DELETE]
  variables:
  # A team is one person under three names: its own, its bus user's and its service account's.
  - name: person
    expression: >-
      ['berth:bus:', 'system:serviceaccount:berth-system:berth-user-', '']
      .filter(prefix, request.userInfo.username.startsWith(prefix))
      .map(prefix, request.userInfo.username.substring(size(prefix)))[0]
  - name: names
    expression: >-
      request.userInfo.username in ['berth:admin', 'berth:bus:admin'] ? ['berth:admin', 'berth:bus:admin']
      : variables.person != 'admin' && variables.person.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
      ? ['', 'berth:bus:', 'system:serviceaccount:berth-system:berth-user-'].map(prefix, prefix + variables.person)
      : [request.userInfo.username]
  # Berth, another provider and the plane's admin are recognized by their right to write a request's status.
  - name: isOperator
    expression: >-
      ['patch', 'update'].exists(verb, authorizer.group(request.resource.group).resource(request.resource.resource)
      .subresource('status').namespace(request.namespace).check(verb).allowed())
  - name: old
    expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
  - name: new
    expression: "object == null ? {} : object.metadata.?annotations.orValue({})"
  - name: requester
    expression: variables.new[?'berth.dev/requester'].orValue('')
  - name: oldRequester
    expression: variables.old[?'berth.dev/requester'].orValue('')
  # An update that keeps the requester and all that is asked for, such as adding a finalizer. An operator may also fill
  # in spec.clusterRef.
  - name: asksTheSame
    expression: >-
      oldObject != null
      && variables.requester == variables.oldRequester
      && object.?spec.?token == oldObject.?spec.?token
      && object.?spec.?oidc == oldObject.?spec.?oidc
      && (object.?spec.?ttl == oldObject.?spec.?ttl || request.resource.resource == 'clustersnapshots')
      && object.?spec.?requestRef == oldObject.?spec.?requestRef
      && variables.new[?'berth.dev/oidc-ca'] == variables.old[?'berth.dev/oidc-ca']
      && (object.?spec.?clusterRef == oldObject.?spec.?clusterRef || variables.isOperator)
  # Someone other than the owner may delete a request once they have put their name on it, and change nothing else.
  - name: isForced
    expression: >-
      object == null ? variables.old[?'berth.dev/forced-by'].orValue('') in variables.names
      : object.?spec == oldObject.?spec
      && object.metadata.?labels == oldObject.metadata.?labels
      && object.metadata.?finalizers == oldObject.metadata.?finalizers
      && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      && [variables.old, variables.new].all(annotations, annotations.all(key,
      key == 'berth.dev/forced-by' || variables.old[?key] == variables.new[?key]))
  validations:
  # What the admin asks for is nobody's own. Kubernetes' controllers delete requests with their namespace.
  - expression: >-
      variables.oldRequester in ['', 'berth:admin', 'berth:bus:admin'] || variables.oldRequester in variables.names
      || variables.isOperator || variables.isForced
      || request.userInfo.username == 'system:kube-controller-manager'
      || request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
    messageExpression: >-
      'it belongs to ' + variables.oldRequester + '. Choose another name, or end it with `berth release --force`'
    reason: Forbidden
  - expression: variables.requester == '' || variables.requester in variables.names || variables.asksTheSame
    messageExpression: >-
      'the annotation berth.dev/requester must be your own user name, which is ' + request.userInfo.username
    reason: Forbidden
  - expression: >-
      variables.new[?'berth.dev/groups'].orValue('').split('\n').all(group, group == '' || group in request.userInfo.groups)
      || variables.asksTheSame && variables.new[?'berth.dev/groups'] == variables.old[?'berth.dev/groups']
    message: the annotation berth.dev/groups may list only your own groups, one on each line
    reason: Forbidden
  - expression: >-
      ['berth.dev/forced-by', 'berth.dev/fetched-by'].all(key,
      !(key in variables.new) || variables.new[key] in variables.names || variables.new[?key] == variables.old[?key])
    message: the annotations berth.dev/forced-by and berth.dev/fetched-by may name only yourself
    reason: Forbidden
  # The account was checked for the request's first owner, so neither can be swapped afterwards.
  - expression: >-
      object == null || oldObject == null || request.resource.resource != 'clusterrequests'
      || variables.new[?'berth.dev/account'] == variables.old[?'berth.dev/account']
      && (!('berth.dev/account' in variables.old) || variables.requester == variables.oldRequester
      || variables.requester in variables.names && variables.oldRequester in variables.names)
    message: neither the account of a request, nor the owner of one that is made for an account, can change
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-requester
spec:
  policyName: berth-requester
  validationActions: [Deny]
