//! Tells whether the state folder is on the user's host, or is the volume that Compose's container `plane` mounts.

use std::path::{Path, PathBuf};

/// The environment variable that is set only in the container `plane`. It holds the path of BERTH_DIR on the host.
pub(crate) const HOST_FOLDER: &str = "BERTH_COMPOSE_DIR";

/// Whether this process runs in Compose's container `plane`.
pub fn is_plane_container() -> bool {
    std::env::var_os(HOST_FOLDER).is_some()
}

/// The path under which the user finds a file of the state folder. Under Compose, that is the copy on the host.
pub(crate) fn path_on_host(state_folder: &Path, path: &Path) -> PathBuf {
    match (std::env::var_os(HOST_FOLDER), path.strip_prefix(state_folder)) {
        (Some(folder), Ok(relative)) => Path::new(&folder).join(relative),
        _ => path.into(),
    }
}
