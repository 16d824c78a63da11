//! Changes the owner of files that root has written in the state folder, so that the other containers can read them.

use std::{os::unix::fs::lchown, path::Path};

use anyhow::Context as _;
use berth_host::files;

/// The image's user, as which most containers run.
pub const SERVICE_USER: u32 = 65532;
/// The user of the containers that need Docker's socket.
pub const ROOT: u32 = 0;

/// Like `chown -R ID:ID`. It does not follow symbolic links.
pub fn chown_all(path: &Path, id: u32) -> anyhow::Result<()> {
    match lchown(path, Some(id), Some(id)) {
        // A missing file is no error, because a running server may remove its files at any time.
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot change the owner of {}", path.display()))
        }
        _ if path.is_symlink() => Ok(()),
        _ => files::entries(path).iter().try_for_each(|entry| chown_all(entry, id)),
    }
}
