//! A worker's settings, which the drivers read too.

use std::path::PathBuf;

use berth_host::{Listen, PortRange};

/// How a worker is set up.
#[derive(Clone, Default)]
pub struct Options {
    /// The state folder, for `clusters/` and `drivers/`.
    pub folder: PathBuf,
    /// How many driver operations of each kind run at once.
    pub concurrency: usize,
    /// Where the `local` and `docker` drivers' clusters listen.
    pub listen: Listen,
    /// The ports that those clusters get; without it, any.
    pub cluster_ports: Option<PortRange>,
    /// The image for the `docker` driver, unless a ProviderConfig names one.
    pub docker_image: Option<String>,
    /// The Docker network on which this worker reaches its clusters; without one, it uses their published ports.
    pub docker_network: Option<String>,
    /// The memory that all clusters with nodes may have on the Docker host; without it, all that the host has.
    pub docker_memory: Option<berth_model::Quantity>,
    /// The kubeconfig for `import.ownCredentials`; without one, the pod's service account.
    pub own_kubeconfig: Option<PathBuf>,
    /// The URL under which users reach that cluster, if not the worker's.
    pub own_server: Option<String>,
}

impl Options {
    /// The folder with one folder for each `local` cluster.
    pub fn clusters_folder(state: &std::path::Path) -> PathBuf {
        state.join("clusters")
    }
}
