//! Where the data of snapshots is kept: a folder in the state folder for `local`, and a volume for `docker`. Each is
//! named for its ClusterSnapshot's uid.

use std::path::{Path, PathBuf};

use berth_host::{ControlPlane, files};
use berth_model::kinds::SnapshotSource;

use super::docker;
pub use super::docker::snapshot::remove_all as remove_all_from_docker;
use crate::options::Options;

fn folder(state: &Path, uid: &str) -> PathBuf {
    state.join("snapshots").join(uid)
}

/// The file with the objects of a `local` cluster's snapshot.
pub(super) fn objects_file(state: &Path, uid: &str) -> PathBuf {
    folder(state, uid).join("objects")
}

/// Saves a running cluster, replacing whatever an earlier attempt has left. Returns the snapshot's size in bytes.
pub(crate) async fn save(options: &Options, uid: &str, source: &SnapshotSource) -> anyhow::Result<u64> {
    if source.driver == "docker" {
        return docker::snapshot::save(options, uid, source).await;
    }
    files::remove(&folder(&options.folder, uid))?;
    let servers = ControlPlane::self_contained(&Options::clusters_folder(&options.folder).join(&source.identity));
    servers.save_snapshot(&objects_file(&options.folder, uid), &source.identity, false).await
}

/// Removes a snapshot's data. If `is_unfinished`, it also undoes what the interrupted save did to the cluster, such as
/// pausing its containers.
pub(crate) async fn remove(
    options: &Options,
    uid: &str,
    source: &SnapshotSource,
    is_unfinished: bool,
) -> anyhow::Result<()> {
    if source.driver != "docker" {
        return files::remove(&folder(&options.folder, uid));
    }
    if is_unfinished {
        docker::snapshot::resume(&source.identity).await?;
    }
    docker::snapshot::remove(uid).await
}
