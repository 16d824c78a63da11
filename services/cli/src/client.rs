//! The flags that say how a command reaches Berth, and the clients made from them.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, ensure};
use berth_client::{Client, Platform, Progress};
use berth_install::{StateFolder, compose::bus::read_context};
use berth_kube::Api;
use berth_model::DnsLabel;

use crate::ui;

#[derive(clap::Args)]
pub struct ClientArgs {
    /// A bus context [default: bus.json in the state folder]
    #[arg(long, env = "BERTH_BUS", value_name = "FILE")]
    bus: Option<PathBuf>,
    /// A plane's kubeconfig, to connect directly instead of through the bus
    #[arg(long, value_name = "FILE", conflicts_with = "plane")]
    kubeconfig: Option<PathBuf>,
    /// The plane [default: the context's, or platform]
    #[arg(long)]
    plane: Option<DnsLabel>,
}

/// The file that a client connects with.
enum Credentials {
    BusContext(PathBuf),
    Kubeconfig(PathBuf),
}

impl ClientArgs {
    pub async fn connect(&self, state: &StateFolder) -> anyhow::Result<Client> {
        let client = match self.credentials(state)? {
            Credentials::BusContext(file) => Client::connect_bus(&read_context(&file)?, self.plane.clone()).await?,
            Credentials::Kubeconfig(file) => Client::connect_plane(&file).await?,
        };
        Ok(client.with_progress(print_progress))
    }

    /// Connects for a command that shows the admin the whole fleet, and other users only what they may see. Returns
    /// `None` if no credentials are found, or if they are those of the bus user `admin`, who reads the fleet from the
    /// bus instead.
    pub async fn connect_user(
        state: &StateFolder,
        bus: Option<PathBuf>,
        kubeconfig: Option<PathBuf>,
    ) -> anyhow::Result<Option<Client>> {
        let args = Self { bus, kubeconfig, plane: None };
        match args.credentials(state) {
            Ok(Credentials::BusContext(file)) if read_context(&file)?.user == berth_bus::accounts::ADMIN => Ok(None),
            Err(_) => Ok(None),
            Ok(_) => args.connect(state).await.map(Some),
        }
    }

    /// Chooses the credentials, in this order: a flag, a login, the state folder's bus context, its kubeconfig, and
    /// KUBECONFIG.
    fn credentials(&self, state: &StateFolder) -> anyhow::Result<Credentials> {
        if let (Some(plane), None, Some(settings)) = (&self.plane, &self.bus, state.read_settings()?) {
            let known: Vec<&str> = settings.planes.keys().map(|plane| &**plane).collect();
            ensure!(known.contains(&&**plane), "there is no plane named {plane}, only {}", known.join(", "));
        }
        if let Some(file) = &self.kubeconfig {
            return Ok(Credentials::Kubeconfig(file.clone()));
        }
        let existing = |file: PathBuf| file.exists().then_some(file);
        let login = existing(berth_login::Folder::within(&state.path).kubeconfig());
        if let Some(file) = login.filter(|_| self.bus.is_none() && self.plane.is_none()) {
            return Ok(Credentials::Kubeconfig(file));
        }
        if let Some(file) = self.bus.clone().or_else(|| existing(state.bus_context())) {
            return Ok(Credentials::BusContext(file));
        }
        let in_state_folder = existing(state.kubeconfig(&self.plane.clone().unwrap_or_else(DnsLabel::platform)));
        let from_environment = || {
            let listed = std::env::var_os("KUBECONFIG").filter(|_| self.plane.is_none())?;
            let files = std::env::split_paths(&listed).filter_map(|file| std::path::absolute(existing(file)?).ok());
            std::env::join_paths(files).ok().filter(|files| !files.is_empty()).map(PathBuf::from)
        };
        in_state_folder.or_else(from_environment).map(Credentials::Kubeconfig).with_context(|| {
            format!(
                "{} holds neither bus.json nor a kubeconfig. Run `berth up` or `berth login`, set BERTH_DIR, or pass --bus or --kubeconfig",
                state.path.display()
            )
        })
    }
}

// For the commands that act on a request by its name.
#[derive(clap::Args)]
pub struct RequestArgs {
    /// The requests' namespace [default: the context's, or default]
    #[arg(short, long)]
    namespace: Option<DnsLabel>,
    /// How long to wait
    #[arg(long, default_value = "10m", value_parser = ui::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    client: ClientArgs,
}

impl RequestArgs {
    pub async fn connect(&self, state: &StateFolder) -> anyhow::Result<Client> {
        let client = self.client.connect(state).await?.with_timeout(self.timeout);
        Ok(match &self.namespace {
            Some(namespace) => client.with_namespace(namespace),
            None => client,
        })
    }

    /// The flags with which a later command, run in any folder, connects as this client did.
    pub fn to_flags(&self, state: &StateFolder, client: &Client) -> anyhow::Result<Vec<String>> {
        let absolute = |file: PathBuf| std::path::absolute(file).map(|file| file.display().to_string());
        Ok(match self.client.credentials(state)? {
            Credentials::BusContext(file) => {
                vec![format!("--bus={}", absolute(file)?), format!("--plane={}", client.plane())]
            }
            Credentials::Kubeconfig(file) => vec![format!("--kubeconfig={}", absolute(file)?)],
        })
    }
}

/// Connects as the platform plane's admin, with this kubeconfig or else the state folder's.
pub async fn connect_platform(state: &StateFolder, kubeconfig: Option<&Path>) -> anyhow::Result<Platform> {
    state.admin(&DnsLabel::platform(), kubeconfig).await.map(platform_at)
}

/// Wraps an admin's connection to the platform plane in a client that prints its progress.
pub fn platform_at(api: Api) -> Platform {
    Platform::new(api).with_progress(print_progress)
}

fn print_progress(progress: Progress) {
    match progress {
        Progress::Step(text) => ui::acting(text),
        other => ui::waiting(other),
    }
}
