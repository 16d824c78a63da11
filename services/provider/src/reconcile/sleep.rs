//! Puts an idle cluster to sleep, and wakes it for a caller or for Berth's own work.
//!
//! The *wake proxy* sits in front of the cluster's API server, and keeps callers waiting while the cluster wakes. It
//! stores whether the cluster is awake, asleep or waking. So if a worker is killed at any step, the next one can
//! continue from the proxy's state.

use std::time::Duration;

use anyhow::Context as _;
use berth_host::wake_proxy::{Command, Remote, Report, State};
use berth_model::{Failure, Readiness, Reason, duration, kinds::Cluster, well_known};
use chrono::Utc;
use tokio::time::Instant;

use super::Reconcile;
use crate::plan::{
    Task,
    progress::Work,
    sleep::{self, Demand},
    status::readiness_while_serving,
};

/// How long one step of waking may take before the cluster is reported as not ready, and repaired.
const STEP_TIMEOUT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(20);

/// Adds the condition `Asleep=False` to the status of a running cluster, unless it is not configured to sleep.
/// `can_sleep` is the result of [`Reconcile::can_sleep`].
pub(super) fn while_awake(readiness: Readiness, can_sleep: Option<bool>) -> Readiness {
    let cannot =
        "it cannot sleep: only a cluster of the local or docker driver can, and only if it was made with sleepAfter";
    match can_sleep {
        None => readiness,
        Some(true) => readiness.with_condition(Cluster::ASLEEP, false, Reason::Awake, "its programs run"),
        Some(false) => readiness.with_condition(Cluster::ASLEEP, false, Reason::Unsupported, cannot),
    }
}

