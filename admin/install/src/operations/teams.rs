//! Adds and removes teams. A team has a namespace in one plane, a service account there, and a bus user.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use berth_bus::accounts::ADMIN;
use berth_host::{files, random_secret};
use berth_kube::{Api, Login, Resource};
use berth_model::{DnsLabel, audit::Entry, well_known};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;

use crate::{
    plane::{self, rbac, service_accounts, setup},
    processes,
    state::{Hosting, Settings, StateFolder, User},
};

/// A team's credentials. Either file is enough to request clusters.
pub struct TeamFiles {
    /// The kubeconfig with which the team talks to the plane directly.
    pub kubeconfig: PathBuf,
    /// The bus context with which the team publishes events and sends queries.
    pub bus_context: PathBuf,
}

/// Lets a team request clusters in one namespace of one plane. An external plane needs an admin's kubeconfig.
pub async fn add_team(
    state: &StateFolder,
    name: &DnsLabel,
    plane: &DnsLabel,
    namespace: &DnsLabel,
    kubeconfig: Option<&Path>,
) -> anyhow::Result<TeamFiles> {
    let (_lock, mut settings) = state.open()?;
    let hosting = add_to_settings(&mut settings, name, plane, namespace)?;
    let api = state.admin(plane, kubeconfig).await?;
    setup::claim(&api, plane).await?;
    plane::ensure_not_a_space(&api, namespace).await?;
    processes::reconfigure_bus(state, &mut settings).await?;
    plane::ensure_namespace(&api, namespace).await?;
    api.apply_as(&rbac::team_binding(name, namespace)).await?;
    api.apply_as(&rbac::bus_users(&settings, plane)).await?;

    let login = service_accounts::login(&api, &rbac::team_account(name)).await?;
    let mut login = Login { namespace: Some(namespace.to_string()), ..login };
    if hosting == Hosting::Own {
        // The admin's connection may use loopback, and the team may be on another host.
        login.server = state.control_plane(plane).public_url()?;
    }
    let folder = state.user_folder(name);
    files::write(&folder.join("kubeconfig"), login.to_yaml(&format!("berth-{plane}"), name))?;
    if processes::is_up(state, &settings) && settings.external_bus.is_none() {
        await_queue(state, plane, name).await?;
    }
    audit_user(state, "added", name, format!("as a team in the namespace {namespace} of plane {plane}")).await;
    let folder = state.path_on_host(&folder);
    Ok(TeamFiles { kubeconfig: folder.join("kubeconfig"), bus_context: folder.join("bus.json") })
}

/// Validates a team, and adds it to the settings with a new bus password unless it is there already. Returns whether
/// Berth or someone else runs its plane.
fn add_to_settings(
    settings: &mut Settings,
    name: &DnsLabel,
    plane: &DnsLabel,
    namespace: &DnsLabel,
) -> anyhow::Result<Hosting> {
    ensure!(&**name != ADMIN, "{ADMIN} is the installation's own user. Choose another name");
    let holds_credentials = [well_known::SYSTEM_NAMESPACE, well_known::CREDENTIALS_NAMESPACE, "clusters"]
        .contains(&&**namespace)
        || namespace.starts_with("kube-");
    ensure!(
        !holds_credentials,
        "a team can read its namespace's Secrets, and {namespace} holds admin credentials. Choose another namespace"
    );
    let hosting = *settings.planes.get(plane).with_context(|| format!("there is no plane named {plane}"))?;
    let wanted = (plane.clone(), namespace.clone());
    let new_user = || User { password: random_secret(), scope: Some(wanted.clone()) };
    let user = settings.users.entry(name.clone()).or_insert_with(new_user);
    if let Some((plane, namespace)) = user.scope.as_ref().filter(|old| **old != wanted) {
        bail!("{name} exists, in the namespace {namespace} of plane {plane}. Remove it first");
    }
    Ok(hosting)
}

/// Records in the audit log that a team or a person was added or removed. If that fails, for example because Berth is
/// down, it only prints a warning.
pub async fn audit_user(state: &StateFolder, action: &str, user: &str, cause: String) {
    let entry = Entry {
        time: chrono::Utc::now(),
        actor: well_known::ADMIN_USER.into(),
        action: action.into(),
        plane: DnsLabel::platform().to_string(),
        kind: "User".into(),
        name: user.into(),
        cause,
        ..Entry::default()
    };
    if let Err(error) =
        async { processes::as_watcher(state, &DnsLabel::platform()).await?.audit_as_admin(&entry).await }.await
    {
        berth_terminal::waiting(format!("this is not in the audit log: {error:#}"));
    }
}

/// Waits until the watcher has created a user's queue. An event sent before that with a plain `nats pub`, which does
/// not wait for an acknowledgement, would be lost.
async fn await_queue(state: &StateFolder, plane: &DnsLabel, user: &DnsLabel) -> anyhow::Result<()> {
    let bus = processes::as_watcher(state, plane).await?;
    for _ in 0..300 {
        if bus.has_queue(plane, user).await {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    bail!("{user} is added, but the watcher of plane {plane} has made no queue for it. See `berth status`")
}

/// Revokes a team's kubeconfig and bus context. Returns its namespace, which stays, as do its requests and clusters.
///
/// `admin` is a connection to the team's plane, for a plane whose admin's kubeconfig is not in the state folder.
pub async fn remove_team(state: &StateFolder, name: &DnsLabel, admin: Option<Api>) -> anyhow::Result<DnsLabel> {
    let (_lock, mut settings) = state.open()?;
    let user = settings.users.remove(name).with_context(|| format!("there is no user named {name}"))?;
    let (plane, namespace) = user.scope.context("the installation's own user cannot be removed")?;
    if settings.planes.contains_key(&plane) {
        let api = match admin {
            Some(api) => api,
            None => state.admin(&plane, None).await?,
        };
        let account = rbac::team_account(name);
        // Delete the binding first. That takes effect at once, whereas a deleted service account's token keeps working
        // for up to ten seconds.
        api.delete_if(&Resource::ROLE_BINDINGS.object(&namespace, &account), Preconditions::default()).await?;
        service_accounts::remove(&api, &account).await?;
        api.apply_as(&rbac::bus_users(&settings, &plane)).await?;
        if let Err(error) = async { processes::as_watcher(state, &plane).await?.drop_queue(&plane, name).await }.await {
            berth_terminal::waiting(format!("its queue of events stays: {error:#}"));
        }
    }
    audit_user(state, "removed", name, format!("it was a team in the namespace {namespace} of plane {plane}")).await;
    processes::reconfigure_bus(state, &mut settings).await?;
    files::remove(&state.user_folder(name))?;
    Ok(namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(settings: &mut Settings, name: &str, namespace: &str) -> anyhow::Result<Hosting> {
        add_to_settings(settings, &name.parse()?, &DnsLabel::platform(), &namespace.parse()?)
    }

    #[test]
    fn no_team_gets_a_namespace_with_admin_credentials() {
        for namespace in ["berth-system", "clusters", "kube-system"] {
            let error = add(&mut Settings::default(), "payments", namespace).unwrap_err();
            assert!(error.to_string().contains("holds admin credentials"), "{error}");
        }
    }

    #[test]
    fn adding_a_team_again_keeps_its_password_and_cannot_move_it() {
        let mut settings = Settings::default();
        add(&mut settings, "payments", "payments").unwrap();
        let first = settings.clone();
        add(&mut settings, "payments", "payments").unwrap();
        assert!(add(&mut settings, "payments", "shop").is_err());
        assert!(settings == first);
    }
}
