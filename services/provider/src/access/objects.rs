//! Builds the objects in a target that make up one grant. It does no I/O.

use std::collections::BTreeMap;

use berth_kube::{ObjectExt, Path, Resource, Typed};
use berth_model::kinds::{Access, Oidc, Permission, RBAC, RoleKind, RoleRef, Rule, Subject};
use k8s_openapi::{
    api::{
        core::v1::{Namespace, ServiceAccount},
        rbac::v1 as rbac,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Deserialize;
use serde_json::Value;

pub(crate) use berth_model::kinds::ACCOUNTS_NAMESPACE;
/// Label: the identity (the real cluster's name) of the Cluster that an object was created for. Several Clusters may
/// share one API server.
pub(crate) const CLUSTER_LABEL: &str = berth_model::well_known::GRANTED_IN;
/// The uid of the Access that an object was created for.
pub(crate) const ACCESS_UID_LABEL: &str = "berth.dev/access-uid";
/// The name of the Access that an object was created for.
pub(super) const ACCESS_NAME_ANNOTATION: &str = "berth.dev/access";

/// The order in which a grant's objects are deleted. Bindings go first. Without them a token has no rights at once,
/// whereas the API server goes on accepting the token of a deleted service account for ten seconds.
pub(super) const REVOCATION_ORDER: [&[Resource]; 2] = [
    &[Resource::CLUSTER_ROLE_BINDINGS, Resource::ROLE_BINDINGS],
    &[Resource::CLUSTER_ROLES, Resource::ROLES, Resource::SERVICE_ACCOUNTS],
];

/// Names an object in a target.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ObjectRef {
    pub resource: Resource,
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub fn new(resource: Resource, namespace: &str, name: &str) -> Self {
        Self { resource, namespace: namespace.into(), name: name.into() }
    }

    pub fn path(&self) -> Path {
        self.resource.object(&self.namespace, &self.name)
    }

    pub fn is_binding(&self) -> bool {
        REVOCATION_ORDER[0].contains(&self.resource)
    }
}

/// The fields by which a role or a binding gives rights. A service account or a namespace has none of them.
#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RbacFields {
    pub role_ref: Option<rbac::RoleRef>,
    pub subjects: Option<Vec<rbac::Subject>>,
    pub rules: Option<Vec<rbac::PolicyRule>>,
}

impl RbacFields {
    pub fn of(object: &Value) -> Self {
        Self::deserialize(object).unwrap_or_default()
    }
}

/// An object that the target should have.
pub(super) struct Desired {
    pub body: Value,
    pub rbac: RbacFields,
    /// Whether its namespace is created if that is missing.
    pub creates_namespace: bool,
}

impl Desired {
    /// Whether an existing object of this name was created for the same Access.
    ///
    /// A tenant's namespace is also recognized by the Access's name, which is derived from the request's uid. After a
    /// restore the Access may have been created again with a new uid, and must still find the tenant's data.
    pub fn owns(&self, object: &Value) -> bool {
        object.label(ACCESS_UID_LABEL) == self.body.label(ACCESS_UID_LABEL)
            || self.body.kind() == "Namespace"
                && object.annotation(ACCESS_NAME_ANNOTATION) == self.body.annotation(ACCESS_NAME_ANNOTATION)
    }

    /// Whether an existing object gives exactly the rights that this one would.
    pub fn grants_same_rights_as(&self, object: &Value) -> bool {
        RbacFields::of(object) == self.rbac
    }
}

/// A grant's service account.
pub(super) fn service_account(access: &Access) -> ObjectRef {
    ObjectRef::new(Resource::SERVICE_ACCOUNTS, ACCOUNTS_NAMESPACE, &access.service_account())
}

