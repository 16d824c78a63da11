//! Copies the admin's and the teams' credentials from the state volume to the host's BERTH_DIR.
//!
//! The copies must belong to the host's user, and only root can change a file's owner. So the containers `setup` and
//! `renewer`, which run as root, do the copying, and the container `plane` asks for it through a file in the volume.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    os::unix::fs::{MetadataExt, lchown},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use berth_bus::Role;
use berth_host::{files, random_secret};
use berth_kube::Login;
use berth_model::{DnsLabel, well_known};
use tokio::time::sleep;

use super::{
    bus::has_own_container,
    ownership::{SERVICE_USER, chown_all},
    router,
    wait::{POLL, wait},
};
use crate::state::{Hosting, Settings, StateFolder};

/// The file in BERTH_DIR that lists the copies. Only those are ever removed, since the user may keep other files there.
pub const INDEX: &str = "exported.json";
/// The folder in BERTH_DIR in which workers record the clusters of drivers that cannot list their own.
const RECORDS: &str = "made";
/// The file in the state folder by which a command asks for an export. It holds a random id.
const REQUEST: &str = "export-request";
/// The file in the state folder that holds the [`Response`] to the last request.
const RESPONSE: &str = "export-response.json";

/// A request's id, and the error if the export failed.
type Response = (String, Option<String>);

/// Where the copies go, and for whom.
pub struct Export {
    /// The host's BERTH_DIR, as it is mounted in this container.
    pub folder: PathBuf,
    /// A file that belongs to the user who ran Compose. If Docker has created BERTH_DIR, root owns that folder, and the
    /// copies are given to this file's owner instead.
    pub owner_of: PathBuf,
    /// The port on which Compose publishes the planes on the host.
    pub api_port: u16,
}

impl Export {
    /// The contents of each copy, by its path relative to the folder. A kubeconfig for a plane that Berth runs is
    /// rewritten to go through the router's published port.
    fn desired_copies(&self, state: &StateFolder, settings: &Settings) -> anyhow::Result<BTreeMap<PathBuf, Vec<u8>>> {
        let relative = StateFolder { path: PathBuf::new() };
        let mut verbatim = vec![relative.kubeconfig(&DnsLabel::platform()), relative.bus_context()];
        let groups = settings.groups.iter().cloned().map(Role::Provider).filter(|role| !has_own_container(role));
        verbatim.extend(groups.map(|role| relative.role_folder(&role).join("bus.json")));
        let tenant_planes = settings.own_planes().filter(|plane| !plane.is_platform());
        let mut routed: Vec<_> =
            tenant_planes.map(|plane| (relative.kubeconfig(plane), plane, well_known::ADMIN_USER)).collect();
        for (team, (plane, _)) in settings.users.iter().filter_map(|(team, user)| Some((team, user.scope.as_ref()?))) {
            let folder = relative.user_folder(team);
            verbatim.push(folder.join("bus.json"));
            match settings.planes.get(plane) {
                Some(Hosting::Own) => routed.push((folder.join("kubeconfig"), plane, team)),
                _ => verbatim.push(folder.join("kubeconfig")),
            }
        }

        // Skip a missing file: an interrupted command can leave a team or a plane in the settings without one.
        let read = |path: &Path| {
            let file = state.path.join(path);
            let contents = file.exists().then(|| std::fs::read(&file)).transpose();
            contents.with_context(|| format!("cannot read {}", file.display()))
        };
        let mut copies = BTreeMap::new();
        for path in verbatim {
            copies.extend(read(&path)?.map(|contents| (path, contents)));
        }
        for (path, plane, user) in routed {
            let Some(contents) = read(&path)? else { continue };
            let login = Login {
                server: format!("https://127.0.0.1:{}", self.api_port),
                server_name: (!plane.is_platform()).then(|| router::server_name(plane)),
                // A kubeconfig that was restored from a backup may name an older certificate authority.
                ca: Some(state.control_plane(plane).authority()?.certificate),
                ..Login::parse(&contents)?
            };
            copies.insert(path, login.to_yaml(&format!("berth-{plane}"), user).into());
        }
        Ok(copies)
    }

