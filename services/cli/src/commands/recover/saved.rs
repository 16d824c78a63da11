//! A backup that is being restored: its checks, and all in it that is not a plane's data.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use berth_bus::accounts::ADMIN;
use berth_host::{Archive, ControlPlane, Kubernetes, check_free, files, find_program};
use berth_kube::Resource;
use berth_model::{Label, Time, version};
use serde_json::json;

use super::backup::{kept_files, server_file};
use crate::{
    setup::{Home, Hosting, Settings, plane},
    ui,
};

/// A backup that has passed its checks.
pub struct Saved {
    pub archive: Archive,
    pub settings: Settings,
    /// In the archive's order.
    pub planes: Vec<Label>,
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
        let password = |settings: &Settings| Some(settings.users.get(&Label::fixed(ADMIN))?.password.clone());
        password(present) == password(&self.settings) || self.planes.iter().any(|plane| self.has_keys_of(home, plane))
    }

    fn has_keys_of(&self, home: &Home, plane: &Label) -> bool {
        let path = server_file(plane, ControlPlane::ACCOUNTS_KEY);
        std::fs::read(home.folder.join(&path)).is_ok_and(|key| self.archive.file(&path) == Some(&key))
    }

    pub fn put_back(&self, home: &Home, path: &Path) -> anyhow::Result<()> {
        self.archive.file(path).map_or(Ok(()), |contents| files::write(&home.folder.join(path), contents).map(drop))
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

/// A team that was removed after the backup stays removed.
pub async fn settle_teams(home: &Home, saved: &Saved) -> anyhow::Result<()> {
    let (_lock, present) = home.open()?;
    let seats = |settings: &Settings, others: &Settings| {
        let own = settings.users.iter().filter(|(name, user)| others.users.get(name) != Some(user));
        let seats = own.filter_map(|(name, user)| Some((name.clone(), user.seat.clone()?)));
        let is_restored =
            |plane: &Label| saved.planes.contains(plane) && present.planes.get(plane) == Some(&Hosting::Own);
        seats.filter(|(_, (plane, _))| is_restored(plane)).collect::<Vec<_>>()
    };
    for (team, (plane, namespace)) in seats(&saved.settings, &present) {
        let (api, account) = (home.admin(&plane, None).await?, plane::team_account(&team));
        api.delete(&Resource::ROLE_BINDINGS.object(&namespace, &account), json!({})).await?;
        plane::remove_account(&api, &account).await?;
    }
    for (team, (plane, namespace)) in seats(&present, &saved.settings) {
        ui::waiting(format!(
            "{team} is newer than the backup. Run `berth user add {team} --namespace {namespace} --plane {plane}` again"
        ));
    }
    Ok(())
}
