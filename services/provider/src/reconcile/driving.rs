//! Runs a cluster's driver: within the worker's concurrency limit (its *slots*), under a timeout, and with back-off.

use std::{
    convert::Infallible,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use berth_model::{
    DnsLabel, Op, Write, duration,
    kinds::{ClusterSpec, cluster_data},
    well_known,
};
use chrono::Utc;
use serde_json::json;

use super::{
    Reconcile,
    fence::{FENCE_VALIDITY, hand_over, renew_fence},
};
use crate::{
    drivers::{self, DriverInput, FOOTPRINT, Progress, Provisioned},
    plan::progress::{self, Stage, Work},
    slots::{Queue, Slot},
    target::Connection,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// An operation gives up its slot, and keeps running, after its timeout divided by this number. So a driver that is
/// known to be slow, and has a long timeout, keeps its slot for longer.
const SLOT_FRACTION: u32 = 20;
const SHORTEST_SLOT: Duration = Duration::from_secs(10);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

impl Reconcile<'_> {
    /// The back-off that remains before the driver may be called again. It is reset if `revision` differs from that of
    /// the last attempt.
    pub(super) fn remaining_backoff(&self, revision: &str) -> Option<Duration> {
        let mut memory = self.target.memory();
        if memory.attempted != revision {
            (memory.attempted, memory.has_hung) = (revision.into(), false);
            memory.failures.reset();
            memory.waits.reset();
        }
        memory.failures.remaining().or(memory.waits.remaining())
    }

    pub(super) fn is_retry(&self) -> bool {
        let memory = self.target.memory();
        memory.failures.has_failed() || memory.waits.has_failed()
    }

    pub(super) async fn ensure(&self, work: Work) -> anyhow::Result<Progress<()>> {
        let mut input = self.driver_input().await?;
        let footprint = self.driver.footprint(&input)?;
        if footprint.is_some() && self.cluster.meta.annotation(FOOTPRINT) != footprint.as_deref() {
            self.worker
                .controller
                .write([self.latest()?.patch(json!({"metadata": {"annotations": {FOOTPRINT: footprint}}}))])
                .await?;
        }
        if self.config.spec.exec.is_some() || self.config.spec.manifest.is_some() {
            drivers::record(&self.worker.options.folder, input.identity, Some((self.cluster, footprint)));
        }
        let ensure = async {
            self.record_missing_data(&mut input).await?;
            self.driver.ensure(&input).await
        };
        let provisioned = match self.run_operation(work, ensure).await? {
            Progress::Done(provisioned) => provisioned,
            Progress::Waiting(cause) => return Ok(Progress::Waiting(cause)),
        };
        let (nodes, ports) = (provisioned.nodes, provisioned.ports.clone());
        if self.target.connection().is_none_or(|old| {
            old.login != provisioned.login || provisioned.public_url.as_ref().is_some_and(|url| *url != old.public_url)
        }) {
            self.worker.connect(&self.cluster.key, &self.target, Connection::open(provisioned).await?);
            self.target.memory().is_unsaved = !self.driver.is_imported();
        }
        let mut memory = self.target.memory();
        (memory.ensured, memory.credential_checked) = (Some(self.revision.clone()), None);
        (memory.nodes, memory.ports) = (nodes, ports);
        Ok(Progress::Done(()))
    }

    /// Renews the certificates that are due in a running cluster. It needs no slot, and a failure is retried at the
    /// next reconcile.
    pub(super) async fn renew(&self) {
        let Some(old) = self.target.connection() else { return };
        let renew = async {
            if let Some(login) = self.driver.renew(&self.target.identity, &old.login).await? {
                let connection = Connection::open(Provisioned::new(login, Some(old.public_url.clone()))).await?;
                self.worker.connect(&self.cluster.key, &self.target, connection);
                self.target.memory().is_unsaved = true;
            }
            anyhow::Ok(())
        };
        if let Err(error) = tokio::time::timeout(RENEWAL_TIMEOUT, renew).await.unwrap_or_else(|late| Err(late.into())) {
            tracing::warn!("cannot renew the certificates of {}: {error:#}", self.cluster.key);
        }
    }

    pub(super) async fn driver_input(&self) -> anyhow::Result<DriverInput<'_>> {
        let mut source = None;
        if let Some(key) = self.driver.source(self.cluster, self.config)? {
            source = self.worker.controller.write([Write::new(key, Op::ReadSource)]).await?.secret;
        }
        let profile = &self.offer.profile;
        let parameters = serde_json::from_str(profile.meta.annotation(well_known::PARAMETERS).unwrap_or_default())
            .unwrap_or_default();
        Ok(DriverInput {
            cluster: self.cluster,
            version: if self.refusal().is_some() { self.running_version() } else { self.cluster.spec.version() },
            identity: &self.target.identity,
            parameters,
            offered: &profile.spec.supported_versions,
            source,
            has_lost_data: self.cluster.meta.annotation(cluster_data::ID) == Some(cluster_data::AWAITS_EMPTY),
        })
    }

    /// Waits for a free slot. If another worker has one first, a new cluster is handed over to it, and this returns an
    /// error.
    async fn await_slot(&self, work: Work) -> anyhow::Result<Slot> {
        let queue = Queue { work, has_hung: self.target.memory().has_hung };
        // A worker writes a status before it runs a driver. If no worker had written one when this reconcile began,
        // nothing of the cluster exists on this host yet, so it can move to another worker.
        let may_move = work == Work::Create && progress::is_untouched(self.cluster);
        let mut slot = pin!(self.worker.slots.acquire(queue, self.config.key.name()));
        loop {
            // Try a hand-over only after the last ownership check (the fence) has expired. Waiting for `FENCE_VALIDITY`
            // ensures that. The driver then cannot start without a new check, which detects a hand-over that seemed to
            // fail but was applied.
            if let Ok(slot) = tokio::time::timeout(FENCE_VALIDITY, &mut slot).await {
                return Ok(slot?);
            }
            self.set_stage(Stage::Queued);
            if !may_move {
                continue;
            }
            let (_turn, latest) = (self.worker.passing.lock().await, self.latest()?);
            let Some(write) = self.worker.controller.read(|view| self.worker.me.plan_hand_over(view, &latest)) else {
                continue;
            };
            if hand_over(async || self.worker.controller.write([write.clone()]).await.map(drop)).await {
                anyhow::bail!("another worker has a free slot");
            }
        }
    }

    /// Repeats the check that this worker still owns the Cluster, if the last one has expired.
    async fn refresh_fence(&self) -> anyhow::Result<()> {
        let fence = async || Ok(self.worker.controller.write([self.latest()?.confirm()]).await.is_ok());
        Ok(renew_fence(self.began, Instant::now, fence).await?)
    }

    /// Runs a driver operation in a slot and under the timeout. The operation is cancelled if the cluster moves to
    /// another worker, or becomes ready for teardown meanwhile.
    pub(super) async fn run_operation<T>(
        &self,
        work: Work,
        operation: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let limit = self
            .config
            .spec
            .timeout
            .as_deref()
            .and_then(|limit| duration::parse(limit).ok()?.to_std().ok())
            .unwrap_or(DEFAULT_TIMEOUT);
        let run = async {
            let mut slot = None;
            if !self.driver.is_imported() {
                slot = Some(self.await_slot(work).await?);
                self.set_stage(Stage::Running);
                self.refresh_fence().await?;
            }
            let timed_out =
                |_| anyhow!("the driver timed out: it did not finish within {}s, and was stopped", limit.as_secs());
            let give_up_slot = async {
                tokio::time::sleep((limit / SLOT_FRACTION).max(SHORTEST_SLOT)).await;
                slot.iter_mut().for_each(Slot::give_up);
                self.set_stage(Stage::Slow);
                std::future::pending::<Infallible>().await
            };
            let result = tokio::select! {
                result = tokio::time::timeout(limit, operation) => result,
                never = give_up_slot => match never {},
            };
            self.target.memory().has_hung = result.is_err();
            result.map_err(timed_out)?
        };
        let superseded = self.worker.controller.until(|engine| {
            let view = engine.view(Utc::now());
            // A Cluster that is missing from the cache counts as deleted only if the plane is synced. Otherwise a
            // resync would cancel every running driver.
            view.last_seen::<ClusterSpec>(&self.cluster.key).map_or(
                view.synced(&DnsLabel::platform()).is_ok(),
                |latest| {
                    latest.meta.uid != self.cluster.meta.uid
                        || !self.worker.me.owns(latest)
                        || latest.can_tear_down() != self.cluster.can_tear_down()
                },
            )
        });
        let action = if work == Work::Remove { "driver-delete" } else { "driver-ensure" };
        let mut span = self.worker.controller.span(action, &self.cluster.key);
        let result = tokio::select! {
            biased;
            () = superseded => Err(anyhow!("the operation was overtaken")),
            result = run => result,
        };
        // A driver's output may hold secrets. It goes only into the Cluster's status, which RBAC guards, and not into
        // traces.
        result.inspect_err(|_| span.fail("the Cluster's status says why"))
    }
}