    /// Brings BERTH_DIR up to date.
    pub fn write(&self, state: &StateFolder) -> anyhow::Result<()> {
        let owner_of = |path: &Path| {
            let meta = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
            anyhow::Ok((meta.uid(), meta.gid()))
        };
        let folder_owner = Some(owner_of(&self.folder)?).filter(|(uid, _)| *uid != 0);
        let (uid, gid) = folder_owner.map_or_else(|| owner_of(&self.owner_of), Ok)?;
        let chown_to_user = |path: &Path| {
            for path in path.ancestors().map(|path| self.folder.join(path)) {
                // Call chown only when needed. A folder that is shared with Docker's virtual machine maps the owner by
                // itself, and may refuse any chown.
                if path.symlink_metadata()?.uid() != uid {
                    lchown(&path, Some(uid), Some(gid)).context(
                        "cannot give the files in BERTH_DIR to its owner. Choose a folder whose file system allows chown",
                    )?;
                }
            }
            anyhow::Ok(())
        };
        let put = |path: &Path, contents: &[u8]| {
            let written = files::write(&self.folder.join(path), contents);
            written.context("cannot write in BERTH_DIR. Choose a folder that Docker can mount for writing")?;
            chown_to_user(path)
        };

        let copies = self.desired_copies(state, &state.read_settings()?.context("the set-up has not run")?)?;
        index(&self.folder)?
            .iter()
            .filter(|old| !copies.contains_key(*old))
            .try_for_each(|old| remove(&self.folder, old))?;
        put(Path::new(INDEX), &serde_json::to_vec_pretty(&copies.keys().collect::<Vec<_>>())?)?;
        for folder in ["drivers", RECORDS] {
            files::private_dir(&self.folder.join(folder))?;
            chown_to_user(Path::new(folder))?;
        }
        copies.iter().try_for_each(|(path, contents)| put(path, contents))
    }

    /// Brings BERTH_DIR up to date whenever [`refresh`] asks for it.
    pub async fn serve(&self, state: &StateFolder) -> Infallible {
        let mut served = None;
        loop {
            sleep(POLL).await;
            let request = std::fs::read_to_string(state.path.join(REQUEST)).ok();
            let Some(request) = request.filter(|request| Some(request) != served.as_ref()) else { continue };
            served = Some(request.clone());
            let response: Response = (request, self.write(state).err().map(|error| format!("{error:#}")));
            let file = state.path.join(RESPONSE);
            if let Err(error) = files::write_json(&file, &response).and_then(|_| chown_all(&file, SERVICE_USER)) {
                tracing::error!("{error:#}");
            }
        }
    }
}

/// Asks the container `renewer` to bring BERTH_DIR up to date, and waits until it has. This function is called in the
/// container `plane`.
pub async fn refresh(state: &StateFolder) -> anyhow::Result<()> {
    // The lock keeps another command's request from replacing this one.
    let (_lock, request) = (state.lock()?, random_secret());
    files::write(&state.path.join(REQUEST), &request)?;
    let response = || files::read_json::<Response>(&state.path.join(RESPONSE)).map(Option::unwrap_or_default);
    let is_answered = async || {
        ensure!(response()?.0 == request, "the container renewer does not answer");
        Ok(())
    };
    let result =
        wait(is_answered).await.and_then(|()| response()?.1.map_or(Ok(()), |error| Err(anyhow::anyhow!(error))));
    result.context("the change is made, but BERTH_DIR is out of date until the next `docker compose up --wait`")
}

/// The copies that [`INDEX`] lists and that still exist. The user can edit that file, so paths that would lead out of
/// the folder are ignored.
fn index(folder: &Path) -> anyhow::Result<BTreeSet<PathBuf>> {
    let mut paths: BTreeSet<PathBuf> = files::read_json(&folder.join(INDEX))?.unwrap_or_default();
    paths.retain(|path| path.components().all(|part| matches!(part, Component::Normal(_))));
    paths.retain(|path| folder.join(path).is_file());
    Ok(paths)
}

/// Removes a copy, and the folders that this leaves empty.
fn remove(folder: &Path, path: &Path) -> anyhow::Result<()> {
    files::remove(&folder.join(path))?;
    for parent in path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()) {
        let _ = std::fs::remove_dir(folder.join(parent));
    }
    Ok(())
}

/// Removes all that Compose has put into BERTH_DIR, unless `berth up` has taken the folder over since.
pub fn remove_all(folder: &Path) -> anyhow::Result<()> {
    if folder.join("settings.json").exists() || !folder.join(INDEX).exists() {
        return Ok(());
    }
    index(folder)?.iter().try_for_each(|path| remove(folder, path))?;
    for record in berth_provider::drivers::Found::recorded(folder) {
        berth_terminal::waiting(format!("{} stays in {}, and is forgotten", record.identity, record.place));
        files::remove(&folder.join(RECORDS).join(record.identity))?;
    }
    for subfolder in ["drivers", RECORDS] {
        // This fails if the folder still holds files that are not Berth's, and then it should stay.
        let _ = std::fs::remove_dir(folder.join(subfolder));
    }
    files::remove(&folder.join(INDEX))
}
