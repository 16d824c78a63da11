//! The paths in the state folder, its lock, and its settings file.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use berth_bus::Role;
use berth_host::{ControlPlane, files};
use berth_kube::Api;
use berth_model::DnsLabel;

use super::{location, settings::Settings};

/// The state folder's `.gitignore`, which keeps its credentials out of a repository that it may be in.
const IGNORE_ALL: &str = "*\n";

/// The state folder (`BERTH_DIR`), with the paths of the files in it.
#[derive(Clone)]
pub struct StateFolder {
    /// Its path.
    pub path: PathBuf,
}

impl StateFolder {
    /// The files and folders that an installation writes in the state folder, and that a purge deletes. `drivers/` is
    /// not among them, since it holds the admin's own programs.
    pub const OWN: [&str; 16] = [
        "clusters",
        "snapshots",
        "made",
        "planes",
        "nats",
        "bus",
        "services",
        "users",
        "run",
        "logs",
        "kubeconfig",
        "bus.json",
        "host-id",
        "settings.json",
        ".gitignore",
        ".lock",
    ];

    /// The admin's bus context.
    pub fn bus_context(&self) -> PathBuf {
        self.path.join("bus.json")
    }

    /// A plane's admin kubeconfig.
    pub fn kubeconfig(&self, plane: &DnsLabel) -> PathBuf {
        if plane.is_platform() { self.path.join("kubeconfig") } else { self.plane_folder(plane).join("kubeconfig") }
    }

    /// The folder of a plane that Berth runs.
    pub fn plane_folder(&self, plane: &DnsLabel) -> PathBuf {
        self.path.join("planes").join(&**plane)
    }

    /// The servers of a plane that Berth runs, whether or not they exist yet.
    pub fn control_plane(&self, plane: &DnsLabel) -> ControlPlane {
        ControlPlane::new(&self.plane_folder(plane).join("server"), &self.logs(), &format!("{plane}-"))
    }

    /// The folder with one service's credentials and nothing else, so that its container can mount it without seeing
    /// any other service's.
    pub fn role_folder(&self, role: &Role) -> PathBuf {
        self.path.join("services").join(role.to_string())
    }

    /// The kubeconfig of a plane's watcher.
    pub fn watcher_kubeconfig(&self, plane: &DnsLabel) -> PathBuf {
        self.role_folder(&Role::Watcher(plane.clone())).join("kubeconfig")
    }

    /// The folder with a team's credentials.
    pub fn user_folder(&self, user: &DnsLabel) -> PathBuf {
        self.path.join("users").join(&**user)
    }

    /// The folder with the processes' logs.
    pub fn logs(&self) -> PathBuf {
        self.path.join("logs")
    }

    /// The path to show the user for a file in this folder. Under Compose, that is the path of its copy on the host.
    pub fn path_on_host(&self, path: &Path) -> PathBuf {
        location::path_on_host(&self.path, path)
    }

    fn settings_file(&self) -> PathBuf {
        self.path.join("settings.json")
    }

    /// Creates the folder if it is missing, and locks it against other commands until the returned file is dropped.
    pub fn lock(&self) -> anyhow::Result<File> {
        files::private_dir(&self.path)?;
        let lock = File::create(self.path.join(".lock"))
            .with_context(|| format!("cannot write in {}", self.path.display()))?;
        if lock.try_lock().is_err() {
            berth_terminal::waiting("another berth command is using the state folder");
            lock.lock()?;
        }
        Ok(lock)
    }

    /// Like [`Self::lock`], for a folder that exists, and without waiting.
    pub fn try_lock(&self) -> Option<File> {
        File::open(self.path.join(".lock")).ok().filter(|lock| lock.try_lock().is_ok())
    }

    /// The settings; `None` before the first start.
    pub fn read_settings(&self) -> anyhow::Result<Option<Settings>> {
        let settings: Option<Settings> = files::read_json(&self.settings_file())?;
        ensure!(
            settings.as_ref().is_none_or(Settings::is_understood),
            "{} was written by a newer Berth",
            self.settings_file().display()
        );
        Ok(settings)
    }

    /// The saved settings, or new ones if there are none. It fails for a folder that has no settings but holds files
    /// that Berth would overwrite.
    pub fn settings_or_new(&self) -> anyhow::Result<Settings> {
        if let Some(settings) = self.read_settings()? {
            return Ok(settings);
        }
        let is_taken = |name: &&&str| {
            **name != ".lock"
                && (self.path.join(name).is_file()
                    || !files::entries(&self.path.join(name))
                        .iter()
                        .all(|entry| entry.is_dir() && files::entries(entry).is_empty()))
        };
        if let Some(name) = Self::OWN.iter().find(is_taken) {
            anyhow::bail!(
                "{} already holds {name}, from Compose or something else. Set BERTH_DIR to a folder of Berth's own",
                self.path.display()
            );
        }
        Ok(Settings::default())
    }

    /// Locks the folder and reads the settings. It fails if there is no installation.
    pub fn open(&self) -> anyhow::Result<(File, Settings)> {
        let missing = || {
            format!(
                "{} holds no installation of `berth up` or `berth init`. Start one, or set BERTH_DIR",
                self.path.display()
            )
        };
        // Check before locking, because locking would create the folder. Read again once the lock is held, because the
        // previous holder may have changed the settings.
        self.read_settings()?.with_context(missing)?;
        let lock = self.lock()?;
        Ok((lock, self.read_settings()?.with_context(missing)?))
    }

    /// Writes the settings. The caller holds the lock.
    pub fn save(&self, settings: &Settings) -> anyhow::Result<()> {
        files::write_json(&self.settings_file(), settings)?;
        files::write(&self.path.join(".gitignore"), IGNORE_ALL).map(drop)
    }

    /// Whether [`Self::save`] has ever written here. The `.gitignore` shows that even if the settings have been lost.
    pub fn was_saved(&self) -> bool {
        std::fs::read_to_string(self.path.join(".gitignore")).is_ok_and(|text| text == IGNORE_ALL)
    }

    /// Connects to a plane as its admin, with the given kubeconfig or else the one in the state folder.
    pub async fn admin(&self, plane: &DnsLabel, given: Option<&Path>) -> anyhow::Result<Api> {
        // Under Compose, the platform plane's kubeconfig names a port of the host, which a container cannot reach.
        if given.is_none() && plane.is_platform() && location::is_plane_container() {
            return Api::new(&self.control_plane(plane).admin()?).await;
        }
        let saved = self.kubeconfig(plane);
        ensure!(
            given.is_some() || saved.exists(),
            "{} has no kubeconfig for plane {plane}. Run `berth up`, or pass an admin's",
            self.path.display()
        );
        let api = Api::trusting(Some(given.unwrap_or(&saved))).await?;
        api.probe()
            .await
            .with_context(|| format!("plane {plane} is not ready. Is Berth running? `berth up` starts it"))?;
        Ok(api)
    }
}
