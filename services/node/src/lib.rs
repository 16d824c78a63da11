//! What runs in the containers of the `docker` driver: a cluster's control plane, and its nodes.
//!
//! ```text
//! first container    etcd · API server · controller manager · scheduler          control_plane
//! every container    containerd · kubelet · kube-proxy · CoreDNS                 programs
//!                    the agent: routes and firewall                              network
//!                               the default StorageClass                         volumes
//!                               readiness, and loading images, over HTTP         agent, images
//! ```
//!
//! There is no systemd and there are no static pods: this process starts the programs, and restarts those that stop. A
//! cluster without nodes has the control plane alone, and its container needs no Linux capabilities.

mod agent;
mod cni;
mod control_plane;
mod credentials;
mod disk;
mod images;
mod network;
mod pause;
mod programs;
mod shell;
mod sleep;
mod volumes;

use std::sync::Arc;

use agent::Readiness;
use anyhow::Context as _;
use berth_host::container::{NodeConfig, Settings};
use berth_kube::node_agent::node_name;
use control_plane::ClusterControlPlane;
use futures::future::OptionFuture;
use network::Network;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sleep::Sleep;
use tokio::process::Command;

/// Runs a container until `stop` resolves. `advertise` is the name under which users reach its host.
pub async fn run(
    advertise: &str,
    node: Option<NodeConfig>,
    settings: Settings,
    stop: impl Future,
) -> anyhow::Result<()> {
    let network = OptionFuture::from(node.as_ref().map(prepare_node)).await.transpose()?;
    let node = node.as_ref().zip(network.as_ref());
    let is_first = node.is_none_or(|(config, _)| config.number == 1);
    let control_plane = is_first.then(|| ClusterControlPlane::new(advertise, node, settings.servers.clone()));
    let stop_control_plane =
        async || OptionFuture::from(control_plane.as_ref().map(|servers| servers.stop())).await.transpose().map(drop);
    let sleep = if settings.sleeps { Sleep::start(node).await? } else { Sleep::Never };
    let run_while_awake = async {
        loop {
            sleep.until(false).await;
            let readiness = Arc::new(Readiness::new(is_first));
            let servers = control_plane
                .as_ref()
                .map(|servers| servers.run(|has_started| readiness.set_control_plane(has_started)));
            let programs = node.map(|(config, network)| run_node(config, &settings, network, advertise, &readiness));
            tokio::select! {
                Some(failure) = OptionFuture::from(servers) => return failure,
                Some(failure) = OptionFuture::from(programs) => return failure,
                () = sleep.until(true) => {}
            }
            stop_control_plane().await?;
            if node.is_some() {
                sleep::kill_pods()?;
            }
            eprintln!("✔ the cluster sleeps");
        }
    };
    tokio::select! {
        failure = run_while_awake => failure,
        _ = stop => stop_control_plane().await,
    }
}

/// Prepares the container to run a kubelet and containerd, and finds its address.
async fn prepare_node(config: &NodeConfig) -> anyhow::Result<Network> {
    // Reset the umask, which containerd and the kubelet inherit. With Berth's usual 077, only root could enter a pod's
    // file system.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    // Raise the limit on open files, which pods inherit too. Newer Docker engines start a container with only 1,024.
    let hard_limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard_limit.map(|max| max.min(1 << 20)), maximum: hard_limit })?;
    disk::check()?;
    let about = "Docker does not give the container the rights that a node needs. \
                 Use a Docker that runs as root, without userns-remap";
    shell::run(Command::new("bash").args(["-c", include_str!("../files/prepare.sh")]), b"").await.context(about)?;
    Network::find(config).await
}

/// Starts the node's programs and its agent, and keeps them running. Returns only on failure.
async fn run_node(
    config: &NodeConfig,
    settings: &Settings,
    network: &Network,
    advertise: &str,
    readiness: &Arc<Readiness>,
) -> anyhow::Result<()> {
    let name = &node_name(config.number);
    network.configure(config, advertise).await?;
    let programs = programs::Programs::new(config, &settings.servers, network)?;
    let start_runtime = async {
        programs.start_containerd().await?;
        pause::import().await?;
        images::import_for_fork().await?;
        programs::read_ahead(config.number == 1);
        Ok(())
    };
    let ((), (api, token)) = futures::try_join!(start_runtime, credentials::await_api_server())?;
    // Start the kubelet without waiting for RBAC. It gets its rights from the Node authorizer, and the API server takes
    // seconds to create the default roles and bindings.
    programs.start_kubelet().await?;
    credentials::await_bindings(&api).await;
    tokio::select! {
        failure = programs.keep_running(readiness) => failure,
        failure = agent::serve(readiness.clone(), token) => failure,
        never = network.follow_nodes(&api, name, readiness) => match never {},
        never = network.register_dns(&api, name, readiness) => match never {},
        never = volumes::provision(&api, name) => match never {},
    }
}
