//! `berth user add` and `berth user remove`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use berth_bus::accounts::ADMIN;
use berth_host::{files, random_secret};
use berth_kube::{Api, Discovery, Login, Resource};
use berth_model::{DnsLabel, well_known};
use berth_watcher::rbac;
use serde_json::json;

use crate::ui;
use berth_install::{Home, Hosting, Settings, User, plane, processes};

/// Add or remove a team
#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// Give a team a namespace, a kubeconfig and a bus context. Either file is enough to request clusters
    #[command(after_help = "Example:
  berth user add payments --namespace payments
  berth request mine --purpose shared --bus .berth/users/payments/bus.json")]
    Add {
        /// The team's name
        name: DnsLabel,
        /// The namespace for its requests [default: its name]
        #[arg(short, long)]
        namespace: Option<DnsLabel>,
        /// The plane for its requests
        #[arg(long, default_value = "platform")]
        plane: DnsLabel,
        /// An admin's kubeconfig, for a plane that Berth does not run
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
    },
    /// Revoke a team's kubeconfig and bus context. Its namespace, requests and clusters stay
    #[command(after_help = "Example:\n  berth user remove payments")]
    Remove {
        /// The team's name
        name: DnsLabel,
        /// An admin's kubeconfig, for a plane that Berth does not run
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
    },
}

impl UserCommand {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let (_lock, settings) = home.open()?;
        match self {
            Self::Add { name, namespace, plane, kubeconfig } => {
                add(home, settings, &name, (plane, namespace.unwrap_or(name.clone())), kubeconfig.as_deref()).await
            }
            Self::Remove { name, kubeconfig } => remove(home, settings, &name, kubeconfig.as_deref()).await,
        }
    }
}

async fn list_users(api: &Api, settings: &Settings, plane: &DnsLabel) -> anyhow::Result<()> {
    Ok(Discovery::default()
        .apply(api, serde_json::to_value(rbac::bus_users(settings.users_of(plane)))?)
        .await
        .map(drop)?)
}

async fn add(
    home: &Home,
    mut settings: Settings,
    name: &DnsLabel,
    seat: (DnsLabel, DnsLabel),
    kubeconfig: Option<&Path>,
) -> anyhow::Result<()> {
    let (plane, namespace) = &seat;
    ensure!(&**name != ADMIN, "{ADMIN} is the installation's own user. Choose another name");
    let holds_credentials =
        [well_known::SYSTEM_NAMESPACE, "clusters"].contains(&&**namespace) || namespace.starts_with("kube-");
    ensure!(
        !holds_credentials,
        "a team can read its namespace's Secrets, and {namespace} holds admin credentials. Choose another namespace"
    );
    let hosting = *settings.planes.get(plane).with_context(|| format!("there is no plane named {plane}"))?;
    let user = settings
        .users
        .entry(name.clone())
        .or_insert_with(|| User { password: random_secret(), seat: Some(seat.clone()) });
    if let Some((plane, namespace)) = user.seat.as_ref().filter(|old| **old != seat) {
        bail!("{name} exists, in the namespace {namespace} of plane {plane}. Remove it first");
    }

    let (api, discovery) = (home.admin(plane, kubeconfig).await?, Discovery::default());
    plane::claim(&api, plane).await?;
    plane::refuse_space(&api, namespace).await?;
    processes::reconfigure_bus(home, &mut settings).await?;
    discovery.apply(&api, plane::namespace(namespace)).await?;
    discovery.apply(&api, plane::team_binding(name, namespace)).await?;
    list_users(&api, &settings, plane).await?;
    let mut login = Login {
        namespace: Some(namespace.to_string()),
        ..plane::account_login(&api, &plane::team_account(name)).await?
    };
    if hosting == Hosting::Own {
        login.server = home.control_plane(plane).public_url()?;
    }
    let folder = home.user_folder(name);
    files::write(&folder.join("kubeconfig"), login.to_yaml(&format!("berth-{plane}"), name))?;
    if processes::is_up(home, &settings) && settings.external_bus.is_none() {
        await_queue(home, plane, name).await?;
    }
    ui::done(format!("{name} can request clusters in the namespace {namespace}. Hand over either file:"));
    let folder = berth_install::compose::path_on_host(home, &folder);
    ui::data(format!("{}\n{}", folder.join("kubeconfig").display(), folder.join("bus.json").display()))
}

/// Until the watcher has made the queue, a bare `nats pub` would be lost.
async fn await_queue(home: &Home, plane: &DnsLabel, user: &DnsLabel) -> anyhow::Result<()> {
    let bus = processes::as_watcher(home, plane).await?;
    for _ in 0..300 {
        if bus.has_queue(plane, user).await {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    bail!("{user} is added, but the watcher of plane {plane} has made no queue for it. See `berth status`")
}

async fn remove(home: &Home, mut settings: Settings, name: &DnsLabel, kubeconfig: Option<&Path>) -> anyhow::Result<()> {
    let user = settings.users.remove(name).with_context(|| format!("there is no user named {name}"))?;
    let (plane, namespace) = user.seat.context("the installation's own user cannot be removed")?;
    if settings.planes.contains_key(&plane) {
        let api = home.admin(&plane, kubeconfig).await?;
        api.delete(&Resource::ROLE_BINDINGS.object(&namespace, &plane::team_account(name)), json!({})).await?;
        plane::remove_account(&api, &plane::team_account(name)).await?;
        list_users(&api, &settings, &plane).await?;
        if let Err(error) = async { processes::as_watcher(home, &plane).await?.drop_queue(&plane, name).await }.await {
            ui::waiting(format!("its queue of events stays: {error:#}"));
        }
    }
    processes::reconfigure_bus(home, &mut settings).await?;
    files::remove(&home.user_folder(name))?;
    ui::done(format!(
        "removed {name}. Access that it was granted to clusters lasts until its requests in the namespace {namespace} are deleted"
    ));
    Ok(())
}
