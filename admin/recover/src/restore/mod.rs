//! Restores the planes from a backup, and starts Berth. By default, a real cluster that still has its data is not
//! touched.
//!
//! Everything is checked, and the new etcd data is built beside the old, before any server stops. So a restore that is
//! refused changes nothing.

mod backup_file;
mod compose;
mod options;
mod stale;
mod state_files;

use std::fs::File;

use anyhow::{Context as _, ensure};
pub use backup_file::Backup;
use berth_host::{Daemon, files};
use berth_install::{
    Settings, StateFolder,
    compose::{Project, export, is_plane_container},
    operations::{UpOptions, up},
    processes,
};
use berth_model::{DnsLabel, Kind};
pub use options::Options;

use crate::{cluster_data::StagedRestore, stored};

/// Restores a backup. Returns `false` if the planes were restored by `berth restore` in Compose's container, which
/// reports the outcome itself, and `true` if this process restored them.
pub async fn run(state: &StateFolder, mut backup: Backup, options: Options) -> anyhow::Result<bool> {
    if let Some(project) = Project::of(state).await? {
        // The plane's container cannot reach Docker, so the clusters' data is dealt with here.
        let clusters = stage_clusters(state, &mut backup, options).await;
        if let Err(error) = compose::delegate(&project, &backup.archive.to_bytes(), options).await {
            clusters.abandon().await;
            return Err(error);
        }
        let outcome = clusters.commit().await;
        outcome.report();
        return outcome.finish(state).await.map(|()| false);
    }
    backup.check_programs()?;
    let lock = state.lock()?;
    let current = state.read_settings()?;
    let is_same_installation = current.as_ref().is_some_and(|current| backup.was_made_from(state, current));
    let mut restore =
        Restore { state, backup, options, current, is_same_installation, in_container: is_plane_container() };

    restore.check().await?;
    let clusters = match restore.in_container {
        true => StagedRestore::default(),
        false => stage_clusters(state, &mut restore.backup, options).await,
    };
    let stopped = async {
        restore.stage().await?;
        restore.stop().await
    };
    if let Err(error) = stopped.await {
        clusters.abandon().await;
        return Err(error);
    }
    let outcome = clusters.commit().await;
    outcome.report();
    for plane in &restore.backup.planes {
        state.control_plane(plane).swap_store().await?;
    }
    if restore.in_container {
        restore.start_in_container(lock).await?;
    } else {
        restore.start_on_host(lock).await?;
    }
    outcome.finish(state).await.map(|()| true)
}

async fn stage_clusters(state: &StateFolder, backup: &mut Backup, options: Options) -> StagedRestore {
    let saved = std::mem::take(&mut backup.clusters);
    StagedRestore::stage(state, &mut backup.archive, saved, options.replace_clusters).await
}

struct Restore<'a> {
    state: &'a StateFolder,
    backup: Backup,
    options: Options,
    /// The settings in the state folder; `None` if it is new, or they were lost.
    current: Option<Settings>,
    /// Whether the backup was made from the installation in the state folder.
    is_same_installation: bool,
    /// Whether this process runs in Compose's container `plane`.
    in_container: bool,
}

