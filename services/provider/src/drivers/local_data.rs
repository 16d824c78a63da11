//! A `local` cluster's data: noticing that it is gone, removing it, saving it and putting it back.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufReader, BufWriter, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use berth_host::{ControlPlane, Daemon, check_free, files};
use serde::{Deserialize, Serialize};

use super::{found::ORIGIN_FILE, ports, simulated};

/// The file with a random id that is generated for each new etcd store. It distinguishes the original cluster from one
/// that was recreated empty.
const STORE_ID: &str = "store-id";
/// The files that a backup holds in addition to etcd's data. The token signing key and the trusted OIDC issuers are
/// left out, so that a restore does not revive credentials that were revoked after the backup.
const SAVED_FILES: [&str; 9] = [
    "ca.json",
    "proxy-ca.json",
    ControlPlane::RECORD,
    STORE_ID,
    ORIGIN_FILE,
    simulated::RECORD,
    simulated::EGRESS_FILE,
    super::local::OPTIONS_FILE,
    ControlPlane::WAKE_PROXY_KEY,
];

/// Returns a message if the cluster in this folder has no etcd data.
pub(super) fn missing(folder: &Path) -> Option<String> {
    let has_store = ControlPlane::self_contained(folder).has_store();
    (!has_store).then(|| "its etcd data was gone from its worker's state folder".into())
}

/// Whether the cluster has no data, and a restore has staged data for it that is not yet moved into place.
pub(super) fn awaits_restore(folder: &Path) -> bool {
    missing(folder).is_some() && staging(folder).exists()
}

/// Kills the servers whose folder was deleted while they ran. Their pid files are gone, so nothing else would ever stop
/// them.
async fn kill_orphans(folder: &Path) -> anyhow::Result<()> {
    files::private_dir(folder.parent().unwrap_or(folder))?;
    Daemon::kill_orphans(folder).await;
    Ok(())
}

/// Prepares a cluster's folder for starting its servers, even if some or all of its files were deleted.
pub(super) async fn prepare(folder: &Path) -> anyhow::Result<()> {
    kill_orphans(folder).await?;
    let plane = ControlPlane::self_contained(folder);
    if !plane.has_store() {
        plane.stop().await?;
        files::write(&folder.join(STORE_ID), berth_host::random_secret())?;
    }
    Ok(())
}

/// Kills the cluster's processes and deletes its folder. Returns whether the folder existed.
pub(super) async fn destroy(folder: &Path) -> anyhow::Result<bool> {
    let existed = folder.exists();
    kill_orphans(folder).await?;
    ControlPlane::self_contained(folder).destroy().await.map(|()| existed)
}

/// What a backup holds of a `local` cluster, in addition to its etcd data.
#[derive(Serialize, Deserialize)]
pub struct SavedFolder {
    files: BTreeMap<String, String>,
}

/// Writes a consistent copy of the cluster's etcd data to a file. The cluster keeps serving meanwhile.
pub(super) async fn save(folder: &Path, store: &File) -> anyhow::Result<SavedFolder> {
    let plane = ControlPlane::self_contained(folder);
    ensure!(plane.has_store(), "its data is gone");
    plane.save_store(BufWriter::new(store)).await?;
    let read = |name: &str| {
        let text = fs::read_to_string(folder.join(name)).with_context(|| format!("cannot read its {name}"))?;
        anyhow::Ok((name.to_owned(), text))
    };
    let present = SAVED_FILES.into_iter().filter(|name| folder.join(name).exists());
    Ok(SavedFolder { files: present.map(read).collect::<Result<_, _>>()? })
}

/// The folder, next to the cluster's own, in which a restore builds the cluster before moving it into place.
pub(super) fn staging(folder: &Path) -> PathBuf {
    folder.with_extension("restoring")
}

impl SavedFolder {
    /// Whether the folder still has the etcd store that was backed up, and not a new one. The store may have been
    /// written to since.
    pub(super) fn is_intact(&self, folder: &Path) -> bool {
        let id = fs::read_to_string(folder.join(STORE_ID)).ok();
        missing(folder).is_none() && id.as_ref() == self.files.get(STORE_ID)
    }

    /// Builds the cluster in its [`staging`] folder.
    pub(super) async fn stage(&self, folder: &Path, store: impl Read) -> anyhow::Result<()> {
        let staging = staging(folder);
        destroy(&staging).await?;
        let plane = ControlPlane::self_contained(&staging);
        plane.stage_saved_store(BufReader::new(store)).await?;
        plane.swap_store().await?;
        for (name, text) in self.files.iter().filter(|(name, _)| SAVED_FILES.contains(&name.as_str())) {
            files::write(&staging.join(name), text)?;
        }
        Ok(())
    }
}

/// Replaces the cluster's folder with the staged one. A worker then starts the cluster.
pub(super) async fn commit(folder: &Path) -> anyhow::Result<()> {
    destroy(folder).await?;
    fs::rename(staging(folder), folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let address = ControlPlane::self_contained(folder).address()?;
    let taken = ports::of_local_clusters(folder.parent().unwrap_or(folder), Some(folder));
    if address.is_some_and(|(address, port)| taken.contains(&port) || check_free(address, port).is_err()) {
        // The saved port is taken. A new one is safe, because all kubeconfigs are issued again after a restore.
        ControlPlane::self_contained(folder).give_up_port()?;
    }
    Ok(())
}
