//! Makes a backup: the etcd data of each plane that Berth runs, and the files that cannot be generated again.

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context as _, ensure};
use berth_host::{Archive, ControlPlane, Entry, SavedPlane};
use berth_install::{Hosting, Settings, StateFolder, compose::Project};
use berth_model::DnsLabel;

/// Returns the contents of a backup file, which holds every credential. Berth may be running or stopped.
pub async fn create(state: &StateFolder) -> anyhow::Result<Vec<u8>> {
    match Project::of(state).await? {
        Some(project) => create_in_container(&project).await,
        None => Ok(read_state(state).await?.to_bytes()),
    }
}

/// Whether a backup may be written to this path: it does not exist, is an empty file, or is an older backup. A mistyped
/// name must not overwrite anything else.
pub fn may_overwrite(file: &Path) -> bool {
    let mut start = Vec::new();
    let mut read = || std::fs::File::open(file).and_then(|file| file.take(64).read_to_end(&mut start));
    !file.exists() || file.is_file() && read().is_ok() && (start.is_empty() || Archive::is_recognized(&start))
}

/// The files that a backup includes, relative to the state folder.
pub(crate) fn included_files(settings: &Settings) -> Vec<PathBuf> {
    let state = StateFolder { path: PathBuf::new() };
    let mut paths = ["settings.json", "host-id", "bus/ca.json", "authentication.yaml"].map(PathBuf::from).to_vec();
    for (plane, hosting) in &settings.planes {
        match hosting {
            Hosting::Own => paths.extend(ControlPlane::IDENTITY.map(|name| server_file(plane, name))),
            Hosting::External => paths.push(state.watcher_kubeconfig(plane)),
        }
    }
    paths.extend(settings.users.keys().map(|user| state.user_folder(user).join("kubeconfig")));
    paths
}

/// A file of a plane's servers, relative to the state folder.
pub(crate) fn server_file(plane: &DnsLabel, name: &str) -> PathBuf {
    StateFolder { path: PathBuf::new() }.plane_folder(plane).join("server").join(name)
}

/// Under Compose the state is in volumes, so `berth backup` has to run in the container that mounts them.
async fn create_in_container(project: &Project) -> anyhow::Result<Vec<u8>> {
    let mut command = project.berth();
    let child = command.args(["backup", "-"]).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "the backup failed in the plane's container");
    Archive::from_bytes(&output.stdout).context("what the plane's container sent cannot be used")?;
    Ok(output.stdout)
}

async fn read_state(state: &StateFolder) -> anyhow::Result<Archive> {
    let (_lock, settings) = state.open()?;
    crate::audit_archive::await_current(state).await;
    let mut archive = Archive { time: chrono::Utc::now().timestamp(), ..Archive::default() };
    let mut planes: Vec<_> = settings.planes.iter().collect();
    // The platform plane is read last. Otherwise a tenant plane could show a request as granted on a Cluster that the
    // backup lacks.
    planes.sort_by_key(|(plane, _)| plane.is_platform());
    for (plane, hosting) in planes {
        if *hosting == Hosting::External {
            berth_terminal::waiting(format!("plane {plane} is not run by Berth, and needs a backup of its own"));
            continue;
        }
        let (servers, about) = (state.control_plane(plane), || format!("cannot save plane {plane}"));
        let kubernetes = servers.version()?.context("it has never served").with_context(about)?;
        let entries = servers.read_store().await.with_context(about)?;
        ensure!(!entries.is_empty(), "{}: its store is empty", about());
        berth_terminal::acting(format!("saving {} objects of plane {plane}", entries.len()));
        archive.planes.push(SavedPlane { name: plane.to_string(), kubernetes, entries });
    }
    ensure!(!archive.planes.is_empty(), "Berth runs no plane itself, so there is nothing to save");
    for path in included_files(&settings).into_iter().filter(|path| state.path.join(path).exists()) {
        let value = std::fs::read(state.path.join(&path)).with_context(|| format!("cannot read {}", path.display()))?;
        archive.files.push(Entry { key: path.into_os_string().into_encoded_bytes(), value });
    }
    Ok(archive)
}
