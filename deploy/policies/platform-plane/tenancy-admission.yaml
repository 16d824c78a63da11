# The admission policies for templates, quotas, accounts and spaces.

# A Template is applied in other people's spaces, so the right to write Templates must not be enough to change any of
# them. An "admin" here is whoever has the verb `escalate` on templates.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-templates
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [config.kiosk.sh]
      apiVersions: [v1alpha1]
      resources: [templates]
      operations: [CREATE, UPDATE, DELETE]
  validations:
  # Only its author or an admin may change or delete a Template.
  - expression: >-
      oldObject == null
      || oldObject.metadata.?annotations[?'berth.dev/author'].orValue('') == request.userInfo.username
      || authorizer.group('config.kiosk.sh').resource('templates').check('escalate').allowed()
    messageExpression: >-
      'only an admin, or the user in its annotation berth.dev/author, can change or delete a Template'
    reason: Forbidden
  # Only an admin may name another user as the author.
  - expression: >-
      object == null
      || object.metadata.?annotations[?'berth.dev/author'].orValue('') in ['', request.userInfo.username]
      || authorizer.group('config.kiosk.sh').resource('templates').check('escalate').allowed()
    messageExpression: >-
      'the annotation berth.dev/author must be your own user name, which is ' + request.userInfo.username
    reason: Forbidden
  # A Helm chart is fetched and rendered by the tenancy service, and cluster-scoped objects reach beyond a space.
  - expression: >-
      object == null
      || !object.?resources.?helm.hasValue()
      && object.metadata.?annotations[?'berth.dev/cluster-scoped'].orValue('') == ''
      || authorizer.group('config.kiosk.sh').resource('templates').check('escalate').allowed()
    messageExpression: >-
      'only an admin can give a Template a Helm chart, or the annotation berth.dev/cluster-scoped'
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-templates
spec:
  policyName: berth-templates
  validationActions: [Deny]
---
# An AccountQuota becomes ResourceQuotas in the clusters. This refuses at once the limits that those clusters would
# refuse later. The CRD's schema cannot check them, because a quantity may be a string or any number.
#
# Each validation collects the names in spec.quota.hard that break its rule, and its message gives the first. An update
# that leaves the spec as it is always passes, so that Berth can remove its finalizer from an invalid quota.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-quotas
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [config.kiosk.sh]
      apiVersions: [v1alpha1]
      resources: [accountquotas]
      operations: [CREATE, UPDATE]
  validations:
  # A name is a measured resource, such as CPU, or a count of objects. The first pattern is `Limits::MEASURED`.
  - expression: >-
      oldObject != null && oldObject.spec == object.spec
      || dyn(object).spec.?quota.?hard.orValue({}).filter(name,
      !(name.matches(r'^((requests|limits)\.)?(cpu|memory|ephemeral-storage|hugepages-.+)$|(^|/)requests\.storage$')
      || name.matches(r'^(pods|services|services[.](nodeports|loadbalancers)|replicationcontrollers|resourcequotas|secrets|configmaps|persistentvolumeclaims)$|/'))).size() == 0
    messageExpression: >-
      'spec.quota.hard.' + dyn(object).spec.?quota.?hard.orValue({}).filter(name,
      !(name.matches(r'^((requests|limits)\.)?(cpu|memory|ephemeral-storage|hugepages-.+)$|(^|/)requests\.storage$')
      || name.matches(r'^(pods|services|services[.](nodeports|loadbalancers)|replicationcontrollers|resourcequotas|secrets|configmaps|persistentvolumeclaims)$|/')))[0]
      + ' is not a resource that a ResourceQuota knows'
    reason: Invalid
  # A value is a quantity that is not negative.
  - expression: >-
      oldObject != null && oldObject.spec == object.spec
      || dyn(object).spec.?quota.?hard.orValue({}).filter(name,
      !(isQuantity(string(dyn(object).spec.?quota.?hard.orValue({})[name]))
      && !string(dyn(object).spec.?quota.?hard.orValue({})[name]).startsWith('-'))).size() == 0
    messageExpression: >-
      'spec.quota.hard.' + dyn(object).spec.?quota.?hard.orValue({}).filter(name,
      !(isQuantity(string(dyn(object).spec.?quota.?hard.orValue({})[name]))
      && !string(dyn(object).spec.?quota.?hard.orValue({})[name]).startsWith('-')))[0]
      + ' must be a quantity that is not negative, such as 4, 500m or 2Gi'
    reason: Invalid
  # A count of objects has no fraction.
  - expression: >-
      oldObject != null && oldObject.spec == object.spec
      || dyn(object).spec.?quota.?hard.orValue({}).filter(name,
      !(name.matches(r'^((requests|limits)\.)?(cpu|memory|ephemeral-storage|hugepages-.+)$|(^|/)requests\.storage$')
      || !isQuantity(string(dyn(object).spec.?quota.?hard.orValue({})[name]))
      || quantity(string(dyn(object).spec.?quota.?hard.orValue({})[name])).isInteger())).size() == 0
    messageExpression: >-
      'spec.quota.hard.' + dyn(object).spec.?quota.?hard.orValue({}).filter(name,
      !(name.matches(r'^((requests|limits)\.)?(cpu|memory|ephemeral-storage|hugepages-.+)$|(^|/)requests\.storage$')
      || !isQuantity(string(dyn(object).spec.?quota.?hard.orValue({})[name]))
      || quantity(string(dyn(object).spec.?quota.?hard.orValue({})[name])).isInteger()))[0]
      + ' must be a whole number'
    reason: Invalid
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-quotas
spec:
  policyName: berth-quotas
  validationActions: [Deny]
---
# Deleting an Account that still has spaces would leave them without an owner.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-accounts
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [config.kiosk.sh]
      apiVersions: [v1alpha1]
      resources: [accounts]
      operations: [DELETE]
  validations:
  - expression: >-
      oldObject.?status.?namespaces.orValue([]).map(space, space.name).size() == 0
    messageExpression: >-
      'the account still has spaces. Delete them first: '
      + oldObject.?status.?namespaces.orValue([]).map(space, space.name).join(', ')
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-accounts
spec:
  policyName: berth-accounts
  validationActions: [Deny]
---
# A Cluster must not be created in a space's namespace. Whoever may delete the space would delete the Cluster with it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-clusters
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [clusters.openmcp.cloud]
      apiVersions: [v1alpha1]
      resources: [clusters]
      operations: [CREATE]
  validations:
  - expression: >-
      !namespaceObject.metadata.?labels[?'kiosk.sh/account'].hasValue()
    messageExpression: >-
      'the namespace ' + request.namespace + ' is a space, and cannot hold a Cluster'
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-clusters
spec:
  policyName: berth-clusters
  validationActions: [Deny]
