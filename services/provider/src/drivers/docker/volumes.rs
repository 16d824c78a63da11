//! The volumes that hold a cluster's data.

use berth_model::kinds::Cluster;
use bollard::{Docker, models::Volume};

use super::{
    engine,
    hold::{self, Hold},
};

/// Label on a volume: a random id, which distinguishes it from an empty volume that was created later with the same
/// name.
pub(super) const ID_LABEL: &str = "dev.berth.volume-id";

/// The name of the volume with a node's `/var`.
pub(super) fn of_node(identity: &str, number: u32) -> String {
    format!("{}-node-{number}", engine::name_of(identity))
}

/// The name of the volume with the nodes' credentials.
pub(super) fn of_credentials(identity: &str) -> String {
    format!("{}-credentials", engine::name_of(identity))
}

/// The cluster's volumes, without the markers of holds. They are sorted by name, so the control plane's is first.
pub(super) async fn list(docker: &Docker, identity: &str) -> anyhow::Result<Vec<Volume>> {
    let mut volumes = engine::volumes(docker, &engine::of_cluster(identity)).await?;
    volumes.retain(|volume| Hold::ALL.iter().all(|hold| volume.name != hold.mark(identity)));
    volumes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(volumes)
}

/// A message that names the cluster's missing data volumes; `None` if all exist. The containers and the credentials
/// volume are not checked, because they can be recreated without losing data.
pub(crate) async fn missing(identity: &str, cluster: &Cluster) -> anyhow::Result<Option<String>> {
    let docker = engine::connect().await?;
    let present = list(&docker, identity).await?;
    let nodes = (1..=cluster.nodes().map_or(0, |nodes| nodes.count)).map(|number| of_node(identity, number));
    let mut gone: Vec<String> = [engine::name_of(identity)].into_iter().chain(nodes).collect();
    gone.retain(|name| present.iter().all(|volume| volume.name != *name));
    // A restore removes the volumes before it recreates them, so they do not count as lost while one is in progress.
    if gone.is_empty() || hold::current(&docker, identity).await? == Some(Hold::Refill) {
        return Ok(None);
    }
    Ok(Some(format!("Docker had no volume {}", gone.join(" or "))))
}
