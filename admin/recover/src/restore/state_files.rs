//! Writes a backup's keys, certificates and settings back into the state folder.

use std::path::{Path, PathBuf};

use berth_host::{ControlPlane, check_free, files};
use berth_install::{Settings, StateFolder};
use berth_model::DnsLabel;

use super::backup_file::{Backup, PORT_FILE};
use crate::backup::{included_files, server_file};

/// For `berth up`: restores the files that are lost or differ, so that the kubeconfigs and bus contexts that users hold
/// still work. `current` holds the folder's settings if the backup was made from this same installation, and is `None`
/// otherwise.
pub fn restore_on_host(backup: &Backup, state: &StateFolder, current: Option<&Settings>) -> anyhow::Result<()> {
    let intact = backup.planes.iter().filter(|plane| backup.has_same_keys(state, plane));
    let intact: Vec<PathBuf> = intact.map(|plane| server_file(plane, "")).collect();
    let still_needed = current.map(included_files);
    for path in included_files(&backup.settings) {
        let is_restored = match &still_needed {
            None => true,
            Some(_) if path.starts_with("planes") && !intact.iter().any(|plane| path.starts_with(plane)) => true,
            // The restored `local` Clusters are pinned to this host id, and a worker with a different id would not
            // claim them.
            Some(_) if path == Path::new("host-id") => true,
            Some(needed) => needed.contains(&path) && !state.path.join(&path).exists(),
        };
        if is_restored {
            restore_file(backup, state, &path)?;
        }
    }
    for plane in &backup.planes {
        if let Some((address, port)) = state.control_plane(plane).address()?
            && check_free(address, port).is_err()
        {
            berth_terminal::waiting(format!(
                "port {port} is taken, so plane {plane} gets another, and new kubeconfigs"
            ));
            files::remove(&state.path.join(server_file(plane, PORT_FILE)))?;
        }
    }
    if current.is_none() {
        let mut settings = backup.settings.clone();
        settings.ports.retain(|_, port| check_free(backup.settings.listen.address, *port).is_ok());
        state.save(&settings)?;
    }
    Ok(())
}

/// For Compose: restores the platform plane's token signing key, and the files of the tenant planes and the teams.
/// The platform plane keeps its certificate authority, which has signed the other containers' credentials.
pub fn restore_in_container(
    backup: &Backup,
    state: &StateFolder,
    settings: &Settings,
    is_same_installation: bool,
) -> anyhow::Result<()> {
    let platform = DnsLabel::platform();
    restore_file(backup, state, &server_file(&platform, ControlPlane::ACCOUNTS_KEY))?;
    let kept: [PathBuf; 4] = ["settings.json".into(), "host-id".into(), "bus".into(), server_file(&platform, "")];
    for path in included_files(settings).iter().filter(|path| !kept.iter().any(|kept| path.starts_with(kept))) {
        if !is_same_installation || !state.path.join(path).exists() {
            restore_file(backup, state, path)?;
        }
    }
    Ok(())
}

fn restore_file(backup: &Backup, state: &StateFolder, path: &Path) -> anyhow::Result<()> {
    backup.archive.file(path).map_or(Ok(()), |contents| files::write(&state.path.join(path), contents).map(drop))
}
