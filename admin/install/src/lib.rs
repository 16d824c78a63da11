//! Bootstrapping, shared by `berth up`, `berth init` and Compose.

pub mod bus;
pub mod compose;
pub mod defaults;
mod identity;
pub mod node_image;
pub mod plane;
pub mod processes;
pub mod renewal;
mod settings;
mod tenancy;
pub mod views;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use berth_bus::Role;
use berth_host::{ControlPlane, files};
use berth_kube::Api;
use berth_model::DnsLabel;
pub use settings::{ExternalBus, Hosting, NodeSettings, Settings, User};

/// The state folder's `.gitignore`.
const IGNORE_ALL: &str = "*\n";

/// The state folder.
pub struct Home {
    pub folder: PathBuf,
}

impl Home {
    /// All that Berth writes here. `drivers/` is the operator's.
    pub const OWN: [&str; 15] = [
        "clusters",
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

    pub fn bus_context(&self) -> PathBuf {
        self.folder.join("bus.json")
    }

    /// A plane's admin kubeconfig.
    pub fn kubeconfig(&self, plane: &DnsLabel) -> PathBuf {
        if plane.is_platform() { self.folder.join("kubeconfig") } else { self.plane_folder(plane).join("kubeconfig") }
    }

    pub fn plane_folder(&self, plane: &DnsLabel) -> PathBuf {
        self.folder.join("planes").join(&**plane)
    }

    pub fn control_plane(&self, plane: &DnsLabel) -> ControlPlane {
        ControlPlane::new(&self.plane_folder(plane).join("server"), &self.logs(), &format!("{plane}-"))
    }

    /// One role's credentials, and nothing else, so that its container can mount just this.
    pub fn role_folder(&self, role: &Role) -> PathBuf {
        self.folder.join("services").join(role.to_string())
    }

    pub fn watcher_kubeconfig(&self, plane: &DnsLabel) -> PathBuf {
        self.role_folder(&Role::Watcher(plane.clone())).join("kubeconfig")
    }

    pub fn user_folder(&self, user: &DnsLabel) -> PathBuf {
        self.folder.join("users").join(&**user)
    }

    pub fn logs(&self) -> PathBuf {
        self.folder.join("logs")
    }

    fn settings_file(&self) -> PathBuf {
        self.folder.join("settings.json")
    }

    /// Makes the folder if need be, and keeps other commands from changing it until the file is dropped.
    pub fn lock(&self) -> anyhow::Result<File> {
        files::private_dir(&self.folder)?;
        let lock = File::create(self.folder.join(".lock"))
            .with_context(|| format!("cannot write in {}", self.folder.display()))?;
        if lock.try_lock().is_err() {
            berth_terminal::waiting("another berth command is using the state folder");
            lock.lock()?;
        }
        Ok(lock)
    }

    /// Like [`Self::lock`], for a folder that exists, and without waiting.
    pub fn try_lock(&self) -> Option<File> {
        File::open(self.folder.join(".lock")).ok().filter(|lock| lock.try_lock().is_ok())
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

    /// The settings, which are new ones in a folder that holds nothing that Berth would overwrite.
    pub fn settings_or_new(&self) -> anyhow::Result<Settings> {
        if let Some(settings) = self.read_settings()? {
            return Ok(settings);
        }
        let is_taken = |name: &&&str| {
            **name != ".lock"
                && (self.folder.join(name).is_file()
                    || !files::entries(&self.folder.join(name))
                        .iter()
                        .all(|entry| entry.is_dir() && files::entries(entry).is_empty()))
        };
        if let Some(name) = Self::OWN.iter().find(is_taken) {
            anyhow::bail!(
                "{} already holds {name}, from Compose or something else. Set BERTH_DIR to a folder of Berth's own",
                self.folder.display()
            );
        }
        Ok(Settings::default())
    }

    /// Locks the folder of an installation that exists.
    pub fn open(&self) -> anyhow::Result<(File, Settings)> {
        let missing = || {
            format!(
                "{} holds no installation of `berth up` or `berth init`. Start one, or set BERTH_DIR",
                self.folder.display()
            )
        };
        self.read_settings()?.with_context(missing)?;
        let lock = self.lock()?;
        Ok((lock, self.read_settings()?.with_context(missing)?))
    }

    pub fn save(&self, settings: &Settings) -> anyhow::Result<()> {
        files::write_json(&self.settings_file(), settings)?;
        files::write(&self.folder.join(".gitignore"), IGNORE_ALL).map(drop)
    }

    /// Whether [`Self::save`] has ever written here, which shows even after the settings are lost.
    pub fn was_saved(&self) -> bool {
        std::fs::read_to_string(self.folder.join(".gitignore")).is_ok_and(|text| text == IGNORE_ALL)
    }

    /// An admin's connection to a plane, by the given kubeconfig or else the state folder's.
    pub async fn admin(&self, plane: &DnsLabel, given: Option<&Path>) -> anyhow::Result<Api> {
        // In Compose's container, the platform plane's kubeconfig leads to a port of the host.
        if given.is_none() && plane.is_platform() && crate::compose::is_plane_container() {
            return Api::new(&self.control_plane(plane).admin()?).await;
        }
        let own = self.kubeconfig(plane);
        ensure!(
            given.is_some() || own.exists(),
            "{} has no kubeconfig for plane {plane}. Run `berth up`, or pass an admin's",
            self.folder.display()
        );
        let api = Api::trusting(Some(given.unwrap_or(&own))).await?;
        api.probe()
            .await
            .with_context(|| format!("plane {plane} is not ready. Is Berth running? `berth up` starts it"))?;
        Ok(api)
    }
}
