//! `berth restore`.

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use berth_bus::{Bus, accounts::ADMIN};
use berth_host::{Archive, ControlPlane, Kubernetes, check_free, files, find_program};
use berth_kube::{Api, Resource};
use berth_model::{Kind, Label, Time, version};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{
    backup::{kept_files, server_file},
    compose::{self, Project},
    rewind,
};
use crate::{
    commands::up::Up,
    setup::{Home, Hosting, Settings, plane, processes},
    ui,
};

/// Put the planes back as a backup has them, and start Berth
///
/// Clusters keep running. What was made after the backup is kept, and `berth get orphans` lists it. Without --yes,
/// the file is only checked.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth restore berth.backup --yes\n  gpg -d berth.backup.gpg | berth restore - --yes"
)]
pub struct Restore {
    /// A file of `berth backup`, or - for stdin
    file: PathBuf,
    /// Do it
    #[arg(short, long)]
    yes: bool,
    /// Discard the events that wait on the bus, in place of applying them to the restored planes
    #[arg(long)]
    drop_events: bool,
    /// Go on even if the backup is another installation's, and this one has clusters
    #[arg(long)]
    replace: bool,
}

/// A backup that has passed its checks.
struct Saved {
    archive: Archive,
    settings: Settings,
    /// In the archive's order.
    planes: Vec<Label>,
    time: String,
}

impl Saved {
    fn read(bytes: &[u8]) -> anyhow::Result<Self> {
        let archive = Archive::from_bytes(bytes)?;
        let settings: Settings = serde_json::from_slice(archive.file(Path::new("settings.json")).unwrap_or_default())
            .context("its settings do not parse")?;
        ensure!(settings.is_understood(), "it was made by a newer Berth");
        let planes = archive.planes.iter().map(|plane| plane.name.parse()).collect::<Result<_, _>>()?;
        let time = Time::from_timestamp_secs(archive.time).unwrap_or_default().format("%FT%TZ").to_string();
        Ok(Self { archive, settings, planes, time })
    }

    /// Fails unless this host can run the planes.
    fn check_programs(&self) -> anyhow::Result<()> {
        let installed = find_program("etcd").and_then(|_| Kubernetes::standard())?.version;
        let minor = |text: &str| version::numbers(text).map(|numbers| numbers.into_iter().take(2).collect::<Vec<_>>());
        match self.archive.planes.iter().find(|plane| minor(&plane.kubernetes) > minor(&installed)) {
            Some(plane) => bail!("the backup needs Kubernetes {}, and {installed} is installed", plane.kubernetes),
            None => Ok(()),
        }
    }

    /// Whether the folder still holds one of the secrets that the installation was born with.
    fn is_of(&self, home: &Home, present: &Settings) -> bool {
        let password = |settings: &Settings| Some(settings.users.get(&Label::fixed(ADMIN))?.password.clone());
        password(present) == password(&self.settings) || self.planes.iter().any(|plane| self.has_keys_of(home, plane))
    }

    fn has_keys_of(&self, home: &Home, plane: &Label) -> bool {
        let path = server_file(plane, ControlPlane::ACCOUNTS_KEY);
        std::fs::read(home.folder.join(&path)).is_ok_and(|key| self.archive.file(&path) == Some(&key))
    }

    fn put_back(&self, home: &Home, path: &Path) -> anyhow::Result<()> {
        self.archive.file(path).map_or(Ok(()), |contents| files::write(&home.folder.join(path), contents).map(drop))
    }

