//! The objects in a target that make up one grant. Pure.

use std::collections::BTreeMap;

use berth_kube::{Path, Resource};
use berth_model::{
    kinds::{Access, Permission, RoleKind, RoleRef, Subject},
    names,
};
use serde_json::{Value, json};

/// The namespace of the grants' service accounts, as in OpenControlPlane.
pub(crate) const ACCOUNTS_NAMESPACE: &str = "accessrequests";
/// Label: the identity of the Cluster that an object was made for. Several may share one API server.
pub(crate) const CLUSTER_MARK: &str = "berth.dev/cluster";
/// Label: the uid of the Access that an object was made for.
pub(crate) const ACCESS_MARK: &str = "berth.dev/access-uid";
/// Annotation: that Access's name.
pub(crate) const ACCESS_NAME: &str = "berth.dev/access";
const RBAC: &str = "rbac.authorization.k8s.io";

/// Bindings come first: without them a token is useless at once, while a deleted account's works for ten seconds.
pub(crate) const REVOCATION_ORDER: [&[Resource]; 2] = [
    &[Resource::CLUSTER_ROLE_BINDINGS, Resource::ROLE_BINDINGS],
    &[Resource::CLUSTER_ROLES, Resource::ROLES, Resource::ACCOUNTS],
];

/// Where an object is in a target.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub resource: Resource,
    pub namespace: String,
    pub name: String,
}

impl Place {
    pub fn path(&self) -> Path {
        self.resource.object(&self.namespace, &self.name)
    }

    pub fn is_binding(&self) -> bool {
        REVOCATION_ORDER[0].contains(&self.resource)
    }
}

pub(crate) struct Wanted {
    pub body: Value,
    /// Whether a missing namespace is made.
    pub makes_namespace: bool,
}

impl Wanted {
    /// Whether the object in this one's place was made for the same Access. A tenant's namespace goes by the Access's
    /// name, which covers the request's uid: a restored plane may have forgotten the Access and made it again.
    pub fn owns(&self, object: &Value) -> bool {
        let shares = |field: &str, mark: &str| object["metadata"][field][mark] == self.body["metadata"][field][mark];
        shares("labels", ACCESS_MARK) || (self.body["kind"] == "Namespace" && shares("annotations", ACCESS_NAME))
    }

    /// Whether an object in the target gives exactly the rights that this one would.
    pub fn is_met_by(&self, object: &Value) -> bool {
        ["roleRef", "subjects", "rules"].iter().all(|field| object[field] == self.body[field])
    }
}

/// It covers the Access's own uid, so a later grant never gives an earlier token its rights back.
pub(crate) fn account(access: &Access) -> Place {
    let request = &access.spec.request;
    Place {
        resource: Resource::ACCOUNTS,
        namespace: ACCOUNTS_NAMESPACE.into(),
        name: names::long_hash(&[&request.plane, &request.uid, &access.meta.uid]),
    }
}

/// Everything that the target must hold for an Access.
pub(crate) fn render(access: &Access, identity: &str) -> BTreeMap<Place, Wanted> {
    let mut objects = Objects { access, identity, wanted: BTreeMap::new() };
    let (spec, id) = (&access.spec, account(access).name);
    if let Some(rights) = &spec.token {
        objects.add(Resource::ACCOUNTS, "ServiceAccount", ACCOUNTS_NAMESPACE, &id, true);
        let subjects = json!([{"kind": "ServiceAccount", "namespace": ACCOUNTS_NAMESPACE, "name": id}]);
        for (index, permission) in rights.permissions.iter().enumerate() {
            let role = objects.role(permission, format!("openmcp:permission:{id}:{index}"));
            objects.bind(&role.name, &role, &subjects, !permission.disable_automatic_namespace_creation);
        }
        for (index, role) in rights.role_refs.iter().enumerate() {
            objects.bind(&format!("openmcp:roleref:{id}:{index}"), role, &subjects, spec.namespace().is_none());
        }
    } else if let Some(oidc) = &spec.oidc {
        for (index, permission) in oidc.roles.iter().enumerate() {
            objects.role(permission, format!("openmcp:{id}:{index}"));
        }
        for (index, binding) in oidc.role_bindings.iter().enumerate() {
            let subject = |subject: &Subject| match &*subject.kind {
                "User" | "Group" => json!({"apiGroup": RBAC, "kind": subject.kind, "name": oidc.bound_name(subject)}),
                _ => json!({"kind": subject.kind, "namespace": subject.namespace, "name": subject.name}),
            };
            let subjects = binding.subjects.iter().map(subject).collect();
            for (inner, role) in binding.role_refs.iter().enumerate() {
                objects.bind(&format!("openmcp:{id}:{index}:{inner}"), role, &subjects, true);
            }
        }
    } else if let Some(home) = &spec.home_namespace {
        let namespace = objects.add(Resource::NAMESPACES, "Namespace", "", home, false);
        // Other tenants share the nodes.
        namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = json!("baseline");
    }
    objects.wanted
}

