//! The rights that a watcher needs in its plane, and no more.

use std::collections::BTreeMap;

use berth_model::{
    DnsLabel, Kind,
    kinds::{MemberBindingSpec, RBAC},
    well_known,
};
use k8s_openapi::{
    api::rbac::v1::{ClusterRole, PolicyRule},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::permit;

/// The ClusterRole with the watcher's own rights.
pub const WATCHER_ROLE: &str = "berth:watcher";
/// The ClusterRole that lets the platform plane's watcher archive the audit log. It is bound only in the system
/// namespace.
pub const ARCHIVE_ROLE: &str = "berth:audit-archive";

/// The ClusterRole that lets a watcher give each person read access to their own private credential. It is bound only
/// in the namespace of those credentials.
pub const CREDENTIALS_ROLE: &str = "berth:private-credentials";
/// Annotation on the ClusterRole of the bus users: their [`UserNamespaces`], as JSON.
const HOMES_ANNOTATION: &str = "berth.dev/namespaces";

/// Each bus user's own namespace, if they have one.
pub type UserNamespaces = BTreeMap<DnsLabel, Option<DnsLabel>>;

fn rule(group: &str, resource: &str, verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![resource.into()]),
        verbs: verbs.iter().map(|&verb| verb.into()).collect(),
        ..PolicyRule::default()
    }
}

/// The watcher's rules in a plane.
pub fn rules(plane: &DnsLabel) -> Vec<PolicyRule> {
    let mut rules = Vec::new();
    for &kind in Kind::stored_in(plane) {
        rules.push(rule(kind.group(), kind.plural(), &[&["get", "list", "watch"], permit::verbs(kind)].concat()));
        if ![Kind::ClusterProfile, Kind::Template, Kind::Namespace, Kind::RoleBinding].contains(&kind) {
            rules.push(rule(kind.group(), &format!("{}/status", kind.plural()), &["get", "patch"]));
        }
    }
    // Without `list` and `watch`, the watcher can read only a Secret whose name it knows.
    rules.push(rule("", "secrets", &["get", "create", "patch", "delete"]));
    if plane.is_platform() {
        // RBAC lets the watcher create the members' RoleBindings only if it may bind their roles.
        let mut members = rule(RBAC, "clusterroles", &["bind"]);
        members.resource_names = Some(MemberBindingSpec::ROLES.map(String::from).into());
        rules.push(members);
    }
    let mut users = rule(RBAC, "clusterroles", &["watch"]);
    users.resource_names = Some(vec![well_known::BUS_USERS_ROLE.into()]);
    rules.push(users);
    rules
}

/// The ClusterRole named [`ARCHIVE_ROLE`].
pub fn archive_role() -> ClusterRole {
    cluster_role(ARCHIVE_ROLE, vec![rule("", "configmaps", &["get", "create", "patch", "delete"])])
}

/// The ClusterRole named [`CREDENTIALS_ROLE`].
pub fn credentials_role() -> ClusterRole {
    cluster_role(
        CREDENTIALS_ROLE,
        ["roles", "rolebindings"].map(|resource| rule(RBAC, resource, &["get", "create", "patch"])).into(),
    )
}

/// A ClusterRole with these rules.
pub fn cluster_role(name: &str, rules: Vec<PolicyRule>) -> ClusterRole {
    let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
    ClusterRole { metadata, rules: Some(rules), aggregation_rule: None }
}

/// The ClusterRole that lists the bus users. It lets the watcher impersonate them, and tells it whose queues to serve.
pub fn bus_users(users: &UserNamespaces) -> ClusterRole {
    let names: Vec<String> = users.keys().map(|user| format!("{}{user}", well_known::BUS_USER_PREFIX)).collect();
    // A rule with an empty `resourceNames` would let the watcher impersonate every user.
    let impersonate =
        (!names.is_empty()).then(|| PolicyRule { resource_names: Some(names), ..rule("", "users", &["impersonate"]) });
    let mut role = cluster_role(well_known::BUS_USERS_ROLE, impersonate.into_iter().collect());
    role.metadata.annotations = Some([(HOMES_ANNOTATION.into(), berth_model::json::to_text(users))].into());
    role
}

/// The users in the ClusterRole that [`bus_users`] builds.
pub(crate) fn listed_users(role: &ClusterRole) -> UserNamespaces {
    let annotation = role.metadata.annotations.as_ref().and_then(|annotations| annotations.get(HOMES_ANNOTATION));
    let user_namespaces: UserNamespaces =
        annotation.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let names = role.rules.iter().flatten().flat_map(|rule| &rule.resource_names).flatten();
    let users = names.filter_map(|name| name.strip_prefix(well_known::BUS_USER_PREFIX)?.parse::<DnsLabel>().ok());
    users.map(|user| (user.clone(), user_namespaces.get(&user).cloned().flatten())).collect()
}