/// Everything that the target must hold for an Access.
pub(super) fn render(access: &Access, identity: &str) -> BTreeMap<ObjectRef, Desired> {
    let mut objects = Builder { access, identity, desired: BTreeMap::new() };
    let (spec, id) = (&access.spec, service_account(access).name);
    if let Some(rights) = &spec.token {
        let account = ServiceAccount { metadata: objects.metadata(&id), ..ServiceAccount::default() };
        objects.add(ACCOUNTS_NAMESPACE, account, true);
        let subjects = [rbac::Subject {
            kind: "ServiceAccount".into(),
            namespace: Some(ACCOUNTS_NAMESPACE.into()),
            name: id.clone(),
            api_group: None,
        }];
        for (index, permission) in rights.permissions.iter().enumerate() {
            let role = objects.add_role(permission, format!("openmcp:permission:{id}:{index}"));
            objects.add_binding(&role.name, &role, &subjects, !permission.disable_automatic_namespace_creation);
        }
        for (index, role) in rights.role_refs.iter().enumerate() {
            // Do not create the namespace for a grant that is confined to a space or to a tenant's namespace. Those are
            // created separately, with their owner's labels.
            objects.add_binding(&format!("openmcp:roleref:{id}:{index}"), role, &subjects, spec.namespace().is_none());
        }
    } else if let Some(oidc) = &spec.oidc {
        for (index, permission) in oidc.roles.iter().enumerate() {
            objects.add_role(permission, format!("openmcp:{id}:{index}"));
        }
        for (index, binding) in oidc.role_bindings.iter().enumerate() {
            let subjects: Vec<_> = binding.subjects.iter().map(|subject| oidc_subject(oidc, subject)).collect();
            for (inner, role) in binding.role_refs.iter().enumerate() {
                objects.add_binding(&format!("openmcp:{id}:{index}:{inner}"), role, &subjects, true);
            }
        }
    } else if let Some(name) = &spec.home_namespace {
        let mut metadata = objects.metadata(name);
        // Other tenants' pods run on the same nodes, so privileged pods are refused.
        metadata.labels.get_or_insert_default().insert("pod-security.kubernetes.io/enforce".into(), "baseline".into());
        objects.add("", Namespace { metadata, ..Namespace::default() }, false);
    }
    objects.desired
}

fn oidc_subject(oidc: &Oidc, subject: &Subject) -> rbac::Subject {
    let is_person = ["User", "Group"].contains(&&*subject.kind);
    rbac::Subject {
        api_group: is_person.then(|| RBAC.into()),
        kind: subject.kind.clone(),
        name: oidc.bound_name(subject),
        namespace: subject.namespace.clone().filter(|_| !is_person),
    }
}

/// Empty lists are left out, as the API server stores them. Otherwise a role would never equal its stored form.
fn policy_rule(rule: &Rule) -> rbac::PolicyRule {
    let unless_empty = |list: &[String]| (!list.is_empty()).then(|| list.to_vec());
    rbac::PolicyRule {
        verbs: rule.verbs.clone(),
        api_groups: unless_empty(&rule.api_groups),
        resources: unless_empty(&rule.resources),
        resource_names: unless_empty(&rule.resource_names),
        non_resource_urls: unless_empty(&rule.non_resource_urls),
    }
}

struct Builder<'a> {
    access: &'a Access,
    identity: &'a str,
    desired: BTreeMap<ObjectRef, Desired>,
}