struct Objects<'a> {
    access: &'a Access,
    identity: &'a str,
    wanted: BTreeMap<Place, Wanted>,
}

impl Objects<'_> {
    fn add(
        &mut self,
        resource: Resource,
        kind: &str,
        namespace: &str,
        name: &str,
        makes_namespace: bool,
    ) -> &mut Value {
        let labels = json!({CLUSTER_MARK: self.identity, ACCESS_MARK: self.access.meta.uid});
        let metadata = json!({"name": name, "labels": labels, "annotations": {ACCESS_NAME: self.access.key.name()}});
        let body = json!({"apiVersion": resource.api_version, "kind": kind, "metadata": metadata});
        &mut self
            .wanted
            .entry(Place { resource, namespace: namespace.into(), name: name.into() })
            .or_insert(Wanted { body, makes_namespace })
            .body
    }

    fn role(&mut self, permission: &Permission, default_name: String) -> RoleRef {
        let name = permission.name.clone().filter(|name| !name.is_empty()).unwrap_or(default_name);
        let namespace = permission.namespace.as_deref().unwrap_or_default();
        let (resource, kind) = if namespace.is_empty() {
            (Resource::CLUSTER_ROLES, RoleKind::ClusterRole)
        } else {
            (Resource::ROLES, RoleKind::Role)
        };
        let role = self.add(
            resource,
            &format!("{kind:?}"),
            namespace,
            &name,
            !permission.disable_automatic_namespace_creation,
        );
        // Permissions that share a name share a role.
        let earlier = role["rules"].as_array().cloned().unwrap_or_default();
        role["rules"] = earlier.into_iter().chain(permission.rules.iter().map(|rule| json!(rule))).collect();
        RoleRef { kind, name, namespace: permission.namespace.clone() }
    }

    fn bind(&mut self, name: &str, role: &RoleRef, subjects: &Value, makes_namespace: bool) {
        let namespace = role.namespace.as_deref().unwrap_or_default();
        let (resource, kind) = if namespace.is_empty() {
            (Resource::CLUSTER_ROLE_BINDINGS, "ClusterRoleBinding")
        } else {
            (Resource::ROLE_BINDINGS, "RoleBinding")
        };
        let binding = self.add(resource, kind, namespace, name, makes_namespace);
        binding["roleRef"] = json!({"apiGroup": RBAC, "kind": role.kind, "name": role.name});
        binding["subjects"] = subjects.clone();
    }
}

/// One thing that these rules allow when bound in a namespace (or, for `""`, everywhere), as an access review's spec.
pub(crate) fn sample(rules: &Value, namespace: &str) -> Option<Value> {
    rules.as_array()?.iter().find_map(|rule| {
        let first = |field: &str| rule[field][0].as_str();
        match (first("verbs")?, first("resources"), first("nonResourceURLs")) {
            (verb, Some(resource), _) => {
                let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
                let (group, name) = (first("apiGroups")?, first("resourceNames"));
                Some(json!({"resourceAttributes": {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name, "namespace": namespace}}))
            }
            (verb, None, Some(path)) if namespace.is_empty() => Some(json!({"nonResourceAttributes": {"verb": verb, "path": path}})),
            _ => None,
        }
    })
}
