//! The objects in a target that make up one grant. Pure.

use std::collections::BTreeMap;

use berth_kube::{Path, Resource};
use berth_model::{
    kinds::{Access, RoleKind},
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
    let Some(rights) = &access.spec.token else {
        if let Some(home) = &access.spec.home_namespace {
            let namespace = objects.add(Resource::NAMESPACES, "Namespace", "", home, false);
            // Other tenants share the nodes.
            namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = json!("baseline");
        }
        return objects.wanted;
    };
    let id = account(access).name;
    objects.add(Resource::ACCOUNTS, "ServiceAccount", ACCOUNTS_NAMESPACE, &id, true);
    for (index, permission) in rights.permissions.iter().enumerate() {
        let name = permission
            .name
            .clone()
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| format!("openmcp:permission:{id}:{index}"));
        let (namespace, makes) =
            (permission.namespace.as_deref().unwrap_or_default(), !permission.disable_automatic_namespace_creation);
        let (resource, kind) =
            if namespace.is_empty() { (Resource::CLUSTER_ROLES, "ClusterRole") } else { (Resource::ROLES, "Role") };
        let role = objects.add(resource, kind, namespace, &name, makes);
        // Permissions that share a name share a role.
        let earlier = role["rules"].as_array().cloned().unwrap_or_default();
        role["rules"] = earlier.into_iter().chain(permission.rules.iter().map(|rule| json!(rule))).collect();
        objects.bind(namespace, &name, kind, &name, makes);
    }
    for (index, role) in rights.role_refs.iter().enumerate() {
        let kind = if role.kind == RoleKind::Role { "Role" } else { "ClusterRole" };
        let makes = access.spec.home_namespace.is_none();
        objects.bind(
            role.namespace.as_deref().unwrap_or_default(),
            &format!("openmcp:roleref:{id}:{index}"),
            kind,
            &role.name,
            makes,
        );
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
        let body = json!({"apiVersion": resource.api_version, "kind": kind, "metadata": {"name": name, "labels": labels, "annotations": {ACCESS_NAME: self.access.key.name()}}});
        &mut self
            .wanted
            .entry(Place { resource, namespace: namespace.into(), name: name.into() })
            .or_insert(Wanted { body, makes_namespace })
            .body
    }

    fn bind(&mut self, namespace: &str, name: &str, role_kind: &str, role: &str, makes_namespace: bool) {
        let (resource, kind) = if namespace.is_empty() {
            (Resource::CLUSTER_ROLE_BINDINGS, "ClusterRoleBinding")
        } else {
            (Resource::ROLE_BINDINGS, "RoleBinding")
        };
        let subject =
            json!({"kind": "ServiceAccount", "namespace": ACCOUNTS_NAMESPACE, "name": account(self.access).name});
        let binding = self.add(resource, kind, namespace, name, makes_namespace);
        binding["roleRef"] = json!({"apiGroup": RBAC, "kind": role_kind, "name": role});
        binding["subjects"] = json!([subject]);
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
