//! Copies a cluster's data into a snapshot's volume, and from there into the volumes of a *fork*, a new cluster that
//! starts from the snapshot.
//!
//! | File in the volume | Holds |
//! |---|---|
//! | `objects` | The cluster's objects |
//! | `node-<n>.tar` | A node's PersistentVolumes and images |
//! | `SHA256SUMS` | Their checksums |
//!
//! A short-lived container does the copying, so the data never passes through the worker.

use std::{collections::HashMap, path::Path};

use anyhow::{Context as _, anyhow, ensure};
use berth_host::container::{FORK_IMAGES, FORK_OBJECTS, SAVED_OBJECTS};
use berth_model::kinds::SnapshotSource;
use bollard::{Docker, models::*, query_parameters::*};
use futures::StreamExt;

use super::{
    containers::Blueprint,
    engine::{self, CLUSTER_LABEL, WORKERS_NETWORK_LABEL, unless_missing},
    errors,
    hold::{self, Hold},
    images::{self, EXPORTED},
    saved, volumes,
};
use crate::{
    drivers::{
        Refusal,
        found::{INSTALLATION, host_id},
    },
    options::Options,
};

/// Label on a snapshot's volume: its uid.
const SNAPSHOT_LABEL: &str = "dev.berth.snapshot";
/// The exit code by which the copying container says that a checksum does not match.
const DAMAGED: i64 = 42;

fn volume_name(uid: &str) -> String {
    format!("berth-snapshot-{uid}")
}

fn copier_name(identity: &str) -> String {
    format!("{}-copier", engine::name_of(identity))
}

/// Runs a script in a short-lived container. The snapshot's volume is its working directory, `/snapshot`, and the
/// cluster's volumes are at `/cluster` and `/node-<n>`. Returns the script's output.
async fn copy(
    docker: &Docker,
    uid: &str,
    identity: &str,
    nodes: u32,
    image: &str,
    script: String,
) -> anyhow::Result<String> {
    let of_nodes = (1..=nodes).map(|number| (volumes::of_node(identity, number), format!("/node-{number}")));
    let all = [(volume_name(uid), "/snapshot".into()), (engine::name_of(identity), "/cluster".into())]
        .into_iter()
        .chain(of_nodes);
    let mount = |(volume, target)| Mount {
        typ: Some(MountType::VOLUME),
        source: Some(volume),
        target: Some(target),
        ..Default::default()
    };
    let container = ContainerCreateBody {
        image: Some(image.into()),
        entrypoint: Some(vec!["bash".into(), "-ec".into()]),
        cmd: Some(vec![script]),
        user: Some("0:0".into()),
        working_dir: Some("/snapshot".into()),
        labels: Some(HashMap::from([(CLUSTER_LABEL.into(), identity.into())])),
        host_config: Some(HostConfig {
            mounts: Some(all.map(mount).collect()),
            network_mode: Some("none".into()),
            ..Default::default()
        }),
        ..Default::default()
    };
    let name = copier_name(identity);
    engine::remove_container(docker, &name).await?;
    docker
        .create_container(Some(CreateContainerOptions { name: Some(name.clone()), ..Default::default() }), container)
        .await?;
    docker.start_container(&name, None).await?;
    // Ignore the result, which is an error for any exit code but 0. The exit code is read from the container's state
    // below.
    docker.wait_container(&name, None).next().await;
    let state = docker.inspect_container(&name, None).await?.state.unwrap_or_default();
    let output = engine::log_tail(docker, &name).await?;
    engine::remove_container(docker, &name).await?;
    match state.exit_code.filter(|_| state.running == Some(false)) {
        Some(0) => Ok(output),
        Some(DAMAGED) => Err(anyhow!("it is damaged: {}", output.trim()).context(Refusal::Snapshot)),
        _ => Err(anyhow!("cannot copy the data: {}", output.trim())),
    }
}

