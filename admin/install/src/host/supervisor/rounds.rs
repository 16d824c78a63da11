//! The loop of the supervisor and of its guard.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, ensure};
use berth_host::{activity, files, logs};
use futures::future::join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{
    control::{self, GUARD, SUPERVISOR},
    inventory::{self, Entry},
    policy::{Action, Finding, History},
    probe::{self, Probe},
};
use crate::{
    host::{
        daemons::{STOP_GRACE, daemon},
        local_clusters,
    },
    state::{Settings, StateFolder},
};

const ROUND: Duration = Duration::from_millis(500);
/// The time between the probes of a healthy process.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);
const ROTATION_INTERVAL: Duration = Duration::from_secs(2);

/// What is known of one process.
#[derive(Default)]
struct ProcessState {
    pid: Option<i32>,
    history: History,
    /// The probe in progress, which may outlast many rounds.
    probe: Option<Probe>,
    /// When the process last answered, and why it refuses writes, if it does.
    answer: Option<(Instant, Option<String>)>,
    /// Whether the latest probe is still unanswered, or has failed.
    is_unresponsive: bool,
    /// Its total CPU time, as of the last round.
    cpu_time: Duration,
    /// Whether its disk was full in the last round, so that this is logged only once.
    is_disk_full: bool,
}

impl ProcessState {
    fn track_pid(&mut self, pid: Option<i32>) {
        if pid != self.pid {
            self.history.replace_process();
            *self = Self { pid, history: std::mem::take(&mut self.history), ..Self::default() };
        }
    }

    /// Whether processes that depend on this one can be expected to work.
    fn is_serving(&self) -> bool {
        self.answer.is_some() && !self.is_unresponsive && self.pid.is_some_and(|pid| !activity::is_stopped(pid))
    }

    fn write_refusal(&self) -> Option<&str> {
        self.answer.as_ref()?.1.as_deref()
    }

    fn observe(&mut self, entry: &Entry, is_dependency_up: bool, may_start: bool) -> Finding {
        let needs_disk_space = self.pid.is_none() || self.write_refusal().is_some();
        let is_disk_full = needs_disk_space && entry.data.as_deref().is_some_and(|data| !files::has_room(data));
        if is_disk_full && !self.is_disk_full {
            tracing::error!("{} waits for room on its disk, which is full", entry.name);
        }
        self.is_disk_full = is_disk_full;
        let Some(pid) = self.pid else {
            return if may_start && is_dependency_up && !is_disk_full {
                Finding::Down
            } else {
                Finding::RestartWouldNotHelp
            };
        };
        let before = std::mem::replace(&mut self.cpu_time, activity::cpu_time(pid));
        if activity::is_stopped(pid) {
            Finding::Stopped
        } else if is_disk_full || (self.is_unresponsive && !is_dependency_up) {
            Finding::RestartWouldNotHelp
        } else if self.is_unresponsive && activity::is_asleep(pid) {
            Finding::UnresponsiveIdle
        } else if self.is_unresponsive {
            Finding::UnresponsiveBusy(self.cpu_time.saturating_sub(before))
        } else if self.write_refusal().is_some() {
            Finding::Refusing
        } else {
            Finding::Healthy
        }
    }

    async fn act(&mut self, state: &StateFolder, entry: &Entry, action: Action) {
        let name = &entry.name;
        match action {
            Action::Start => {
                tracing::warn!("{name} has stopped, and is started again");
                // A killed process that is stuck in the kernel keeps its pid file locked, and must not delay the
                // others.
                let started = timeout(ROUND, entry.start(state)).await.context("the old process has not gone yet");
                if let Err(error) = started.flatten() {
                    tracing::error!("cannot start {name}: {error:#}");
                }
            }
            Action::Kill(cause) => {
                tracing::warn!("{name} hangs, and is killed: {cause}");
                entry.daemon.kill();
            }
            Action::Repair => {
                tracing::warn!("{name} refuses writes, and is mended: {}", self.write_refusal().unwrap_or_default());
                (self.probe, self.is_unresponsive) = (probe::mend(entry), true);
            }
        }
    }

