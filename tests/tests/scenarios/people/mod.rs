//! Who people and pipelines are, what they own, and what the audit log says of them.

mod accounts;
mod events;
mod history;
mod kubeconfigs;
mod login;

use berth_tests::*;

/// Binds a ClusterRole to a user or a group, in a namespace or, for `""`, everywhere.
fn binding(role: &str, namespace: &str, (kind, name): (&str, &str)) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": if namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" },
        "metadata": {"name": berth_model::names::hash(&[role, name]), "namespace": namespace},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": kind, "name": name}],
    })
}