impl Restore<'_> {
    /// Fails if the restore would damage another installation, or someone's files.
    async fn check(&self) -> anyhow::Result<()> {
        let Self { state, backup, options, .. } = self;
        let name = &backup.name;
        ensure!(
            !self.in_container || backup.planes.contains(&DnsLabel::platform()),
            "Compose runs the platform plane itself, and this has only {}",
            backup.plane_names()
        );
        // Berth has never used this folder. `settings_or_new` is called only as a check: it fails if the folder holds
        // files with names that Berth would overwrite.
        if self.current.is_none() && !state.was_saved() && !options.replace {
            state.settings_or_new()?;
        }
        if self.current.is_some() && !self.is_same_installation && !options.replace {
            // If the store cannot be read, it might hold Clusters, so the restore is refused in that case too.
            let entries = state.control_plane(&DnsLabel::platform()).read_store().await;
            ensure!(
                entries.is_ok_and(|entries| !entries.iter().any(|entry| stored::has_kind(entry, Kind::Cluster))),
                "nothing was changed: {name} is another installation's, and this one has clusters or cannot be read. \
                 Use another BERTH_DIR, or add --replace"
            );
        }
        if !self.in_container && !self.is_same_installation {
            // If this folder was deleted, its servers may still be running. Kill them, or the check below would mistake
            // them for another installation's.
            Daemon::kill_orphans(&state.path.join("planes")).await;
            let stopped = backup.check_original_is_stopped().await;
            stopped.with_context(|| format!("nothing was changed: {name} cannot be used"))?;
        }
        Ok(())
    }

    /// Builds each plane's new etcd data beside the data that is in use.
    async fn stage(&mut self) -> anyhow::Result<()> {
        let backup = &mut self.backup;
        if let Some(current) = self.current.as_ref().filter(|_| self.is_same_installation) {
            stale::drop_removed_teams(&mut backup.archive, &backup.settings, current);
            warn_of_newer_teams(backup, current);
        }
        berth_terminal::acting(format!("restoring {} as of {}", backup.plane_names(), backup.time()));
        stale::correct(&mut backup.archive, chrono::Utc::now());
        for (plane, data) in backup.planes.iter().zip(&backup.archive.planes) {
            let staged = self.state.control_plane(plane).stage_store(&data.entries).await;
            staged.with_context(|| format!("nothing was changed: cannot rebuild plane {plane}"))?;
        }
        Ok(())
    }

    /// Stops the services, the planes and the bus, since each caches state that is newer than the backup. Compose's
    /// services run in other containers, and list everything again when they reconnect.
    async fn stop(&self) -> anyhow::Result<()> {
        let Self { state, backup, options, current, .. } = self;
        processes::stop_supervisor(state).await?;
        processes::stop_others(state, &[]).await?;
        for folder in ["run", "planes", "clusters"] {
            Daemon::kill_orphans(&state.path.join(folder)).await;
        }
        let replaced =
            current.iter().filter(|_| !self.is_same_installation).flat_map(|settings| settings.planes.keys());
        for plane in backup.planes.iter().chain(replaced) {
            state.control_plane(plane).stop().await?;
        }
        let handled = match current {
            Some(current) => self.handle_queued_events(current).await,
            None => Ok(()),
        };
        processes::stop_bus(state).await?;
        let runs_own_bus = !self.in_container && current.as_ref().unwrap_or(&backup.settings).external_bus.is_none();
        match handled {
            // The queues could not be purged one by one, so delete all of the bus' data. The watchers rebuild it,
            // except for the events' results.
            _ if options.drop_events && runs_own_bus && (handled.is_err() || current.is_none()) => {
                files::remove(&state.path.join("nats"))?
            }
            Err(error) if options.drop_events => {
                return Err(error).context("nothing was restored: cannot drop the queued events");
            }
            Err(error) => berth_terminal::waiting(format!("the queued events stay: {error:#}")),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Reports the events that users have published and no plane has applied yet, and purges them if asked to.
    async fn handle_queued_events(&self, current: &Settings) -> anyhow::Result<()> {
        if !self.in_container {
            processes::start_bus(self.state, current).await?;
        }
        for plane in self.backup.planes.iter().filter(|plane| current.planes.contains_key(plane)) {
            let bus = processes::as_watcher(self.state, plane).await?;
            for user in current.users_of(plane) {
                let Ok(count @ 1..) = bus.queued(plane, user).await else { continue };
                if self.options.drop_events {
                    bus.drop_queue(plane, user).await?;
                }
                let outcome = if self.options.drop_events { "are discarded" } else { "will be applied" };
                berth_terminal::waiting(format!("{count} queued events of {user} for plane {plane} {outcome}"));
            }
        }
        Ok(())
    }

    async fn start_on_host(self, lock: File) -> anyhow::Result<()> {
        let state = self.state;
        if self.current.is_some() && !self.is_same_installation {
            files::remove(&state.path.join("nats"))?;
        }
        state_files::restore_on_host(&self.backup, state, self.current.as_ref().filter(|_| self.is_same_installation))?;
        drop(lock);
        let started = up(state, UpOptions::default()).await;
        started.context("the planes are restored, and Berth has not started. Run `berth up`")
    }

    async fn start_in_container(self, lock: File) -> anyhow::Result<()> {
        let state = self.state;
        // The current settings stay, because the other containers log in to the bus with the passwords in them.
        let mut settings = self.current.context("the set-up has not run")?;
        if !self.is_same_installation {
            settings.take_tenants_from(&self.backup.settings);
        }
        state_files::restore_in_container(&self.backup, state, &settings, self.is_same_installation)?;
        processes::reconfigure_bus(state, &mut settings).await?;
        // The container's main process starts the servers once the lock is free.
        drop(lock);
        for plane in settings.own_planes() {
            compose::wait_for_plane(state, plane).await?;
        }
        export::refresh(state).await?;
        Ok(())
    }
}

/// Warns about each team that was added after the backup. Such a team keeps its bus user, but the restored plane lacks
/// its service account.
fn warn_of_newer_teams(backup: &Backup, current: &Settings) {
    for (team, user) in current.users.iter().filter(|(team, user)| backup.settings.users.get(team) != Some(user)) {
        if let Some((plane, namespace)) = user.scope.as_ref().filter(|(plane, _)| backup.planes.contains(plane)) {
            berth_terminal::waiting(format!(
                "{team} is newer than the backup. Run `berth user add {team} --namespace {namespace} --plane {plane}` again"
            ));
        }
    }
}
