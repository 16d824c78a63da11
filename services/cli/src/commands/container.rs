//! The entry points of Berth's image that are not services.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    time::{Duration, Instant},
};

use berth_host::{ControlPlane, Flavour, Kubernetes, Listen, files, lifetime};
use berth_kube::Login;
use berth_model::Label;
use berth_provider::drivers::{CONTAINER_AUTHENTICATION, CONTAINER_FOLDER, CONTAINER_PORT};
use berth_runtime::{Health, stop_signal};

use crate::{
    compose::{
        self, PLANE_HOST, planes,
        purge::Purge,
        router,
        setup::{Setup, views_address},
    },
    setup::{Home, plane, processes, views},
    ui,
};

#[derive(clap::Subcommand)]
pub enum Container {
    /// Generate the credentials, and hand each container and the host their own
    Setup(Setup),
    /// Run the bus
    Bus,
    /// Remove a Compose project, its volumes and its clusters
    Purge(Purge),
    /// Run the planes, and the tenant planes' watchers
    Plane {
        #[arg(long, env = "BERTH_HEALTH")]
        health: SocketAddr,
    },
    /// Run a cluster of the docker driver
    Cluster {
        #[arg(long)]
        advertise: String,
    },
    /// Succeed if this container's service is ready
    Ready {
        #[arg(long, env = "BERTH_HEALTH")]
        health: SocketAddr,
    },
}

fn listen(advertise: &str) -> Listen {
    Listen { address: Ipv4Addr::UNSPECIFIED.into(), advertise: Some(advertise.into()) }
}

impl Container {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        match self {
            Self::Setup(setup) => setup.run(home).await,
            Self::Bus => compose::bus::run(home).await,
            Self::Purge(purge) => purge.run().await,
            Self::Plane { health } => run_plane(home, health).await,
            Self::Cluster { advertise } => run_cluster(&advertise).await,
            Self::Ready { health } => processes::ask_ready((Ipv4Addr::LOCALHOST, health.port()).into()).await,
        }
    }
}

async fn run_plane(home: &Home, address: SocketAddr) -> anyhow::Result<()> {
    let (health, platform, release) = (Health::default(), Label::platform(), Kubernetes::standard()?);
    health.serve(address).await?;
    let start = async || {
        health.set_ready(Health::STATE, Err("the servers are starting".into()));
        let (_lock, mut settings) = planes::open(home).await?;
        let api = plane::start(home, &platform, &settings, &release, &listen(PLANE_HOST), Some(CONTAINER_PORT)).await?;
        views::register(home, &api, &views_address()).await?;
        if !settings.has_defaults {
            plane::install_defaults(&api, "docker").await?;
            settings.has_defaults = true;
            home.save(&settings)?;
        }
        // A tenant plane that fails is tried again, and does not keep the platform plane from serving.
        planes::start_all(home, &mut settings).await;
        health.set_ready(Health::STATE, Ok(()));
        Ok(())
    };
    let servers = home.control_plane(&platform);
    tokio::select! {
        result = supervise(&servers, start, || Ok(())) => result?,
        result = router::serve(home) => match result? {},
        never = planes::supervise(home) => match never {},
    }
    planes::stop_all(home).await
}

async fn run_cluster(advertise: &str) -> anyhow::Result<()> {
    let (folder, release) = (Path::new(CONTAINER_FOLDER), Kubernetes::standard()?);
    let servers = ControlPlane::self_contained(folder);
    // The worker takes its credential from here, and again when that is due.
    let offer_login = || {
        let file = folder.join("kubeconfig");
        let old = std::fs::read(&file).ok().and_then(|old| Login::parse(&old).ok());
        if old.is_none_or(|old| lifetime::is_login_due(&old)) {
            files::write(&file, servers.admin()?.to_yaml("cluster", "admin"))?;
        }
        Ok(())
    };
    let start = async || {
        let api = servers.start_api(&release, &listen(advertise), Some(CONTAINER_PORT)).await?;
        servers.start_controllers(&api, &release, Flavour::Cluster).await?;
        offer_login()
    };
    // Docker cannot replace a file in one step, and the API server must never see half of one.
    let pass_on = async {
        loop {
            if let Ok(Some(wanted)) = files::read_json::<serde_json::Value>(&folder.join(CONTAINER_AUTHENTICATION)) {
                let _ = servers.authenticate(&wanted.to_string());
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    tokio::select! {
        result = supervise(&servers, start, offer_login) => result,
        never = pass_on => never,
    }
}

/// Keeps the three servers running, and their certificates in date, until the container is told to stop.
async fn supervise(
    servers: &ControlPlane,
    start: impl AsyncFn() -> anyhow::Result<()>,
    renew_more: impl Fn() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let keep_running = async {
        loop {
            start().await?;
            ui::done("the control plane is ready");
            let mut renewed = Instant::now();
            while servers.is_running() {
                if renewed.elapsed() > lifetime::check_interval() {
                    renewed = Instant::now();
                    if let Err(fault) = servers.renew().and_then(|()| renew_more()) {
                        ui::failed(format!("cannot renew the certificates: {fault:#}"));
                    }
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            ui::failed("a server has stopped; starting it again");
        }
    };
    tokio::select! {
        failure = keep_running => failure,
        _ = stop_signal()? => servers.stop().await,
    }
}