    fn probe_if_due(&mut self, state: &StateFolder, entry: &Entry) {
        let is_fresh = matches!(self.answer, Some((at, None)) if at.elapsed() < PROBE_INTERVAL);
        if self.pid.is_some() && self.probe.is_none() && !is_fresh {
            self.probe = probe::of(state, entry);
            self.is_unresponsive = self.probe.is_some();
        }
    }

    /// Waits for the probe in progress. If this is dropped, the probe continues in the next round.
    async fn await_probe(&mut self) {
        let Some(probe) = &mut self.probe else { return };
        if let Ok(write_refusal) = probe.await {
            (self.answer, self.is_unresponsive) = (Some((Instant::now(), write_refusal)), false);
        }
        self.probe = None;
    }
}

/// Works as the supervisor, or as its guard, until the installation is stopped or its folder is deleted.
pub async fn run(state: &StateFolder, is_guard: bool) -> anyhow::Result<()> {
    let this_process = daemon(state, if is_guard { GUARD } else { SUPERVISOR });
    let is_wanted = || control::is_on(state) && this_process.pid() == i32::try_from(std::process::id()).ok();
    ensure!(is_wanted(), "only `berth up` starts the supervisor");
    let mut settings = state.read_settings()?.context("the settings are missing")?;
    let mut processes: BTreeMap<String, ProcessState> = BTreeMap::new();
    let (mut began, mut rotated) = (Instant::now(), Instant::now());
    tracing::info!("{} {} is starting", this_process.name, env!("CARGO_PKG_VERSION"));
    loop {
        let elapsed = std::mem::replace(&mut began, Instant::now()).elapsed();
        // Take the lock before reading anything, so that no command changes what should run until the round is over.
        let lock = control::unless_paused(state);
        if !is_wanted() {
            return Ok(());
        }
        control::mark_round(state, &this_process.name);
        // If the settings cannot be read, keep the previous ones, so that processes are still restarted.
        settings = state.read_settings().ok().flatten().unwrap_or(settings);
        let entries = if is_guard { inventory::of_guard(state) } else { inventory::of_supervisor(state, &settings) };
        let mut old = std::mem::take(&mut processes);
        for entry in &entries {
            let mut process = old.remove(&entry.name).unwrap_or_default();
            process.track_pid(entry.daemon.pid());
            let is_dependency_up =
                entry.needs.as_ref().is_none_or(|name| processes.get(name).is_some_and(ProcessState::is_serving));
            let finding = process.observe(entry, is_dependency_up, lock.is_some() && !entry.is_started_by_worker);
            if let Some(action) = process.history.decide(elapsed, finding) {
                process.act(state, entry, action).await;
            }
            processes.insert(entry.name.clone(), process);
        }
        drop(lock);

        if !is_guard && rotated.elapsed() >= ROTATION_INTERVAL {
            rotated = Instant::now();
            local_clusters::folders(state).iter().chain([&state.logs()]).for_each(|folder| logs::rotate_in(folder));
        }
        for entry in &entries {
            processes.entry(entry.name.clone()).or_default().probe_if_due(state, entry);
        }
        let end = Instant::now() + ROUND;
        let _ = timeout_at(end, join_all(processes.values_mut().map(ProcessState::await_probe))).await;
        sleep_until(end).await;
    }
}

/// Kills the processes that a signal has stopped. `berth up` would otherwise wait for them to become ready.
pub async fn kill_stopped(state: &StateFolder, settings: &Settings) {
    for entry in inventory::of_guard(state).into_iter().chain(inventory::of_supervisor(state, settings)) {
        let Some(pid) = entry.daemon.pid().filter(|pid| activity::is_stopped(*pid)) else { continue };
        berth_terminal::acting(format!("replacing {}, which a signal has stopped", entry.name));
        entry.daemon.kill();
        let deadline = Instant::now() + STOP_GRACE;
        while entry.daemon.pid() == Some(pid) && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
    }
}
