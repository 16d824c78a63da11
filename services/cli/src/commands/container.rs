//! The entry points of Berth's image that are not services.

use std::net::{Ipv4Addr, SocketAddr};

use berth_host::{Kubernetes, Listen, container::NodeConfig};
use berth_model::DnsLabel;
use berth_provider::drivers::CONTAINER_PORT;
use berth_runtime::{Health, stop_signal};

use berth_install::{
    Home,
    compose::{
        self, PLANE_HOST, planes,
        purge::Purge,
        router,
        setup::{Setup, views_address},
    },
    defaults::{self, Driver},
    plane, processes, views,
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
        /// How the container's node is set up, as JSON, if it is one
        #[arg(long, value_parser = |text: &str| serde_json::from_str::<NodeConfig>(text))]
        node: Option<NodeConfig>,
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
            Self::Cluster { advertise, node } => berth_node::run(&advertise, node, stop_signal()?).await,
            Self::Ready { health } => processes::ask_ready((Ipv4Addr::LOCALHOST, health.port()).into()).await,
        }
    }
}

async fn run_plane(home: &Home, address: SocketAddr) -> anyhow::Result<()> {
    let (health, platform, release) = (Health::default(), DnsLabel::platform(), Kubernetes::standard()?);
    health.serve(address).await?;
    let start = async || {
        health.set_ready(Health::STATE, Err("the servers are starting".into()));
        let (_lock, mut settings) = planes::open(home).await?;
        let api = plane::start(home, &platform, &settings, &release, &listen(PLANE_HOST), Some(CONTAINER_PORT)).await?;
        views::register(home, &api, &views_address()).await?;
        if !settings.has_defaults {
            defaults::install(&api, Driver::Docker, true).await?;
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
        result = servers.supervise(start, || Ok(())) => result?,
        result = router::serve(home) => match result? {},
        never = planes::supervise(home) => match never {},
        _ = stop_signal()? => servers.stop().await?,
    }
    planes::stop_all(home).await
}
