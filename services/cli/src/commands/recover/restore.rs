//! `berth restore`.

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context as _, ensure};
use berth_host::{Daemon, files};
use berth_kube::Api;
use berth_model::{DnsLabel, Kind};
use tokio::{
    io::AsyncWriteExt,
    time::{sleep, timeout},
};

use super::{rewind, saved::Saved};
use crate::{commands::up::Up, ui};
use berth_install::{
    Home, Settings,
    compose::{self, Project},
    processes,
};

const START: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(250);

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
        let (lock, in_container) = (home.lock()?, compose::is_plane_container());
        ensure!(
            !in_container || saved.planes.contains(&DnsLabel::platform()),
            "Compose runs the platform plane itself, and this has only {planes}"
        );
        let present = home.read_settings()?;
        // Any other folder may be someone's own.
        if present.is_none() && !home.was_saved() && !self.replace {
            home.settings_or_new()?;
        }
        let is_same = present.as_ref().is_some_and(|present| saved.is_of(home, present));
        if present.is_some() && !is_same && !self.replace {
            // A store that cannot be read may hold anything.
            let entries = home.control_plane(&DnsLabel::platform()).read_store().await;
            ensure!(
                entries.is_ok_and(|entries| !entries.iter().any(|entry| rewind::is_of(Kind::Cluster, entry))),
                "nothing was changed: {name} is another installation's, and this one has clusters or cannot be read. \
                 Use another BERTH_DIR, or add --replace"
            );
        }
        // This folder's own servers are stopped below, even those whose files are gone.
        if !in_container && !is_same {
            Daemon::kill_lost(&home.folder.join("planes")).await;
            saved.check_not_running().await.with_context(|| format!("nothing was changed: {name} cannot be used"))?;
        }
        if let Some(present) = present.as_ref().filter(|_| is_same) {
            rewind::forget_teams(&mut saved.archive, &saved.settings, present);
            saved.name_new_teams(present);
        }
        ui::acting(format!("restoring {planes} as of {}", saved.time));
        rewind::make_safe(&mut saved.archive, chrono::Utc::now());
        for (plane, data) in saved.planes.iter().zip(&saved.archive.planes) {
            let staged = home.control_plane(plane).stage_store(&data.entries).await;
            staged.with_context(|| format!("nothing was changed: cannot rebuild plane {plane}"))?;
        }

        // Every server and service stops, since each caches what it has seen. Compose's services list again.
        processes::stop_others(home, &[]).await?;
        for folder in ["run", "planes"] {
            Daemon::kill_lost(&home.folder.join(folder)).await;
        }
        for plane in saved.planes.iter().chain(present.iter().flat_map(|own| own.planes.keys()).filter(|_| !is_same)) {
            home.control_plane(plane).stop().await?;
        }
        let settled = match &present {
            Some(present) => self.settle_events(home, present, &saved.planes, in_container).await,
            None => Ok(()),
        };
        processes::stop_bus(home).await?;
        let has_own_bus = !in_container && present.as_ref().unwrap_or(&saved.settings).external_bus.is_none();
        match settled {
            // The bus cannot be asked, so its whole store goes. Only the results and the audit log are not rebuilt.
            _ if self.drop_events && has_own_bus && (settled.is_err() || present.is_none()) => {
                files::remove(&home.folder.join("nats"))?
            }
            Err(error) if self.drop_events => {
                return Err(error).context("nothing was restored: cannot drop the queued events");
            }
            Err(error) => ui::waiting(format!("the queued events stay: {error:#}")),
            Ok(()) => {}
        }
        for plane in &saved.planes {
            home.control_plane(plane).swap_store().await?;
        }
        if in_container {
            // The other containers keep their credentials. The container starts its servers once the lock is free.
            let mut settings = present.context("the set-up has not run")?;
            if !is_same {
                settings.take_tenants_from(&saved.settings);
            }
            saved.put_compose_files_back(home, &settings, is_same)?;
            processes::reconfigure_bus(home, &mut settings).await?;
            drop(lock);
            for plane in settings.own_planes() {
                await_plane(home, plane).await?;
            }
            compose::export::refresh(home).await?;
        } else {
            if present.is_some() && !is_same {
                files::remove(&home.folder.join("nats"))?;
            }
            saved.put_files_back(home, present.as_ref().filter(|_| is_same))?;
            drop(lock);
            let up = Up::default().run(home).await;
            up.context("the planes are restored, and Berth has not started. Run `berth up`")?;
        }
        ui::done(format!("restored as of {}. `berth get orphans` lists what was made since", saved.time));
        Ok(())
    }

    async fn hand_to(&self, project: &Project, bytes: &[u8]) -> anyhow::Result<()> {
        let flags = [(self.drop_events, "--drop-events"), (self.replace, "--replace")];
        let (mut command, was_well) = (project.berth(), project.check().await.is_ok());
        command.args(["restore", "-", "--yes"]).args(flags.iter().filter(|(on, _)| *on).map(|(_, flag)| flag));
        let mut child = command.stdin(Stdio::piped()).spawn()?;
        let sent = child.stdin.take().context("docker has no input")?.write_all(bytes).await;
        ensure!(child.wait().await?.success(), "the restore failed in the plane's container");
        sent?;
        // Docker's health checks lag, and `docker compose up --wait` would fail on one that has not caught up.
        let recovers = async {
            while project.check().await.is_err() {
                sleep(POLL).await;
            }
        };
        if was_well && timeout(START, recovers).await.is_err() {
            ui::waiting("a container is not healthy yet; `berth doctor` names it");
        }
        Ok(())
    }

    /// Events wait while a plane is away, and a restore is no different unless the operator says so.
    async fn settle_events(
        &self,
        home: &Home,
        settings: &Settings,
        planes: &[DnsLabel],
        in_container: bool,
    ) -> anyhow::Result<()> {
        if !in_container {
            processes::start_bus(home, settings).await?;
        }
        for plane in planes.iter().filter(|plane| settings.planes.contains_key(plane)) {
            let bus = processes::as_watcher(home, plane).await?;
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

async fn await_plane(home: &Home, plane: &DnsLabel) -> anyhow::Result<()> {
    let servers = home.control_plane(plane);
    let probe = async || anyhow::Ok(Api::new(&servers.admin()?).await?.probe().await?);
    let answers = async {
        while !servers.is_running() || probe().await.is_err() {
            sleep(POLL).await;
        }
    };
    let late = format!("plane {plane} is restored, and has not started. See `docker compose logs plane`");
    timeout(START, answers).await.context(late)
}