impl Reconcile<'_> {
    /// Whether the cluster is able to sleep, which needs a wake proxy; `None` if it is not configured to sleep. Call it
    /// only for a cluster that answers, because it also records that the cluster is awake.
    pub(super) async fn can_sleep(&self) -> Option<bool> {
        if !sleep::may_sleep(self.cluster) {
            return None;
        }
        self.target.is_asleep.send_replace(false);
        Some(!matches!(self.wake_proxy().await, Ok(None)))
    }

    async fn wake_proxy(&self) -> anyhow::Result<Option<Remote>> {
        let known = self.target.memory().wake_proxy.clone();
        let proxy = match known {
            None => self.driver.wake_proxy(&self.target.identity).await?,
            known => known,
        };
        self.target.memory().wake_proxy.clone_from(&proxy);
        Ok(proxy)
    }

    /// Sends a command to the wake proxy. If that fails, it asks the driver for the proxy again, which may restart it,
    /// and retries once.
    async fn command(&self, command: Command) -> anyhow::Result<Report> {
        let send = async || self.wake_proxy().await?.context("it has no wake proxy")?.send(command).await;
        if let Ok(report) = send().await {
            return Ok(report);
        }
        self.target.memory().wake_proxy = None;
        send().await
    }

    /// Puts the cluster to sleep or wakes it as needed, and returns whether it is now asleep. If the proxy or the
    /// driver fails, it returns false, so that the reconcile probes and repairs the cluster like any other.
    pub(super) async fn sleep_or_wake(&self) -> Result<bool, Failure> {
        if !sleep::may_sleep(self.cluster) || !self.has_been_ready() {
            return Ok(false);
        }
        let (cluster, demand) = (self.cluster, self.offer.demand);
        let sleep_after = cluster
            .meta
            .annotation(well_known::SLEEP_AFTER)
            .and_then(|sleep_after| duration::parse(sleep_after).ok()?.to_std().ok());
        let (must_be_awake, is_idle, is_watched) = {
            let mut memory = self.target.memory();
            if cluster.is_warm() || demand == Demand::NewUser {
                memory.needed = Some(Instant::now());
            }
            let must_be_awake =
                demand >= Demand::Work || sleep_after.is_none() || memory.ensured.as_ref() != Some(&self.revision);
            let is_idle =
                !cluster.is_warm() && memory.needed.is_none_or(|needed| Some(needed.elapsed()) >= sleep_after);
            (must_be_awake, is_idle, memory.call_watch.as_ref().is_some_and(|watch| !watch.is_finished()))
        };
        if cluster.is_asleep() && cluster.status.is_ready() && is_watched && !must_be_awake {
            return Ok(true);
        }
        let may_fall_asleep = is_idle && !must_be_awake && demand == Demand::None && cluster.status.is_ready();
        let Ok(report) =
            self.command(sleep_after.filter(|_| may_fall_asleep).map_or(Command::Report, Command::Sleep)).await
        else {
            return Ok(false);
        };
        let result = match report.state {
            State::Awake => return Ok(false),
            State::Asleep if !report.is_called && !must_be_awake => self.fall_asleep().await.map(|()| true),
            State::Asleep | State::Waking => self.wake().await.map(|()| false),
        };
        result.or_else(|error| match error.downcast::<Failure>() {
            Ok(failure) => Err(failure),
            Err(error) => {
                tracing::warn!("{} cannot sleep or wake: {error:#}", cluster.key);
                Ok(false)
            }
        })
    }

    fn serving_status(&self) -> Readiness {
        readiness_while_serving(self.cluster, self.cluster.nodes(), self.refusal(), false, None)
    }

    async fn fall_asleep(&self) -> anyhow::Result<()> {
        self.target.is_asleep.send_replace(true);
        self.driver.sleep(&self.target.identity).await?;
        let message = "nobody has called it for a while, so its programs are stopped. The next call wakes it";
        self.report(self.serving_status().with_condition(Cluster::ASLEEP, true, Reason::Idle, message)).await?;
        let proxy = self.wake_proxy().await?.context("it has no wake proxy")?;
        let (controller, task) = (self.worker.controller.clone(), Task::Cluster(self.cluster.key.clone()));
        let watch = tokio::spawn(async move {
            let _ = proxy.send(Command::AwaitCall).await;
            controller.update(|engine| engine.mark(task));
        });
        self.target.memory().call_watch.replace(watch.abort_handle()).inspect(|old| old.abort());
        Ok(())
    }

    async fn wake(&self) -> anyhow::Result<()> {
        self.command(Command::Wake).await?;
        self.target.memory().call_watch.take().inspect(|watch| watch.abort());
        let probe_api_server =
            async || anyhow::Ok(self.target.connection().context("it has no credential")?.api.probe().await?);
        if !self.cluster.status.is_ready() {
            // The cluster is not Ready, so only check whether it answers. If it does not, the normal repair starts it,
            // with back-off, and a later reconcile finishes waking it.
            probe_api_server().await?;
        } else if self.driver.follows_wake_proxy() {
            self.wait(probe_api_server).await?;
        } else {
            self.fence(None).await?;
            self.ensure(Work::Repair).await?;
        }
        // The status write below sets `Asleep` to false, after which the planner handles the cluster's Accesses and
        // Deliveries again.
        self.target.is_asleep.send_replace(false);
        let awake = self.latest()?.set_conditions(&while_awake(self.serving_status(), Some(true)), Utc::now());
        let connection = self.target.connection().context("it has no credential")?;
        self.target.memory().swept = None;
        let (written, swept) = tokio::join!(
            self.worker.controller.write(awake),
            self.worker.sweep_if_due(self.cluster, &self.target, &connection.api)
        );
        swept.and(written.map_err(Into::into))?;
        self.wait(async || {
            let demand = self.worker.controller.read(|view| sleep::demand(view, self.cluster));
            anyhow::ensure!(demand != Demand::Revocation, "access that has ended is not revoked yet");
            Ok(())
        })
        .await?;
        self.command(Command::Open).await?;
        // Wait for the nodes, which become ready some seconds after the API server. Otherwise the next probe would
        // report that delay as an outage.
        self.wait(async || self.probe().await).await
    }

    async fn wait(&self, check: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
        let started = Instant::now();
        while let Err(error) = check().await {
            self.latest()?;
            if started.elapsed() > STEP_TIMEOUT {
                return Err(error);
            }
            tokio::time::sleep(POLL.max(started.elapsed() / 50)).await;
        }
        Ok(())
    }
}
