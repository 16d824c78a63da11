//! Saves a cluster's volumes for a backup, and puts them back.
//!
//! | Volume | What is saved |
//! |---|---|
//! | The control plane's | etcd's data and the certificates |
//! | The one with the nodes' credentials | All of it |
//! | A node's | Its PersistentVolumes and its images. Pods are started again, as on a node that was replaced. |

use std::{
    collections::HashMap,
    fs::File,
    io::{Read, Seek},
    path::Path,
};

use anyhow::{Context as _, ensure};
use berth_host::{ControlPlane, container};
use bollard::{Docker, models::VolumeCreateRequest};
use serde::{Deserialize, Serialize};

use super::{
    engine,
    hold::{self, Hold},
    images,
    transfer::Transfer,
    volumes::{self, ID_LABEL},
};

/// Where a node keeps its PersistentVolumes, within its `/var`.
const PERSISTENT_VOLUMES: (&str, &str) = ("lib", "volumes");

/// What a backup holds of a `docker` cluster, beside its tar archives.
#[derive(Serialize, Deserialize)]
pub struct SavedVolumes {
    /// Each volume's name and labels.
    volumes: Vec<(String, HashMap<String, String>)>,
    /// For each archive, the folder in the helper container (see [`Transfer`]) into which a restore unpacks it.
    folders: Vec<String>,
}

/// The containers of the cluster's nodes, each with its volume.
fn nodes(identity: &str, volumes: &[String]) -> Vec<(String, String)> {
    let node = |number| (engine::container_name(identity, number), volumes::of_node(identity, number));
    (1..).take(volumes.len()).map(node).filter(|(_, volume)| volumes.contains(volume)).collect()
}

/// Whether a file of the control plane goes into the backup. The token signing key and the trusted OIDC issuers are
/// left out, so that a restore does not revive credentials that were revoked after the backup.
fn is_saved(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ![ControlPlane::ACCOUNTS_KEY, "authentication.json", container::AUTHENTICATION].contains(&&*name)
        && ![".log", ".pid", ".tmp"].iter().any(|ending| name.ends_with(ending))
}

/// Copies a tar archive of the control plane's volume without the files that are not saved.
fn filter(mut all: File, kept: &File) -> anyhow::Result<()> {
    all.rewind()?;
    let mut kept = tar::Builder::new(kept);
    for entry in tar::Archive::new(all).entries()? {
        let entry = entry?;
        let (mut header, path) = (entry.header().clone(), entry.path()?.into_owned());
        if is_saved(&path) {
            kept.append_data(&mut header, path, entry)?;
        }
    }
    Ok(kept.finish()?)
}

/// Copies the volumes into temporary files in `scratch`. The cluster is paused meanwhile, so that the copies are
/// consistent. If this fails, the cluster may stay paused until [`resume`] is called. Anything that had to be left out
/// is added to `omitted`.
pub(crate) async fn save(
    identity: &str,
    scratch: &Path,
    omitted: &mut Vec<String>,
) -> anyhow::Result<(SavedVolumes, Vec<File>)> {
    let docker = &engine::connect().await?;
    ensure!(hold::current(docker, identity).await? != Some(Hold::Refill), "a restore of it has not finished");
    let found = volumes::list(docker, identity).await?;
    let names: Vec<String> = found.iter().map(|volume| volume.name.clone()).collect();
    ensure!(names.first() == Some(&engine::name_of(identity)), "this host's Docker does not have its volume");
    let nodes = nodes(identity, &names);

    let copied_whole = names.iter().filter(|name| nodes.iter().all(|(_, volume)| volume != *name));
    let mut wanted: Vec<(String, String)> = copied_whole.map(|name| (name.clone(), String::new())).collect();
    // A backup that was killed may have left the nodes paused.
    hold::release(docker, identity).await?;
    for (container, volume) in &nodes {
        let (parent, name) = PERSISTENT_VOLUMES;
        wanted.push((format!("{volume}/{parent}/{name}"), format!("{volume}/{parent}")));
        match images::export(docker, container).await {
            Ok(()) => wanted.push((format!("{volume}/{}", images::EXPORTED), volume.clone())),
            Err(error) => omitted.push(format!("the images in {container}: {error:#}")),
        }
    }
    let transfer = Transfer::of(docker, identity);
    transfer.open(identity, names.iter()).await?;
    hold::take(docker, identity, Hold::Pause).await?;
    let (mut folders, mut archives) = (Vec::new(), Vec::new());
    for (path, folder) in wanted {
        let archive = tempfile::tempfile_in(scratch)?;
        if transfer.download(&path, &archive).await.with_context(|| format!("cannot read {path}"))? {
            folders.push(folder);
            archives.push(archive);
        } else {
            // Only the folder of PersistentVolumes may be missing, because a node creates it with its first volume.
            ensure!(path.ends_with(PERSISTENT_VOLUMES.1), "{path} has gone");
        }
    }
    let minutes = hold::LONGEST_PAUSE.num_minutes();
    ensure!(
        hold::is_still_paused(docker, identity).await?,
        "it did not stay paused, or took over {minutes} minutes to read"
    );
    hold::release(docker, identity).await?;

    let kept = tempfile::tempfile_in(scratch)?;
    filter(archives.remove(0), &kept)?;
    archives.insert(0, kept);
    let volumes = found.into_iter().map(|volume| (volume.name, volume.labels)).collect();
    Ok((SavedVolumes { volumes, folders }, archives))
}

