//! What the default policy gives a tenant of a Shared cluster.

use berth_model::{
    Explanation,
    kinds::{Rights, RoleKind, RoleRef},
};

/// `admin`, and the built-in roles that it includes.
const ALLOWED_ROLES: [&str; 3] = ["admin", "edit", "view"];

/// The most rights that a tenant of a Shared cluster may have: `admin` in its own namespace.
pub(crate) fn admin_rights(own_namespace: &str) -> Rights {
    Rights {
        permissions: vec![],
        role_refs: vec![RoleRef {
            kind: RoleKind::ClusterRole,
            name: "admin".into(),
            namespace: Some(own_namespace.into()),
        }],
    }
}

/// Restricts the rights that a tenant of a Shared cluster asks for to its own namespace. Fails if it asks for custom
/// permissions, for a role outside [`ALLOWED_ROLES`], or for another namespace.
pub(crate) fn confine(asked: &Rights, own_namespace: &str) -> Result<Rights, Explanation> {
    let remedy = "Ask for roleRefs: [{kind: ClusterRole, name: admin}], or use a purpose with Exclusive clusters";
    if !asked.permissions.is_empty() {
        return Err(Explanation::new(
            "on a Shared cluster a request may have admin in its own namespace, and no permissions of its own making",
            remedy,
        ));
    }
    let confine_role = |role: &RoleRef| match role.namespace.as_deref().filter(|namespace| !namespace.is_empty()) {
        _ if role.kind != RoleKind::ClusterRole || !ALLOWED_ROLES.contains(&&*role.name) => Err(Explanation::new(
            format!(
                "on a Shared cluster a request may have admin in its own namespace, not the {:?} {}",
                role.kind, role.name
            ),
            remedy,
        )),
        Some(other) if other != own_namespace => Err(Explanation::new(
            format!(
                "on a Shared cluster this request has rights in the namespace {own_namespace} only, not in {other}"
            ),
            remedy,
        )),
        _ => Ok(RoleRef { namespace: Some(own_namespace.into()), ..role.clone() }),
    };
    Ok(Rights { permissions: vec![], role_refs: asked.role_refs.iter().map(confine_role).collect::<Result<_, _>>()? })
}
