//! The entry points of Berth's image that are not services.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use berth_host::{
    ControlPlane,
    container::{FOLDER, NodeConfig, SAVED_OBJECTS, Settings},
};
use berth_install::{
    StateFolder,
    compose::{self, export::Export, purge::Purge, setup::Setup},
    processes,
};
use berth_runtime::stop_signal;

#[derive(clap::Subcommand)]
pub enum Container {
    /// Generate the credentials, and write them for each container and for the host
    Setup {
        /// The host's BERTH_DIR
        #[arg(long = "export")]
        folder: PathBuf,
        /// A file of the user who ran Compose. Its owner gets the credentials if root owns BERTH_DIR
        #[arg(long)]
        owner_of: PathBuf,
        /// The planes' port on the host
        #[arg(long)]
        api_port: u16,
        /// The bus' port on the host
        #[arg(long)]
        bus_port: u16,
        /// Keep running, renew each certificate when it is due, and keep BERTH_DIR up to date
        #[arg(long, env = "BERTH_RENEW")]
        renew: bool,
    },
    /// Run the bus
    Bus,
    /// Remove a Compose project, its volumes and its clusters
    Purge {
        /// The Compose project
        #[arg(long)]
        project: String,
        /// The host's BERTH_DIR
        #[arg(long)]
        export: PathBuf,
        /// Remove them. Without this, it only says what it would remove
        #[arg(short, long)]
        yes: bool,
    },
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
        /// What applies to the whole cluster, as JSON
        #[arg(long, default_value = "{}", value_parser = |text: &str| serde_json::from_str::<Box<Settings>>(text))]
        settings: Box<Settings>,
    },
    /// Write the objects of this container's cluster to a file, for a snapshot
    SaveObjects { identity: String, nodes: u32 },
    /// Succeed if this container's service is ready
    Ready {
        #[arg(long, env = "BERTH_HEALTH")]
        health: SocketAddr,
    },
}

impl Container {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        match self {
            Self::Setup { folder, owner_of, api_port, bus_port, renew } => {
                let setup = Setup { export: Export { folder, owner_of, api_port }, bus_port };
                if !renew {
                    return setup.run_once(state);
                }
                tracing_subscriber::fmt().with_writer(std::io::stderr).init();
                setup.keep_renewing(state).await
            }
            Self::Bus => compose::bus::run(state).await,
            Self::Purge { project, export, yes } => Purge { project, export, is_confirmed: yes }.run().await,
            Self::Plane { health } => compose::plane_container::run(state, health).await,
            Self::Cluster { advertise, node, settings } => {
                berth_node::run(&advertise, node, *settings, stop_signal()?).await
            }
            Self::SaveObjects { identity, nodes } => {
                let folder = PathBuf::from(FOLDER);
                ControlPlane::self_contained(&folder)
                    .save_snapshot(&folder.join(SAVED_OBJECTS), &identity, nodes > 0)
                    .await
                    .map(drop)
            }
            Self::Ready { health } => processes::ask_ready((Ipv4Addr::LOCALHOST, health.port()).into()).await,
        }
    }
}