/// Undoes all that [`save`] has done to a cluster, even if it failed or was interrupted.
pub(crate) async fn resume(identity: &str) -> anyhow::Result<()> {
    let docker = &engine::connect().await?;
    if hold::current(docker, identity).await? == Some(Hold::Pause) {
        hold::release(docker, identity).await?;
    }
    let names: Vec<String> = volumes::list(docker, identity).await?.into_iter().map(|volume| volume.name).collect();
    for (container, _) in nodes(identity, &names) {
        // Ignore a failure. It means that the node is not running, and such a node has exported no images.
        let _ = images::discard(docker, &container).await;
    }
    Transfer::of(docker, identity).close().await
}

impl SavedVolumes {
    /// Whether Docker still has the original volumes that were saved, and not new ones of the same names. They may have
    /// been written to since.
    pub(crate) async fn is_intact(&self, identity: &str) -> anyhow::Result<bool> {
        let docker = &engine::connect().await?;
        let present = volumes::list(docker, identity).await?;
        let is_original = |(name, labels): &(String, HashMap<String, String>)| {
            *name == volumes::of_credentials(identity)
                || present.iter().any(|own| own.name == *name && own.labels.get(ID_LABEL) == labels.get(ID_LABEL))
        };
        Ok(self.volumes.iter().all(is_original) && hold::current(docker, identity).await? != Some(Hold::Refill))
    }

    /// Replaces the cluster's containers and volumes with the saved volumes. Call [`begin_restore`] first.
    pub(crate) async fn fill(&self, identity: &str, archives: Vec<impl Read + Send + 'static>) -> anyhow::Result<()> {
        let docker = &engine::connect().await?;
        ensure!(archives.len() == self.folders.len(), "the backup lacks a part of it");
        hold::take(docker, identity, Hold::Refill).await?;
        engine::remove_containers(docker, identity).await?;
        for volume in volumes::list(docker, identity).await? {
            engine::remove_volume(docker, &volume.name).await?;
        }
        let transfer = Transfer::of(docker, identity);
        let filled = self.unpack(docker, &transfer, identity, archives).await;
        filled.and(transfer.close().await)
    }

    async fn unpack(
        &self,
        docker: &Docker,
        transfer: &Transfer,
        identity: &str,
        archives: Vec<impl Read + Send + 'static>,
    ) -> anyhow::Result<()> {
        for (name, labels) in &self.volumes {
            ensure!(name.starts_with(&engine::name_of(identity)), "the volume {name} is not this cluster's");
            let request =
                VolumeCreateRequest { name: Some(name.clone()), labels: Some(labels.clone()), ..Default::default() };
            // If a volume of this name exists, Docker returns it and reports no error. The cluster's own volumes have
            // all been removed, so one with other labels must belong to someone else.
            let made = docker.create_volume(request).await?;
            ensure!(made.labels == *labels, "a volume named {name} exists and is not Berth's");
        }
        transfer.open(identity, self.volumes.iter().map(|(name, _)| name)).await?;
        for (folder, archive) in self.folders.iter().zip(archives) {
            if folder.contains('/') {
                transfer.make_folder(folder).await?;
            }
            transfer.upload(folder, archive).await?;
        }
        Ok(())
    }
}

/// Puts a hold on a cluster, so that workers leave it alone until [`end_restore`]. Returns whether it has volumes that
/// would be replaced.
pub(crate) async fn begin_restore(identity: &str) -> anyhow::Result<bool> {
    let docker = &engine::connect().await?;
    // Volumes that an unfinished restore has left are incomplete, so they do not count as data. If this restore is
    // abandoned too, the cluster must not be started from them.
    let is_unfinished = hold::current(docker, identity).await? == Some(Hold::Refill);
    let has_data = !is_unfinished && !volumes::list(docker, identity).await?.is_empty();
    let taken = hold::take(docker, identity, if has_data { Hold::Pause } else { Hold::Refill }).await;
    if taken.is_err() && has_data {
        hold::release(docker, identity).await?;
    }
    taken.map(|()| has_data)
}

/// Releases the hold of [`begin_restore`], so that a worker may start the cluster.
pub(crate) async fn end_restore(identity: &str) -> anyhow::Result<()> {
    hold::release(&engine::connect().await?, identity).await
}
