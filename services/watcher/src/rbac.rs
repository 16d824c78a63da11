//! The rights that a watcher needs in its plane, and no more.

use std::collections::BTreeSet;

use berth_model::{
    Kind, Label,
    kinds::{MemberBindingSpec, RBAC},
    marks,
};
use serde_json::{Value, json};

const API_VERSION: &str = "rbac.authorization.k8s.io/v1";
/// The ClusterRole with the watcher's own rights.
pub const WATCHER_ROLE: &str = "berth:watcher";

/// The watcher's rules in a plane.
pub fn rules(plane: &Label) -> Vec<Value> {
    let rule = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let mut rules = Vec::new();
    for &kind in Kind::stored_in(plane) {
        let writes: &[&str] = match kind {
            Kind::Cluster
            | Kind::ClusterProfile
            | Kind::Access
            | Kind::Delivery
            | Kind::TemplateInstance
            | Kind::Namespace
            | Kind::RoleBinding => &["create", "patch", "delete"],
            Kind::ClusterRequest | Kind::AccessRequest => &["patch", "delete"],
            Kind::ProviderConfig | Kind::AccountQuota | Kind::Bundle => &["patch"],
            Kind::AccessApproval => &["delete"],
            _ => &[],
        };
        rules.push(rule(kind.group(), kind.plural(), &[&["get", "list", "watch"], writes].concat()));
        if ![Kind::ClusterProfile, Kind::Template, Kind::Namespace, Kind::RoleBinding].contains(&kind) {
            rules.push(rule(kind.group(), &format!("{}/status", kind.plural()), &["get", "patch"]));
        }
    }
    rules.push(rule("", "secrets", &["get", "create", "patch", "delete"]));
    if plane.is_platform() {
        let mut members = rule(RBAC, "clusterroles", &["bind"]);
        members["resourceNames"] = json!(MemberBindingSpec::ROLES);
        rules.push(members);
    }
    let mut users = rule(RBAC, "clusterroles", &["watch"]);
    users["resourceNames"] = json!([marks::BUS_USERS_ROLE]);
    rules.push(users);
    rules
}

/// A ClusterRole.
pub fn cluster_role(name: &str, rules: Vec<Value>) -> Value {
    json!({"apiVersion": API_VERSION, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

/// The ClusterRole that lists the bus users. It both lets the watcher act as them and tells it whose queues to serve.
pub fn bus_users<'a>(users: impl IntoIterator<Item = &'a Label>) -> Value {
    let names: Vec<String> = users.into_iter().map(|user| format!("{}{user}", marks::BUS_USER_PREFIX)).collect();
    // A rule with no names would cover every user.
    let rule = (!names.is_empty())
        .then(|| json!({"apiGroups": [""], "resources": ["users"], "verbs": ["impersonate"], "resourceNames": names}));
    cluster_role(marks::BUS_USERS_ROLE, rule.into_iter().collect())
}

/// Reads what [`bus_users`] writes.
pub(crate) fn listed_users(role: &Value) -> BTreeSet<Label> {
    let names =
        role["rules"].as_array().into_iter().flatten().filter_map(|rule| rule["resourceNames"].as_array()).flatten();
    names.filter_map(|name| name.as_str()?.strip_prefix(marks::BUS_USER_PREFIX)?.parse().ok()).collect()
}