impl Builder<'_> {
    /// Metadata with the owner labels.
    fn metadata(&self, name: &str) -> ObjectMeta {
        let labels = [(CLUSTER_LABEL, self.identity), (ACCESS_UID_LABEL, &self.access.meta.uid)];
        ObjectMeta {
            name: Some(name.into()),
            labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
            annotations: Some([(ACCESS_NAME_ANNOTATION.into(), self.access.key.name().into())].into()),
            ..ObjectMeta::default()
        }
    }

    /// Adds an object. If one of the same name was added before, it is replaced, but keeps its `creates_namespace`.
    fn add<K: Typed>(&mut self, namespace: &str, object: K, creates_namespace: bool) {
        let body = serde_json::to_value(object).expect("an object's maps have strings as keys");
        let object_ref = ObjectRef::new(Resource::of::<K>(), namespace, body.name());
        let creates_namespace = self.desired.get(&object_ref).map_or(creates_namespace, |old| old.creates_namespace);
        self.desired.insert(object_ref, Desired { rbac: RbacFields::of(&body), body, creates_namespace });
    }

    /// Adds the role for a permission. Permissions with the same name and namespace add their rules to one role.
    fn add_role(&mut self, permission: &Permission, default_name: String) -> RoleRef {
        let name = permission.name.clone().filter(|name| !name.is_empty()).unwrap_or(default_name);
        let namespace = permission.namespace.as_deref().unwrap_or_default();
        let (resource, kind) = match namespace {
            "" => (Resource::CLUSTER_ROLES, RoleKind::ClusterRole),
            _ => (Resource::ROLES, RoleKind::Role),
        };
        let earlier =
            self.desired.get(&ObjectRef::new(resource, namespace, &name)).and_then(|role| role.rbac.rules.clone());
        let rules = Some(earlier.into_iter().flatten().chain(permission.rules.iter().map(policy_rule)).collect());
        let (metadata, creates_namespace) = (self.metadata(&name), !permission.disable_automatic_namespace_creation);
        match kind {
            RoleKind::ClusterRole => {
                self.add(namespace, rbac::ClusterRole { metadata, rules, aggregation_rule: None }, creates_namespace)
            }
            RoleKind::Role => self.add(namespace, rbac::Role { metadata, rules }, creates_namespace),
        }
        RoleRef { kind, name, namespace: permission.namespace.clone() }
    }

    fn add_binding(&mut self, name: &str, role: &RoleRef, subjects: &[rbac::Subject], creates_namespace: bool) {
        let kind = match role.kind {
            RoleKind::Role => "Role",
            RoleKind::ClusterRole => "ClusterRole",
        };
        let role_ref = rbac::RoleRef { api_group: RBAC.into(), kind: kind.into(), name: role.name.clone() };
        let (metadata, subjects) = (self.metadata(name), Some(subjects.to_vec()));
        match role.namespace.as_deref() {
            None | Some("") => {
                self.add("", rbac::ClusterRoleBinding { metadata, role_ref, subjects }, creates_namespace)
            }
            Some(namespace) => {
                self.add(namespace, rbac::RoleBinding { metadata, role_ref, subjects }, creates_namespace)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn permissions_of_one_name_share_a_role_that_equals_its_stored_form() {
        let rule = |resource: &str| json!({"verbs": ["get"], "apiGroups": [""], "resources": [resource]});
        let permissions = ["pods", "secrets"]
            .map(|resource| json!({"name": "reader", "namespace": "apps", "rules": [rule(resource)]}));
        let request = json!({"plane": "platform", "namespace": "a", "name": "b", "uid": "c"});
        let spec =
            json!({"cluster": "c", "clusterUid": "u", "request": request, "token": {"permissions": permissions}});
        let access =
            Access::from_platform(&json!({"metadata": {"namespace": "a", "name": "c.x", "uid": "own"}, "spec": spec}))
                .unwrap();
        let desired = render(&access, "identity");
        assert_eq!(desired.len(), 3);
        let role = &desired[&ObjectRef::new(Resource::ROLES, "apps", "reader")];
        assert!(role.grants_same_rights_as(&json!({"rules": [rule("pods"), rule("secrets")]})));
        assert!(!role.grants_same_rights_as(&json!({"rules": [rule("pods")]})));
        assert!(role.owns(&json!({"metadata": {"labels": {ACCESS_UID_LABEL: "own"}}})));
        assert!(!role.owns(&json!({"metadata": {"annotations": {ACCESS_NAME_ANNOTATION: "c.x"}}})));
        let subject =
            json!({"kind": "ServiceAccount", "namespace": ACCOUNTS_NAMESPACE, "name": service_account(&access).name});
        let stored = json!({"roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "reader"}, "subjects": [subject]});
        assert!(desired[&ObjectRef::new(Resource::ROLE_BINDINGS, "apps", "reader")].grants_same_rights_as(&stored));
    }
}
