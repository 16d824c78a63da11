//! The `local` driver's clusters, whose servers run on this host and stop with the installation.

use std::{path::PathBuf, time::Duration};

use berth_host::{ControlPlane, Listen, files};
use berth_kube::{Api, Resource};
use berth_model::{
    Kind, Reason,
    kinds::{Cluster, cluster_phase},
    well_known,
};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::state::StateFolder;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);

/// The local clusters' folders, each named for its cluster's identity annotation.
pub fn folders(state: &StateFolder) -> Vec<PathBuf> {
    files::entries(&berth_provider::Options::clusters_folder(&state.path))
}

/// Waits until the workers have restarted the local clusters, so that users' kubeconfigs work as soon as `berth up`
/// returns. A cluster that takes too long is reported, but does not fail the call.
pub async fn await_restart(state: &StateFolder, platform: &Api) -> anyhow::Result<()> {
    let (folders, listen) = (folders(state), &state.settings_or_new()?.listen);
    let listed = platform.list(&Resource::from(Kind::Cluster).within("")).await?;
    let clusters = listed.iter().filter_map(|cluster| Cluster::from_platform(cluster).ok());
    let waits = clusters.filter(|cluster| cluster.meta.deletion_timestamp.is_none()).filter_map(|cluster| {
        let identity = cluster.meta.annotation(well_known::IDENTITY)?;
        let servers = ControlPlane::self_contained(folders.iter().find(|folder| folder.ends_with(identity))?);
        // Servers without a recorded version have never started, so nobody has a kubeconfig for them.
        servers.version().ok()??;
        Some(async move {
            let restarted = async {
                while !is_settled(platform, &cluster, &servers, listen).await.unwrap_or_default() {
                    sleep(POLL).await;
                }
            };
            if timeout(START_TIMEOUT, restarted).await.is_err() {
                let name = cluster.key.name();
                berth_terminal::failed(format!("the cluster {name:?} is not ready; its status says why"));
            }
        })
    });
    join_all(waits).await;
    Ok(())
}

/// Whether there is nothing more to wait for: the cluster runs again and its status says so, or it has failed or gone.
async fn is_settled(
    platform: &Api,
    cluster: &Cluster,
    servers: &ControlPlane,
    listen: &Listen,
) -> anyhow::Result<bool> {
    let path = Resource::from(Kind::Cluster).object(cluster.key.namespace(), cluster.key.name());
    let Some(current) = platform.get(&path).await? else { return Ok(true) };
    let current = Cluster::from_platform(&current)?;
    let status = &current.status;
    if status.phase == cluster_phase::ERROR {
        return Ok(true);
    }
    // Keep waiting if one of this installation's workers has not yet taken the cluster over, or has not yet written the
    // API server's current address to its status.
    let is_ours = current.meta.label(well_known::PROVIDER) == Some("default") && !current.meta.is_ignored();
    let bound = servers.address()?;
    let url = bound.map(|(_, port)| format!("https://{}", listen.public(port)));
    if is_ours && (current.has_no_live_worker() || !status.is_stalled() && status.detail.api_server != url) {
        return Ok(false);
    }
    if current.is_asleep() && servers.wake_proxy.pid().is_some() {
        return Ok(true);
    }
    // If only the listen address has changed, the status looks current while the servers still answer on the old one.
    let has_current_address = bound.is_some_and(|(address, _)| address == listen.address);
    if is_ours && !status.is_stalled() && !has_current_address {
        return Ok(false);
    }
    let answers = Api::new(&servers.admin()?).await?.probe().await.is_ok();
    // A warm cluster that turns out to have been used stays Not Ready permanently, even though its servers run. Waiting
    // for it to become Ready would always time out.
    let is_status_current = status.phase != cluster_phase::NOT_READY || status.reason() == Reason::AlreadyUsed;
    Ok(answers && servers.is_running() && is_status_current)
}
