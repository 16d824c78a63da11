//! `berth plane add` and `berth plane remove`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use berth_bus::Role;
use berth_host::files;
use berth_kube::{Api, Resource};
use berth_model::DnsLabel;
use serde_json::json;

use crate::{commands::up::Up, ui};
use berth_install::{Home, Hosting, compose, plane, processes, views};

/// Add or remove a plane
#[derive(clap::Subcommand)]
pub enum Plane {
    /// Serve an existing API server as a plane, or upgrade Berth's kinds and roles in it
    ///
    /// The kubeconfig is used once and not kept. The watcher gets an account with only the rights that it needs.
    #[command(
        after_help = "Examples:\n  berth plane add team-a --kubeconfig team-a-admin.kubeconfig\n  berth plane add team-b --own"
    )]
    Add {
        /// A name for the plane
        name: DnsLabel,
        /// An admin's kubeconfig for it
        #[arg(long, value_name = "FILE", required_unless_present = "own")]
        kubeconfig: Option<PathBuf>,
        /// Have Berth run a new API server for it, as `berth up --plane` does. This also works under Compose
        #[arg(long, conflicts_with_all = ["kubeconfig", "views"])]
        own: bool,
        /// For the platform plane: where its API server reaches views. NAME.NAMESPACE.svc is one of its own Services
        #[arg(long, value_name = "HOST[:PORT]")]
        views: Option<views::Address>,
    },
    /// Stop serving a tenant plane. Its requests, their clusters and its data all stay
    #[command(after_help = "Example:\n  berth plane remove team-a --kubeconfig team-a-admin.kubeconfig")]
    Remove {
        /// The plane's name
        name: DnsLabel,
        /// An admin's kubeconfig, to also take the watcher's account out of a plane that Berth does not run
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
    },
}

impl Plane {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        match self {
            Self::Add { name, kubeconfig: Some(file), views, .. } => add(home, &name, &file, views).await,
            Self::Add { name, .. } => add_own(home, &name).await,
            Self::Remove { name, kubeconfig } => remove(home, &name, kubeconfig.as_deref()).await,
        }
    }
}

async fn add_own(home: &Home, name: &DnsLabel) -> anyhow::Result<()> {
    ensure!(!name.is_platform(), "--own is for tenant planes. Choose another name");
    let (lock, mut settings) = home.open()?;
    let hosting = *settings.planes.entry(name.clone()).or_insert(Hosting::Own);
    ensure!(hosting == Hosting::Own, "plane {name} is an API server that Berth does not run. Choose another name");
    if compose::is_plane_container() {
        ui::acting(format!("starting plane {name}"));
        processes::reconfigure_bus(home, &mut settings).await?;
        compose::planes::serve(home, &mut settings, name).await?;
    } else {
        home.save(&settings)?;
        drop(lock);
        Up::default().run(home).await?;
    }
    ui::done(format!("added plane {name}. Its admin's kubeconfig is:"));
    ui::data(compose::path_on_host(home, &home.kubeconfig(name)).to_string_lossy())
}

async fn add(home: &Home, name: &DnsLabel, kubeconfig: &Path, views: Option<views::Address>) -> anyhow::Result<()> {
    ensure!(name.is_platform() || views.is_none(), "--views is for the platform plane, which holds the spaces");
    let (_lock, mut settings) = home.open()?;
    ensure!(
        home.control_plane(name).version()?.is_none(),
        "Berth runs a plane named {name} itself, or has its data. Choose another name"
    );
    let (api, was_up) = (Api::trusting(Some(kubeconfig)).await?, processes::is_up(home, &settings));
    if compose::is_plane_container() {
        let remedy = "the container plane cannot use this API server. There, 127.0.0.1 is the container itself";
        api.probe().await.context(remedy)?;
    }
    settings.planes.insert(name.clone(), Hosting::External);
    ui::acting(format!("installing Berth's kinds and roles in {}", api.endpoint().server));
    plane::install(&api, name, &settings).await?;
    if let Some(address) = views {
        views::write_credentials(home, &address, &plane::account_login(&api, views::NAME).await?)?;
        views::register(home, &api, &address).await?;
        ui::waiting("until views runs with the files in services/views, no namespace can be deleted in the plane");
    }
    let login = plane::account_login(&api, plane::WATCHER_ACCOUNT).await?;
    if files::write(&home.watcher_kubeconfig(name), login.to_yaml(name, plane::WATCHER_ACCOUNT))? {
        let mut others = processes::wanted(home, &settings);
        others.retain(|process| process.plane.as_ref() != Some(name));
        processes::stop_others(home, &others).await?;
    }
    processes::reconfigure_bus(home, &mut settings).await?;
    if compose::is_plane_container() {
        compose::planes::serve(home, &mut settings, name).await?;
    } else if was_up && settings.external_bus.is_none() {
        // An external bus does not know the new watcher yet; `berth up` starts it once it does.
        processes::converge(home, &mut settings, |process| process.plane.as_ref() == Some(name)).await?;
    }
    ui::done(format!("added plane {name}"));
    Ok(())
}

async fn remove(home: &Home, name: &DnsLabel, kubeconfig: Option<&Path>) -> anyhow::Result<()> {
    ensure!(!name.is_platform(), "the platform plane holds the clusters, and cannot be removed");
    let (_lock, mut settings) = home.open()?;
    let hosting = settings.planes.remove(name).with_context(|| format!("there is no plane named {name}"))?;
    if let Some(file) = kubeconfig {
        let api = Api::trusting(Some(file)).await?;
        plane::claim(&api, name).await?;
        for binding in plane::WATCHER_ROLES {
            api.delete(&Resource::CLUSTER_ROLE_BINDINGS.object("", binding), json!({})).await?;
        }
        api.delete(&Resource::ROLE_BINDINGS.object("default", plane::ADMIN_BINDING), json!({})).await?;
        plane::remove_account(&api, plane::WATCHER_ACCOUNT).await?;
    } else if hosting == Hosting::External {
        ui::waiting("the watcher's account stays in the plane, since no --kubeconfig was given");
    }
    processes::stop_others(home, &processes::wanted(home, &settings)).await?;
    if let Err(error) = async { berth_watcher::retire(&processes::as_watcher(home, name).await?, name).await }.await {
        ui::waiting(format!("cannot tell the services, which will see the plane as away: {error:#}"));
    }
    home.control_plane(name).stop().await?;
    processes::reconfigure_bus(home, &mut settings).await?;
    files::remove(&home.role_folder(&Role::Watcher(name.clone())))?;
    ui::done(format!(
        "removed plane {name}. Its clusters keep running, and adding it again under this name goes on from here"
    ));
    Ok(())
}
