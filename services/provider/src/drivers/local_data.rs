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

/// The file with a random text that is new for each store. It tells a cluster from one that was made again empty.
const STORE_ID: &str = "store-id";
/// The files that are saved beside the store. The key that signs tokens and the trusted issuers are not among them, so
/// that no credential which was revoked after the backup works again.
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

/// Says so if the cluster in this folder has no data.
pub(super) fn missing(folder: &Path) -> Option<String> {
    let has_store = ControlPlane::self_contained(folder).has_store();
    (!has_store).then(|| "its etcd data was gone from its worker's state folder".into())
}

/// Whether it has no data, and a restore has built some that it has yet to put in place.
pub(super) fn awaits_restore(folder: &Path) -> bool {
    missing(folder).is_some() && staging(folder).exists()
}

/// Kills the servers whose folder was deleted under them. No pid file leads to them, and they would run for ever.
async fn kill_lost(folder: &Path) -> anyhow::Result<()> {
    files::private_dir(folder.parent().unwrap_or(folder))?;
    Daemon::kill_lost(folder).await;
    Ok(())
}

/// Makes a folder fit for its servers to start in, whatever was deleted from it.
pub(super) async fn prepare(folder: &Path) -> anyhow::Result<()> {
    kill_lost(folder).await?;
    let servers = ControlPlane::self_contained(folder);
    if !servers.has_store() {
        servers.stop().await?;
        files::write(&folder.join(STORE_ID), berth_host::random_secret())?;
    }
    Ok(())
}

/// Leaves no process and no file. Returns whether the folder existed.
pub(super) async fn destroy(folder: &Path) -> anyhow::Result<bool> {
    let existed = folder.exists();
    kill_lost(folder).await?;
    ControlPlane::self_contained(folder).destroy().await.map(|()| existed)
}

/// What a backup holds of a `local` cluster, beside its store.
#[derive(Serialize, Deserialize)]
pub struct SavedFolder {
    files: BTreeMap<String, String>,
}

/// Writes the cluster's store, as of one moment, to a file. The cluster goes on serving.
pub(super) async fn save(folder: &Path, store: &File) -> anyhow::Result<SavedFolder> {
    let servers = ControlPlane::self_contained(folder);
    ensure!(servers.has_store(), "its data is gone");
    servers.save_store(BufWriter::new(store)).await?;
    let read = |name: &str| {
        let text = fs::read_to_string(folder.join(name)).with_context(|| format!("cannot read its {name}"))?;
        anyhow::Ok((name.to_owned(), text))
    };
    let present = SAVED_FILES.into_iter().filter(|name| folder.join(name).exists());
    Ok(SavedFolder { files: present.map(read).collect::<Result<_, _>>()? })
}

/// Where a cluster is rebuilt, beside its folder.
pub(super) fn staging(folder: &Path) -> PathBuf {
    folder.with_extension("restoring")
}

impl SavedFolder {
    /// Whether the folder still has the store that was saved, with whatever was written to it since.
    pub(super) fn is_intact(&self, folder: &Path) -> bool {
        let id = fs::read_to_string(folder.join(STORE_ID)).ok();
        missing(folder).is_none() && id.as_ref() == self.files.get(STORE_ID)
    }

    /// Builds the cluster in its [`staging`] folder.
    pub(super) async fn stage(&self, folder: &Path, store: impl Read) -> anyhow::Result<()> {
        let staging = staging(folder);
        destroy(&staging).await?;
        let servers = ControlPlane::self_contained(&staging);
        servers.stage_saved_store(BufReader::new(store)).await?;
        servers.swap_store().await?;
        for (name, text) in self.files.iter().filter(|(name, _)| SAVED_FILES.contains(&name.as_str())) {
            files::write(&staging.join(name), text)?;
        }
        Ok(())
    }
}

/// Puts the staged cluster in the place of whatever the folder holds. A worker then starts it.
pub(super) async fn commit(folder: &Path) -> anyhow::Result<()> {
    destroy(folder).await?;
    fs::rename(staging(folder), folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let address = ControlPlane::self_contained(folder).address()?;
    let taken = ports::of_local_clusters(folder.parent().unwrap_or(folder), Some(folder));
    if address.is_some_and(|(address, port)| taken.contains(&port) || check_free(address, port).is_err()) {
        // Every kubeconfig for it is issued again anyway.
        ControlPlane::self_contained(folder).give_up_port()?;
    }
    Ok(())
}
