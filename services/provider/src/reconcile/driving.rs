//! Running a cluster's driver: in a slot, under a timeout, and not while it is backing off.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use berth_model::{DnsLabel, Failure, Op, Write, duration, kinds::ClusterSpec, well_known};
use chrono::Utc;
use serde_json::json;
use tokio::sync::SemaphorePermit;

use super::Reconcile;
use crate::{
    drivers::{self, FOOTPRINT, Made, Order, Progress},
    plan::is_doomed,
    target::Connection,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// Less than half of what it takes another worker to inherit a cluster.
const FENCE_LIFE: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_millis(200);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

impl Reconcile<'_> {
    /// How long the driver must be left alone. A new revision starts afresh.
    pub(super) fn delay(&self, revision: &str) -> Option<Duration> {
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

    pub(super) async fn ensure(&self) -> anyhow::Result<Progress<()>> {
        let order = self.order().await?;
        if let Some(footprint) =
            self.driver.footprint(&order)?.filter(|new| self.cluster.meta.annotation(FOOTPRINT) != Some(new))
        {
            self.worker
                .controller
                .write([self.latest()?.patch(json!({"metadata": {"annotations": {FOOTPRINT: footprint}}}))])
                .await?;
        }
        if self.config.spec.exec.is_some() || self.config.spec.manifest.is_some() {
            drivers::record(&self.worker.options.folder, order.identity, Some(self.cluster));
        }
        let made = match self.operate(self.driver.ensure(&order)).await? {
            Progress::Done(made) => made,
            Progress::Waiting(cause) => return Ok(Progress::Waiting(cause)),
        };
        let (nodes, ports) = (made.nodes, made.ports.clone());
        if self.target.connection().is_none_or(|old| {
            old.login != made.login || made.public_url.as_ref().is_some_and(|url| *url != old.public_url)
        }) {
            self.worker.connect(&self.cluster.key, &self.target, Connection::open(made).await?);
            self.target.memory().is_unsaved = !self.driver.borrows();
        }
        let mut memory = self.target.memory();
        (memory.ensured, memory.identified) = (Some(self.revision.clone()), None);
        (memory.nodes, memory.ports) = (nodes, ports);
        Ok(Progress::Done(()))
    }

    /// Renews what is due of a cluster that answers. It takes no slot, and a failure is tried again at the next reconcile.
    pub(super) async fn renew(&self) {
        let Some(old) = self.target.connection() else { return };
        let renew = async {
            if let Some(login) = self.driver.renew(&self.target.identity, &old.login).await? {
                let connection = Connection::open(Made::new(login, Some(old.public_url.clone()))).await?;
                self.worker.connect(&self.cluster.key, &self.target, connection);
                self.target.memory().is_unsaved = true;
            }
            anyhow::Ok(())
        };
        if let Err(error) = tokio::time::timeout(RENEWAL_TIMEOUT, renew).await.unwrap_or_else(|late| Err(late.into())) {
            tracing::warn!("cannot renew the certificates of {}: {error:#}", self.cluster.key);
        }
    }

    pub(super) async fn order(&self) -> anyhow::Result<Order<'_>> {
        let mut source = None;
        if let Some(key) = self.driver.source(self.cluster, self.config)? {
            source = self.worker.controller.write([Write::new(key, Op::ReadSource)]).await?.secret;
        }
        let profile = &self.offer.profile;
        let parameters = serde_json::from_str(profile.meta.annotation(well_known::PARAMETERS).unwrap_or_default())
            .unwrap_or_default();
        Ok(Order {
            cluster: self.cluster,
            version: if self.refusal().is_some() { self.running_version() } else { self.cluster.spec.version() },
            identity: &self.target.identity,
            parameters,
            offered: &profile.spec.supported_versions,
            source,
        })
    }

    /// A new cluster that has to wait is offered to other workers meanwhile.
    async fn await_slot(&self) -> anyhow::Result<SemaphorePermit<'_>> {
        // A status is written before any driver runs.
        if !self.cluster.status.phase.is_empty() || is_doomed(self.cluster) {
            return Ok(self.worker.slots.acquire().await?);
        }
        let mut slot = pin!(self.worker.slots.acquire());
        loop {
            // No sooner, so that a hand-over that seems to have failed is followed by a new fence.
            if let Ok(slot) = tokio::time::timeout(FENCE_LIFE, &mut slot).await {
                return Ok(slot?);
            }
            let (_turn, latest) = (self.worker.passing.lock().await, self.latest()?);
            let Some(write) = self.worker.controller.read(|view| self.worker.me.pass_on(view, &latest)) else {
                continue;
            };
            // One with no answer may still land, until the cluster's version has changed. So no driver may start.
            let mut may_land = false;
            loop {
                match self.worker.controller.write([write.clone()]).await {
                    Ok(_) => anyhow::bail!("another worker has a free slot"),
                    Err(Failure::Conflict) => break,
                    Err(failure) => may_land |= matches!(failure, Failure::Away(_)),
                }
                if !may_land {
                    break;
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    /// Returns once a fence that was sent moments ago has passed. After an older one, the cache may have fallen behind.
    async fn refresh_fence(&self) -> anyhow::Result<()> {
        let mut fenced = self.began;
        while fenced.elapsed() > FENCE_LIFE {
            let sent = Instant::now();
            match self.worker.controller.write([self.latest()?.confirm()]).await {
                Ok(_) => fenced = sent,
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
        Ok(())
    }

    /// Runs a driver operation in a slot and under the timeout. It is dropped if the cluster moves to another
    /// worker, or comes up for teardown meanwhile.
    pub(super) async fn operate<T>(&self, operation: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let limit = self
            .config
            .spec
            .timeout
            .as_deref()
            .and_then(|limit| duration::parse(limit).ok()?.to_std().ok())
            .unwrap_or(DEFAULT_TIMEOUT);
        let run = async {
            let mut slots = Vec::new();
            if !self.driver.borrows() {
                let has_hung = self.target.memory().has_hung;
                if has_hung {
                    slots.push(self.worker.retry_slots.acquire().await?);
                }
                slots.push(self.await_slot().await?);
                self.refresh_fence().await?;
            }
            let timed_out =
                |_| anyhow!("the driver timed out: it did not finish within {}s, and was stopped", limit.as_secs());
            let result = tokio::time::timeout(limit, operation).await;
            self.target.memory().has_hung = result.is_err();
            result.map_err(timed_out)?
        };
        let overtaken = self.worker.controller.until(|engine| {
            let view = engine.view(Utc::now());
            // While the bus is being filled again, a missing cluster says nothing.
            view.last_seen::<ClusterSpec>(&self.cluster.key).map_or(
                view.synced(&DnsLabel::platform()).is_ok(),
                |latest| {
                    latest.meta.uid != self.cluster.meta.uid
                        || !self.worker.me.owns(latest)
                        || is_doomed(latest) != is_doomed(self.cluster)
                },
            )
        });
        let action = if is_doomed(self.cluster) { "driver-delete" } else { "driver-ensure" };
        let mut span = self.worker.controller.span(action, &self.cluster.key);
        let result = tokio::select! {
            biased;
            () = overtaken => Err(anyhow!("the operation was overtaken")),
            result = run => result,
        };
        // A driver's own words stay in the plane, where RBAC guards them.
        result.inspect_err(|_| span.fail("the Cluster's status says why"))
    }
}
