//! A backup that is being restored: its checks, and all in it that is not a plane's data.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use berth_bus::accounts::ADMIN;
use berth_host::{Archive, ControlPlane, Kubernetes, check_free, files, find_program};
use berth_kube::{Api, Login};
use berth_model::{DnsLabel, Time, version};
use serde_json::Value;

use super::backup::{kept_files, server_file};
use crate::ui;
use berth_install::{Home, Settings};

/// A backup that has passed its checks.
pub struct Saved {
    pub archive: Archive,
    pub settings: Settings,
    /// In the archive's order.
    pub planes: Vec<DnsLabel>,
    pub time: String,
}

impl Saved {
    pub fn read(bytes: &[u8]) -> anyhow::Result<Self> {
        let archive = Archive::from_bytes(bytes)?;
        let settings: Settings = serde_json::from_slice(archive.file(Path::new("settings.json")).unwrap_or_default())
            .context("its settings do not parse")?;
        ensure!(settings.is_understood(), "it was made by a newer Berth");
        let planes = archive.planes.iter().map(|plane| plane.name.parse()).collect::<Result<_, _>>()?;
        let time = Time::from_timestamp_secs(archive.time).unwrap_or_default().format("%FT%TZ").to_string();
        Ok(Self { archive, settings, planes, time })
    }

    /// Fails unless this host can run the planes.
    pub fn check_programs(&self) -> anyhow::Result<()> {
        let installed = find_program("etcd").and_then(|_| Kubernetes::standard())?.version;
        let minor = |text: &str| version::numbers(text).map(|numbers| numbers.into_iter().take(2).collect::<Vec<_>>());
        match self.archive.planes.iter().find(|plane| minor(&plane.kubernetes) > minor(&installed)) {
            Some(plane) => bail!("the backup needs Kubernetes {}, and {installed} is installed", plane.kubernetes),
            None => Ok(()),
        }
    }

    /// Whether the folder still holds one of the secrets that the installation was born with.
    pub fn is_of(&self, home: &Home, present: &Settings) -> bool {
        let password = |settings: &Settings| Some(settings.users.get(&DnsLabel::fixed(ADMIN))?.password.clone());
        password(present) == password(&self.settings) || self.planes.iter().any(|plane| self.has_keys_of(home, plane))
    }

    fn has_keys_of(&self, home: &Home, plane: &DnsLabel) -> bool {
        let path = server_file(plane, ControlPlane::ACCOUNTS_KEY);
        std::fs::read(home.folder.join(&path)).is_ok_and(|key| self.archive.file(&path) == Some(&key))
    }

    /// Fails if the backed-up installation runs on this host. A copy of it would take over its clusters.
    pub async fn check_not_running(&self) -> anyhow::Result<()> {
        let read =
            |name| serde_json::from_slice::<Value>(self.archive.file(&server_file(&DnsLabel::platform(), name))?).ok();
        let (Some(record), Some(authority)) = (read("control-plane.json"), read("ca.json")) else { return Ok(()) };
        let server = format!("https://{}", self.settings.listen.local(serde_json::from_value(record["port"].clone())?));
        let login = Login { server, ca: authority["certificate"].as_str().map(Into::into), ..Login::default() };
        let answer = Api::new(&login).await?.probe().await;
        ensure!(
            answer.is_err_and(|error| error.code().is_none()),
            "the installation that it was made from runs at {}, and a copy would take over its clusters. Stop that first",
            login.server
        );
        Ok(())
    }

    /// Says what has to be done again for the teams that the backup lacks.
    pub fn name_new_teams(&self, present: &Settings) {
        for (team, user) in present.users.iter().filter(|(team, user)| self.settings.users.get(team) != Some(user)) {
            if let Some((plane, namespace)) = user.seat.as_ref().filter(|(plane, _)| self.planes.contains(plane)) {
                ui::waiting(format!(
                    "{team} is newer than the backup. Run `berth user add {team} --namespace {namespace} --plane {plane}` again"
                ));
            }
        }
    }

    fn put_back(&self, home: &Home, path: &Path) -> anyhow::Result<()> {
        self.archive.file(path).map_or(Ok(()), |contents| files::write(&home.folder.join(path), contents).map(drop))
    }

    /// Under Compose: puts back the platform plane's token key, and the files of the tenant planes and the teams.
    /// The platform plane's authority stays, since the other containers' credentials come from it.
    pub fn put_compose_files_back(&self, home: &Home, settings: &Settings, is_same: bool) -> anyhow::Result<()> {
        let platform = DnsLabel::platform();
        self.put_back(home, &server_file(&platform, ControlPlane::ACCOUNTS_KEY))?;
        let own = ["settings.json", "host-id", "bus"].map(PathBuf::from);
        let own = [&own[..], &[server_file(&platform, "")]].concat();
        for path in kept_files(settings).iter().filter(|path| !own.iter().any(|own| path.starts_with(own))) {
            if !is_same || !home.folder.join(path).exists() {
                self.put_back(home, path)?;
            }
        }
        Ok(())
    }

    /// Makes the folder the backed-up installation's again, so that every file that was handed out still works.
    pub fn put_files_back(&self, home: &Home, present: Option<&Settings>) -> anyhow::Result<()> {
        let intact = self.planes.iter().filter(|plane| self.has_keys_of(home, plane));
        let intact: Vec<PathBuf> = intact.map(|plane| server_file(plane, "")).collect();
        let is_wanted = present.map(kept_files);
        for path in kept_files(&self.settings) {
            let is_lost = match &is_wanted {
                None => true,
                Some(_) if path.starts_with("planes") && !intact.iter().any(|own| path.starts_with(own)) => true,
                // Local clusters are tied to it.
                Some(_) if path == Path::new("host-id") => true,
                Some(wanted) => wanted.contains(&path) && !home.folder.join(&path).exists(),
            };
            if is_lost {
                self.put_back(home, &path)?;
            }
        }
        for plane in &self.planes {
            if let Some((address, port)) = home.control_plane(plane).address()?
                && check_free(address, port).is_err()
            {
                ui::waiting(format!("port {port} is taken, so plane {plane} gets another, and new kubeconfigs"));
                files::remove(&home.folder.join(server_file(plane, "control-plane.json")))?;
            }
        }
        if present.is_none() {
            let mut settings = self.settings.clone();
            settings.ports.retain(|_, port| check_free(self.settings.listen.address, *port).is_ok());
            home.save(&settings)?;
        }
        Ok(())
    }
}
