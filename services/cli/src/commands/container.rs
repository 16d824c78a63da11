//! The entry points of Berth's image that are not services.

use std::{
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::{MetadataExt, lchown},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Context as _;
use berth_bus::Role;
use berth_host::{ControlPlane, Flavour, Kubernetes, Listen, files, lifetime};
use berth_kube::Login;
use berth_model::Label;
use berth_provider::drivers::{CONTAINER_AUTHENTICATION, CONTAINER_FOLDER, CONTAINER_PORT};
use berth_runtime::{Health, stop_signal};

use crate::{
    setup::{
        Home,
        bus::{self, Addresses},
        plane, processes, renewal, views,
    },
    ui,
};

/// The image's own user.
const SERVICE_USER: u32 = 65532;
/// The plane's name on Compose's network.
pub const PLANE_HOST: &str = "plane";
pub const NATS_PORT: u16 = 4222;

#[derive(clap::Subcommand)]
pub enum Container {
    /// Generate the credentials, and hand each container and the host their own
    Setup {
        /// The host's BERTH_DIR
        #[arg(long)]
        export: PathBuf,
        /// A file of whoever ran Compose, for when Docker has made that folder as root
        #[arg(long)]
        owner_of: PathBuf,
        /// The platform plane's port on the host
        #[arg(long)]
        api_port: u16,
        /// The bus' port on the host
        #[arg(long)]
        bus_port: u16,
        /// Stay, and do that whenever a certificate is due
        #[arg(long, env = "BERTH_RENEW")]
        renew: bool,
    },
    /// Run the platform plane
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

/// On Compose's network.
fn views_address() -> views::Address {
    views::Address { host: views::NAME.into(), port: views::PORT }
}

impl Container {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        match self {
            Self::Setup { export, owner_of, api_port, bus_port, renew } => {
                let setup = || setup(home, &export, &owner_of, api_port, bus_port);
                if !renew {
                    return setup();
                }
                tracing_subscriber::fmt().with_writer(std::io::stderr).init();
                tokio::select! {
                    never = renewal::keep_renewing(home, |_| setup()) => match never {},
                    _ = stop_signal()? => Ok(()),
                }
            }
            Self::Plane { health } => run_plane(home, health).await,
            Self::Cluster { advertise } => run_cluster(&advertise).await,
            Self::Ready { health } => processes::ask_ready((Ipv4Addr::LOCALHOST, health.port()).into()).await,
        }
    }
}

fn setup(home: &Home, export: &Path, owner_of: &Path, api_port: u16, bus_port: u16) -> anyhow::Result<()> {
    anyhow::ensure!(
        !export.join("settings.json").exists(),
        "BERTH_DIR holds an installation of `berth up`. Set BERTH_DIR to another folder, or run `berth down --purge`"
    );
    let (mut settings, platform) = (home.read_settings()?.unwrap_or_default(), Label::platform());
    let outside = format!("nats://127.0.0.1:{bus_port}");
    let addresses = Addresses {
        bind: (Ipv4Addr::UNSPECIFIED.into(), NATS_PORT),
        inside: format!("nats://nats:{NATS_PORT}"),
        admin: outside.clone(),
        outside,
    };
    bus::configure(home, &mut settings, &addresses)?;
    plane::write_kubeconfigs(
        home,
        &platform,
        &format!("https://127.0.0.1:{api_port}"),
        &format!("https://{PLANE_HOST}:{CONTAINER_PORT}"),
    )?;
    let login =
        home.control_plane(&platform).login_at(format!("https://{PLANE_HOST}:{CONTAINER_PORT}"), views::ROLE, None)?;
    views::write_credentials(home, &views_address(), &login)?;
    give(&home.folder, (SERVICE_USER, SERVICE_USER))?;
    // The workers run as root, for Docker's socket, but without root's power over others' files.
    give(&home.role_folder(&Role::Provider(Label::fixed("default"))), (0, 0))?;

    let owner = |path: &Path| {
        path.metadata().map(|meta| (meta.uid(), meta.gid())).with_context(|| format!("cannot read {}", path.display()))
    };
    let user = Some(owner(export)?).filter(|(uid, _)| *uid != 0).map_or_else(|| owner(owner_of), Ok)?;
    let drivers = export.join("drivers");
    std::fs::create_dir_all(&drivers)?;
    for path in [export, &drivers] {
        lchown(path, Some(user.0), Some(user.1))?;
    }
    for name in ["kubeconfig", "bus.json"] {
        files::write(&export.join(name), std::fs::read(home.folder.join(name))?)?;
        give(&export.join(name), user)?;
    }
    ui::done("wrote kubeconfig and bus.json to BERTH_DIR");
    Ok(())
}

fn give(path: &Path, (uid, gid): (u32, u32)) -> anyhow::Result<()> {
    match lchown(path, Some(uid), Some(gid)) {
        // A running server may remove its files at any time.
        Err(fault) if fault.kind() != std::io::ErrorKind::NotFound => {
            Err(fault).with_context(|| format!("cannot change the owner of {}", path.display()))
        }
        _ if path.is_symlink() => Ok(()),
        _ => files::entries(path).iter().try_for_each(|entry| give(entry, (uid, gid))),
    }
}

async fn run_plane(home: &Home, address: SocketAddr) -> anyhow::Result<()> {
    let (health, platform, release) = (Health::default(), Label::platform(), Kubernetes::standard()?);
    health.serve(address).await?;
    let start = async || {
        health.set_ready(Health::STATE, Err("the servers are starting".into()));
        let (_lock, mut settings) = home.open()?;
        let api = plane::start(home, &platform, &settings, &release, &listen(PLANE_HOST), Some(CONTAINER_PORT)).await?;
        views::register(home, &api, &views_address()).await?;
        if !settings.has_defaults {
            plane::install_defaults(&api, "docker").await?;
            settings.has_defaults = true;
            home.save(&settings)?;
        }
        health.set_ready(Health::STATE, Ok(()));
        Ok(())
    };
    supervise(&home.control_plane(&platform), start, || Ok(())).await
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
