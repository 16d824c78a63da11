//! The roles and bindings that depend on the kinds or on the installation. `berth generate` writes them to
//! `deploy/policies/generated`, where they are easier to read.

use berth_bus::accounts::ADMIN;
use berth_kube::{Api, Resource};
use berth_model::{DnsLabel, kinds::RBAC, well_known};
use berth_watcher::rbac::{self as watcher, ARCHIVE_ROLE, CREDENTIALS_ROLE, WATCHER_ROLE};
use k8s_openapi::{
    api::rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding, RoleRef, Subject},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions},
};

use super::{policies::Policy, views};
use crate::state::{Hosting, Settings};

/// The watcher's service account in an external plane.
pub const WATCHER_ACCOUNT: &str = "watcher";
/// The role of someone who asks for clusters and access. `deploy/policies/every-plane/roles.yaml` defines it.
const REQUESTER_ROLE: &str = "berth:requester";
/// The watcher is bound to these roles, by bindings of the same names.
const WATCHER_ROLES: [&str; 2] = [WATCHER_ROLE, well_known::BUS_USERS_ROLE];
/// The binding that gives the bus user `admin` its rights.
const ADMIN_BINDING: &str = "berth:bus:admin";
/// In an external plane, the only namespace in which the bus user `admin` has rights.
const ADMIN_NAMESPACE: &str = "default";

/// The roles and bindings that a plane needs besides the embedded ones, with each role before its bindings.
pub fn for_plane(plane: &DnsLabel, settings: &Settings) -> Vec<Policy> {
    let hosting = settings.planes.get(plane).copied().unwrap_or(Hosting::External);
    let mut roles = vec![watcher_role(plane), watcher::credentials_role(), bus_users(settings, plane)];
    roles.extend(plane.is_platform().then(views_role));
    roles.extend(plane.is_platform().then(watcher::archive_role));
    roles.into_iter().map(Policy::ClusterRole).chain(bindings(plane, hosting)).collect()
}

/// The ClusterRole that tells a plane's watcher whose queues to serve, and lets it impersonate those users.
pub fn bus_users(settings: &Settings, plane: &DnsLabel) -> ClusterRole {
    let namespace_of = |user: &DnsLabel| settings.users[user].scope.clone().map(|(_, namespace)| namespace);
    watcher::bus_users(&settings.users_of(plane).map(|user| (user.clone(), namespace_of(user))).collect())
}

/// What the watcher may do in a plane.
pub fn watcher_role(plane: &DnsLabel) -> ClusterRole {
    watcher::cluster_role(WATCHER_ROLE, watcher::rules(plane))
}

/// What the views service may do in the platform plane.
pub fn views_role() -> ClusterRole {
    watcher::cluster_role(views::ROLE, berth_views::registration::rules())
}

/// The bindings of Berth's services, and of the bus user `admin`.
pub fn bindings(plane: &DnsLabel, hosting: Hosting) -> Vec<Policy> {
    // Berth can sign client certificates only for a plane that it runs. In an external plane, its services authenticate
    // as service accounts.
    let (watcher, views) = match hosting {
        Hosting::Own => (user(WATCHER_ROLE), user(views::ROLE)),
        Hosting::External => (service_account(WATCHER_ACCOUNT), service_account(views::NAME)),
    };
    let mut bindings = Vec::from(WATCHER_ROLES.map(|role| cluster_binding(role, role, watcher.clone())));
    bindings.push(Policy::RoleBinding(binding(
        CREDENTIALS_ROLE,
        CREDENTIALS_ROLE,
        well_known::CREDENTIALS_NAMESPACE,
        vec![watcher.clone()],
    )));
    bindings.extend(plane.is_platform().then(|| cluster_binding(views::ROLE, views::ROLE, views)));
    bindings.extend(plane.is_platform().then(|| {
        Policy::RoleBinding(binding(ARCHIVE_ROLE, ARCHIVE_ROLE, well_known::SYSTEM_NAMESPACE, vec![watcher]))
    }));
    // An external plane belongs to someone else, so Berth's admin must not become its cluster-admin.
    bindings.push(match hosting {
        Hosting::Own => cluster_binding(ADMIN_BINDING, "cluster-admin", bus_user(ADMIN)),
        Hosting::External => {
            Policy::RoleBinding(requester_binding(ADMIN_BINDING, ADMIN_NAMESPACE, vec![bus_user(ADMIN)]))
        }
    });
    bindings
}