    /// Makes the folder the backed-up installation's again, so that every file that was handed out still works.
    fn put_files_back(&self, home: &Home, present: Option<&Settings>) -> anyhow::Result<()> {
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

impl Restore {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let (name, mut bytes) = (self.file.display(), Vec::new());
        match self.file == Path::new("-") {
            true => std::io::stdin().read_to_end(&mut bytes),
            false => std::fs::File::open(&self.file).and_then(|mut file| file.read_to_end(&mut bytes)),
        }
        .with_context(|| format!("cannot read {name}"))?;
        let mut saved = Saved::read(&bytes).with_context(|| format!("nothing was changed: {name} cannot be used"))?;
        let planes = saved.planes.iter().map(|plane| &**plane).collect::<Vec<_>>().join(", ");
        ensure!(self.yes, "{name} is whole, and holds {planes} as of {}. Add --yes to go back to that", saved.time);
        if let Some(project) = Project::of(home).await? {
            return self.hand_to(&project, &bytes).await;
        }

        saved.check_programs()?;
        let (lock, in_container) = (home.lock()?, compose::is_plane_container(home));
        ensure!(!in_container || saved.planes == [Label::platform()], "Compose runs one plane, and this has {planes}");
        let present = home.read_settings()?;
        let is_same = present.as_ref().is_some_and(|present| saved.is_of(home, present));
        if present.is_some() && !is_same && !self.replace {
            let entries = home.control_plane(&Label::platform()).read_store().await.unwrap_or_default();
            ensure!(
                !entries.iter().any(|entry| rewind::is_of(Kind::Cluster, entry)),
                "nothing was changed: {name} is another installation's, and this one has clusters. \
                 Use another BERTH_DIR, or add --replace"
            );
        }
        ui::acting(format!("restoring {planes} as of {}", saved.time));
        rewind::make_safe(&mut saved.archive, chrono::Utc::now());
        for (plane, data) in saved.planes.iter().zip(&saved.archive.planes) {
            let staged = home.control_plane(plane).stage_store(&data.entries).await;
            staged.with_context(|| format!("nothing was changed: cannot rebuild plane {plane}"))?;
        }

        // Every server and service stops, since each caches what it has seen. Compose's services list again.
        processes::stop_others(home, &[]).await?;
        for plane in saved.planes.iter().chain(present.iter().flat_map(|own| own.planes.keys()).filter(|_| !is_same)) {
            home.control_plane(plane).stop().await?;
        }
        if let Some(present) = &present {
            self.settle_events(home, present, &saved.planes, in_container).await?;
        }
        processes::stop_bus(home).await?;
        for plane in &saved.planes {
            home.control_plane(plane).swap_store().await?;
        }
        if in_container {
            // The other containers keep their credentials. The container starts its servers once the lock is free.
            saved.put_back(home, &server_file(&Label::platform(), ControlPlane::ACCOUNTS_KEY))?;
            drop(lock);
            await_plane(home).await?;
        } else {
            if present.is_some() && !is_same {
                files::remove(&home.folder.join("nats"))?;
            }
            saved.put_files_back(home, present.as_ref().filter(|_| is_same))?;
            drop(lock);
            let up = Up::default().run(home).await;
            up.context("the planes are restored, and Berth has not started. Run `berth up`")?;
            settle_teams(home, &saved).await?;
        }
        ui::done(format!("restored as of {}. `berth get orphans` lists what was made since", saved.time));
        Ok(())
    }

    async fn hand_to(&self, project: &Project, bytes: &[u8]) -> anyhow::Result<()> {
        let flags = [(self.drop_events, "--drop-events"), (self.replace, "--replace")];
        let mut command = project.berth();
        command.args(["restore", "-", "--yes"]).args(flags.iter().filter(|(on, _)| *on).map(|(_, flag)| flag));
        let mut child = command.stdin(Stdio::piped()).spawn()?;
        let sent = child.stdin.take().context("docker has no input")?.write_all(bytes).await;
        ensure!(child.wait().await?.success(), "the restore failed in the plane's container");
        Ok(sent?)
    }

    /// Events wait while a plane is away, and a restore is no different unless the operator says so.
    async fn settle_events(
        &self,
        home: &Home,
        settings: &Settings,
        planes: &[Label],
        in_container: bool,
    ) -> anyhow::Result<()> {
        let has_bus = in_container || processes::start_bus(home, settings).await.is_ok();
        for plane in planes.iter().filter(|plane| has_bus && settings.planes.contains_key(plane)) {
            let bus = match in_container {
                true => Bus::connect(&compose::watcher_context(settings)).await,
                false => processes::as_watcher(home, plane).await,
            };
            let Ok(bus) = bus.inspect_err(|fault| ui::waiting(format!("the queued events stay: {fault:#}"))) else {
                continue;
            };
            for user in settings.users_of(plane) {
                let Ok(count @ 1..) = bus.queued(plane, user).await else { continue };
                if self.drop_events {
                    bus.drop_queue(plane, user).await?;
                }
                let fate = if self.drop_events { "are discarded" } else { "will be applied" };
                ui::waiting(format!("{count} queued events of {user} for plane {plane} {fate}"));
            }
        }
        Ok(())
    }
}

async fn await_plane(home: &Home) -> anyhow::Result<()> {
    let servers = home.control_plane(&Label::platform());
    let api = Api::new(&servers.admin()?).await?;
    let answers = async {
        while !servers.is_running() || api.probe().await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let late = "the plane is restored, and has not started. See `docker compose logs plane`";
    tokio::time::timeout(Duration::from_secs(180), answers).await.context(late)
}

/// A team that was removed after the backup stays removed.
async fn settle_teams(home: &Home, saved: &Saved) -> anyhow::Result<()> {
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
