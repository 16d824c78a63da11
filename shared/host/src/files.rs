//! Files that only their owner can read, and that are never seen half written.

use std::{
    fs,
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::Context as _;
use serde::{Serialize, de::DeserializeOwned};

/// Creates a folder and any missing parents, with mode 0700.
pub fn private_dir(path: &Path) -> anyhow::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot make the folder {}", path.display()))
}

/// Atomically creates or replaces a file, with mode 0600. Returns whether its contents changed.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> anyhow::Result<bool> {
    if fs::read(path).is_ok_and(|old| old == contents.as_ref()) {
        return Ok(false);
    }
    stage(path, contents.as_ref())?.persist(path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(true)
}

/// Reads a file, and creates it first if it does not exist. If two callers race to create it, both read the winner's
/// contents.
pub fn read_or_create(path: &Path, make: impl FnOnce() -> anyhow::Result<String>) -> anyhow::Result<String> {
    if !path.exists()
        && let Err(error) = stage(path, make()?.as_bytes())?.persist_noclobber(path)
        && error.error.kind() != ErrorKind::AlreadyExists
    {
        return Err(error.error).with_context(|| format!("cannot write {}", path.display()));
    }
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn stage(path: &Path, contents: &[u8]) -> anyhow::Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    private_dir(folder)?;
    let staged = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file().sync_all().map(|()| file)
    };
    staged().with_context(|| format!("cannot write {}", path.display()))
}

/// Like [`write`], as JSON.
pub fn write_json(path: &Path, value: &impl Serialize) -> anyhow::Result<bool> {
    write(path, serde_json::to_string_pretty(value)? + "\n")
}

/// Reads a JSON file; `None` if there is none.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let about = || format!("cannot read {}", path.display());
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => serde_json::from_slice(&bytes.with_context(about)?).with_context(about),
    }
}

/// Removes a file or a whole folder, if it exists.
pub fn remove(path: &Path) -> anyhow::Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// Whether this user can write another mebibyte to a path's file system. A path that does not exist counts as having
/// room, so that whoever uses it reports the real error.
pub fn has_room(path: &Path) -> bool {
    let Ok(disk) = rustix::fs::statvfs(path) else { return true };
    let blocks = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
    // A file system without a limit reports no blocks at all.
    disk.f_blocks == 0 || blocks.saturating_mul(disk.f_frsize) >= 1 << 20
}

/// The entries of a folder, sorted; none if there is no such folder.
pub fn entries(folder: &Path) -> Vec<std::path::PathBuf> {
    let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort();
    entries
}