/// Saves a cluster into the snapshot's volume, and returns the snapshot's size in bytes. Nodes are paused while their
/// volumes are read.
pub(crate) async fn save(options: &Options, uid: &str, source: &SnapshotSource) -> anyhow::Result<u64> {
    let (docker, identity, first) = (&engine::connect().await?, &*source.identity, engine::name_of(&source.identity));
    let save = async {
        // A worker that was killed may have left the nodes paused.
        resume(identity).await?;
        let image = engine::inspect(docker, identity, &first)
            .await?
            .and_then(|container| container.image)
            .context("its container is gone")?;
        let mut labels = HashMap::from([(SNAPSHOT_LABEL.to_owned(), uid.to_owned())]);
        labels.extend(host_id(&options.folder).map(|host| (INSTALLATION.into(), host)));
        labels.extend(options.docker_network.clone().map(|network| (WORKERS_NETWORK_LABEL.into(), network)));
        docker
            .create_volume(VolumeCreateRequest {
                name: Some(volume_name(uid)),
                labels: Some(labels),
                ..Default::default()
            })
            .await?;
        let mut script = format!("rm -f ./*; mv /cluster/{SAVED_OBJECTS} objects\n");
        for number in 1..=source.nodes {
            images::export(docker, &engine::container_name(identity, number)).await?;
            script += &format!(
                "mkdir -p /node-{number}/lib/volumes; tar --numeric-owner -cf node-{number}.tar -C /node-{number} lib/volumes {EXPORTED}\n"
            );
        }
        script += "sha256sum -- * >SHA256SUMS; sync -- *; du -sb . | cut -f1";
        engine::exec(docker, &first, &["berth", "container", "save-objects", identity, &source.nodes.to_string()])
            .await?;
        if source.nodes > 0 {
            hold::take(docker, identity, Hold::Pause).await?;
        }
        let size = copy(docker, uid, identity, source.nodes, &image, script).await?;
        ensure!(
            source.nodes == 0 || hold::is_still_paused(docker, identity).await?,
            "it did not stay paused while it was read"
        );
        Ok(size.trim().parse()?)
    };
    let saved: anyhow::Result<u64> = save.await;
    resume(identity).await.and(saved).map_err(errors::with_remedy)
}

/// Undoes what [`save`] has done to a cluster, even if it failed or was interrupted.
pub(crate) async fn resume(identity: &str) -> anyhow::Result<()> {
    engine::remove_container(&engine::connect().await?, &copier_name(identity)).await?;
    saved::resume(identity).await
}

/// Puts a snapshot's data where the containers of a new cluster look for it.
pub(super) async fn fill(docker: &Docker, uid: &str, fork: &Blueprint<'_>) -> anyhow::Result<()> {
    unless_missing(docker.inspect_volume(&volume_name(uid)).await)?
        .context("its data is gone from Docker")
        .context(Refusal::Snapshot)?;
    let script = format!(
        "sha256sum --check --quiet SHA256SUMS || exit {DAMAGED}
         install -m 644 objects /cluster/{FORK_OBJECTS}
         for archive in node-*.tar; do
           [[ -e $archive ]] || continue
           node=/${{archive%.tar}}
           tar --numeric-owner -xpf $archive -C $node
           mv $node/{EXPORTED} $node/{FORK_IMAGES}
         done"
    );
    copy(docker, uid, fork.identity, fork.parameters.nodes, fork.image()?, script).await.map(drop)
}

pub(crate) async fn remove(uid: &str) -> anyhow::Result<()> {
    Ok(engine::remove_volume(&engine::connect().await?, &volume_name(uid)).await?)
}

/// Removes the snapshots that a state folder's workers have made or, under Compose, those of the project's network.
pub async fn remove_all(folder: &Path, network: Option<&str>) -> anyhow::Result<()> {
    let docker = engine::connect().await?;
    let (label, own) =
        network.map_or((INSTALLATION, host_id(folder)), |network| (WORKERS_NETWORK_LABEL, Some(network.into())));
    for volume in engine::volumes(&docker, SNAPSHOT_LABEL).await? {
        if own.is_some() && volume.labels.get(label) == own.as_ref() {
            engine::remove_volume(&docker, &volume.name).await?;
        }
    }
    Ok(())
}