/// Deletes the bindings of the watcher and of the bus user `admin` from an external tenant plane.
pub async fn delete_bindings(api: &Api) -> anyhow::Result<()> {
    let watcher = WATCHER_ROLES.map(|name| Resource::CLUSTER_ROLE_BINDINGS.object("", name));
    let in_namespaces = [(ADMIN_NAMESPACE, ADMIN_BINDING), (well_known::CREDENTIALS_NAMESPACE, CREDENTIALS_ROLE)];
    for path in watcher
        .into_iter()
        .chain(in_namespaces.map(|(namespace, name)| Resource::ROLE_BINDINGS.object(namespace, name)))
    {
        api.delete_if(&path, Preconditions::default()).await?;
    }
    Ok(())
}

/// The name of a team's service account, and of its binding.
pub fn team_account(team: &DnsLabel) -> String {
    format!("{}{team}", well_known::TEAM_ACCOUNT_PREFIX)
}

/// Lets a team ask for clusters in its namespace, both with its kubeconfig and through the bus.
pub fn team_binding(team: &DnsLabel, namespace: &DnsLabel) -> RoleBinding {
    let account = team_account(team);
    requester_binding(&account, namespace, vec![service_account(&account), bus_user(team)])
}

fn requester_binding(name: &str, namespace: &str, subjects: Vec<Subject>) -> RoleBinding {
    binding(name, REQUESTER_ROLE, namespace, subjects)
}

fn binding(name: &str, role: &str, namespace: &str, subjects: Vec<Subject>) -> RoleBinding {
    let metadata = ObjectMeta { name: Some(name.into()), namespace: Some(namespace.into()), ..ObjectMeta::default() };
    RoleBinding { metadata, role_ref: role_ref(role), subjects: Some(subjects) }
}

fn cluster_binding(name: &str, role: &str, subject: Subject) -> Policy {
    let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
    Policy::ClusterRoleBinding(ClusterRoleBinding { metadata, role_ref: role_ref(role), subjects: Some(vec![subject]) })
}

fn role_ref(cluster_role: &str) -> RoleRef {
    RoleRef { api_group: RBAC.into(), kind: "ClusterRole".into(), name: cluster_role.into() }
}

fn user(name: &str) -> Subject {
    Subject { api_group: Some(RBAC.into()), kind: "User".into(), name: name.into(), namespace: None }
}

/// The user whom the watcher impersonates when it applies a bus user's events.
fn bus_user(name: &str) -> Subject {
    user(&format!("{}{name}", well_known::BUS_USER_PREFIX))
}

fn service_account(name: &str) -> Subject {
    let namespace = Some(well_known::SYSTEM_NAMESPACE.into());
    Subject { api_group: None, kind: "ServiceAccount".into(), name: name.into(), namespace }
}

#[cfg(test)]
mod tests {
    use super::{super::policies::embedded, *};

    /// The roles that a plane's bindings name, and that Berth has not defined by the time that it applies the binding.
    fn foreign_roles(plane: &DnsLabel, hosting: Hosting) -> Vec<String> {
        let mut settings = Settings::default();
        settings.planes.insert(plane.clone(), hosting);
        let (mut defined, mut foreign) = (Vec::new(), Vec::new());
        for policy in embedded(plane).unwrap().into_iter().chain(for_plane(plane, &settings)) {
            match policy {
                Policy::ClusterRole(role) => defined.extend(role.metadata.name),
                Policy::ClusterRoleBinding(ClusterRoleBinding { role_ref, .. })
                | Policy::RoleBinding(RoleBinding { role_ref, .. }) => {
                    foreign.extend(Some(role_ref.name).filter(|role| !defined.contains(role)));
                }
                Policy::Admission(_) | Policy::AdmissionBinding(_) => {}
            }
        }
        foreign
    }

    #[test]
    fn cluster_admin_is_bound_only_in_a_plane_that_berth_runs() {
        for plane in [DnsLabel::platform(), DnsLabel::fixed("team-a")] {
            assert_eq!(foreign_roles(&plane, Hosting::Own), ["cluster-admin"]);
            assert_eq!(foreign_roles(&plane, Hosting::External), Vec::<String>::new());
        }
    }
}
