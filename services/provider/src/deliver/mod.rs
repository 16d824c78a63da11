//! Applies a Delivery's objects in its target, repairs drift, and removes the objects when the Delivery is deleted.
//!
//! A *pass* is one attempt to make the target match the Delivery. This file decides when one is needed, and reports its
//! result. `apply` goes through the Delivery's objects, and `object` applies or removes one of them. `drift` watches
//! them afterwards. `quota` has the extra steps for a ResourceQuota that is a *share*: the part of an AccountQuota that
//! one space gets. `release`, `helm` and `hooks` are for charts.

mod apply;
mod content;
mod drift;
mod error;
mod fights;
mod health;
mod helm;
mod hooks;
mod item;
mod object;
mod pass;
mod quota;
mod release;
mod remove;
mod replace;
mod resolve;
pub(crate) mod termination;

use std::{sync::Arc, time::Duration};

use berth_kube::Api;
use berth_model::{Readiness, Reason, kinds::*, well_known};
pub(crate) use content::ContentCache;
use error::{PassError, RETRY_DELAY};
pub(crate) use fights::Fight;
pub(crate) use health::Problem;
pub(crate) use item::{DELIVERED_TO_LABEL, OWNER_LABEL};
use pass::{Pass, ready_since};
use tokio::time::Instant;

use crate::{
    plan::{DeliveryJob, Term, status::applied},
    target::{Target, apply_cache::DeliveryState},
    worker::Worker,
};

/// How long a Delivery may wait for the cluster before its status reports the wait. Most waits end sooner, and
/// reporting each would cost a status write.
const REPORT_DELAY: Duration = Duration::from_secs(2);
/// The timeout for API calls of a Delivery with stored content, which may be large. Applying a large CRD takes the API
/// server a second, and far longer on a busy host, where timing out and retrying would only add to the load.
const LARGE_CALL_TIMEOUT: Duration = Duration::from_secs(60);

impl Worker {
    /// Runs a pass over a Delivery, unless nothing has changed since the last one or it is backing off. Returns how
    /// long to wait before the next, if one is needed.
    pub(crate) async fn reconcile_delivery(
        &self,
        job @ DeliveryJob { delivery, cluster, siblings }: &DeliveryJob,
    ) -> Option<Duration> {
        let target = &self.target(cluster);
        let version = |delivery: &Arc<Delivery>| (delivery.meta.uid.clone(), delivery.meta.generation);
        let others: Vec<_> = siblings
            .iter()
            .map(|sibling| {
                (
                    version(sibling),
                    sibling.is_refused(),
                    sibling.spec.helm.as_ref().map(|_| sibling.status.detail.objects.len()),
                )
            })
            .collect();
        let inputs = format!("{:?}", (version(delivery), others, ready_since(cluster)));
        // `Ok` means that a pass must run now. `Err(Some(_))` holds the remaining back-off, and `Err(None)` means that
        // nothing has changed since the last successful pass.
        let is_due = target.apply_cache.with_state(&delivery.key, |state| {
            if state.attempted != inputs {
                (state.attempted, state.waiting_since, state.first_removed_at) = (inputs.clone(), None, None);
                state.backoff.reset();
            }
            match state.backoff.remaining() {
                Some(left) if state.settled.is_some() || delivery.is_refused() => Err(Some(left)),
                None if state.settled.as_ref() == Some(&inputs)
                    && delivery.is_applied()
                    && !state.backoff.has_failed() =>
                {
                    Err(None)
                }
                _ => Ok(()),
            }
        });
        match is_due {
            // Nothing needs to be applied, but the objects' health may have changed. The drift watches have already
            // recorded that, so only update the status.
            Err(None) if delivery.is_of_bundle() => {
                let write = delivery
                    .set_conditions(&applied_status(target, delivery, &delivery.status.detail), chrono::Utc::now());
                return self.controller.write(write).await.is_err().then_some(REPORT_DELAY);
            }
            Err(delay) => return delay,
            Ok(()) => {}
        }
        let limit =
            if job.may_revoke_access() { &target.apply_cache.rebinding } else { &target.apply_cache.concurrency };
        let (Ok(connection), Ok(_permit)) = (target.await_connection().await, limit.acquire().await) else {
            return Some(REPORT_DELAY);
        };
        target.apply_cache.with_state(&delivery.key, |state| {
            (state.settled, state.space) = (Some(inputs), delivery.spec.space.as_ref().map(|space| space.name.clone()))
        });
        Pass {
            worker: self,
            target,
            api: match delivery.spec.content {
                Some(_) => connection.api.clone().with_timeout(LARGE_CALL_TIMEOUT),
                None => connection.api.clone(),
            },
            cluster,
            delivery,
            siblings,
            started: Instant::now(),
            confirmed: None.into(),
        }
        .run()
        .await
    }

    /// Removes the Bundles' objects from an imported cluster, which outlives its Cluster. Namespaces, CRDs and volumes
    /// stay, since deleting them would delete users' data.
    pub(crate) async fn remove_bundles(
        &self,
        cluster: &Cluster,
        target: &Arc<Target>,
        api: &Api,
    ) -> anyhow::Result<()> {
        let deliveries: Vec<Arc<Delivery>> =
            self.controller.read(|view| view.find(Term::BundlesOn(cluster.meta.uid.clone())).cloned().collect());
        for delivery in &deliveries {
            let pass = Pass {
                worker: self,
                target,
                api: api.clone(),
                cluster,
                delivery,
                siblings: &[],
                started: Instant::now(),
                confirmed: None.into(),
            };
            let mut objects = delivery.status.detail.objects.clone();
            objects.retain(|reference| item::stage(reference) > 0 && !reference.kind.starts_with("PersistentVolume"));
            match pass.remove_all(&objects).await {
                Err(PassError::Waiting(cause) | PassError::Terminating(cause) | PassError::Refused(_, cause)) => {
                    anyhow::bail!(cause)
                }
                Err(PassError::RetryAfter(_)) => anyhow::bail!("an object of {} has just changed", delivery.key),
                Err(PassError::Blocked(cause)) => anyhow::bail!("{cause}"),
                Ok(_) => {}
            }
            if delivery.spec.helm.is_some() && pass.delete_release().await.is_err() {
                anyhow::bail!("cannot delete the Secret {}", pass.release_name());
            }
        }
        Ok(())
    }
}

/// The status of a Delivery whose objects are all applied. For a Bundle, it also reports their health, and any object
/// that another controller keeps changing.
fn applied_status(target: &Target, delivery: &Delivery, detail: &DeliveryStatus) -> Readiness {
    if !delivery.is_of_bundle() {
        return applied();
    }
    target.apply_cache.with_state(&delivery.key, |state| {
        let objects = || detail.objects.iter().map(|reference| (item::describe(reference), item::id_of(reference)));
        let fight = objects().find_map(|(name, id)| Some((name, state.fights.get(&id).filter(|fight| fight.is_on())?)));
        let status = fight.map_or_else(applied, |(name, fight)| {
            let cause = format!(
                "{} keeps changing {name}, so it is repaired only every {}s",
                fight.rival,
                fights::PAUSE.as_secs()
            );
            Readiness::ready(
                "Applied",
                Reason::Contested,
                berth_model::Explanation::new(cause, "Take that field out of the manifest, or stop the other writer"),
            )
        });
        let problems = objects().filter_map(|(name, id)| Some((name, state.health.get(&id)?.1.as_ref()?)));
        let (reason, message) = match problems.min_by_key(|(_, problem)| matches!(problem, Problem::InProgress(_))) {
            None => (Reason::Healthy, "its objects work".into()),
            Some((name, Problem::InProgress(cause))) => (Reason::Progressing, format!("{name}: {cause}")),
            Some((name, Problem::Failed(cause))) => (Reason::Unhealthy, format!("{name}: {cause}")),
        };
        status.with_condition(Delivery::HEALTHY, reason == Reason::Healthy, reason, &message)
    })
}

impl Pass<'_> {
    async fn run(&self) -> Option<Duration> {
        let mut detail = self.delivery.status.detail.clone();
        let result = if self.delivery.meta.is_deleting() {
            self.finalize().await
        } else {
            self.apply_and_report(&mut detail).await
        };
        let (status, max_delay) = match result {
            Ok(delay) => return delay,
            Err(PassError::RetryAfter(delay)) => {
                self.with_state(|state| state.settled = None);
                return Some(delay);
            }
            Err(PassError::Refused(reason, cause)) => (Readiness::stalled("Failed", reason, cause), Duration::MAX),
            Err(PassError::Waiting(cause)) => {
                (Readiness::reconciling("Applying", Reason::Waiting, cause), 2 * REPORT_DELAY)
            }
            Err(PassError::Blocked(cause)) => {
                (Readiness::stalled("Terminating", Reason::DeletionBlocked, cause), REPORT_DELAY)
            }
            Err(PassError::Terminating(cause)) => {
                (Readiness::reconciling("Terminating", Reason::Removing, cause), REPORT_DELAY / 2)
            }
        };
        let (waited, delay) = self.with_state(|state| {
            // Cap the back-off while the cluster only needs time, or a namespace that took a minute to delete would be
            // noticed half a minute late.
            if state.backoff.fail() > max_delay {
                state.backoff = berth_runtime::Backoff::new(max_delay, max_delay);
                state.backoff.fail();
            }
            (state.waiting_since.get_or_insert(self.started).elapsed(), state.backoff.remaining())
        });
        if !status.is_reconciling() || waited > REPORT_DELAY {
            let _ = self.report(&status, detail).await;
        }
        delay.or(Some(RETRY_DELAY))
    }

    async fn apply_and_report(&self, detail: &mut DeliveryStatus) -> Result<Option<Duration>, PassError> {
        self.apply(detail).await?;
        let status = applied_status(self.target, self.delivery, detail);
        self.worker.controller.write(self.latest()?.update_status(&status, detail.clone(), chrono::Utc::now())).await?;
        let is_contested = status.reason() == Reason::Contested;
        // A controller, such as a ReplicaSet's, that has exceeded the quota may later stop needing more, and no event
        // reports that. So poll for as long as the status asks for more quota.
        let needs_more_quota = detail.quota.as_ref().is_some_and(|report| !report.status.wanted.is_empty());
        self.with_state(|state| {
            (state.waiting_since, state.backoff) = (None, DeliveryState::default().backoff);
            state.has_unanswered_create = false;
            state.settled.take_if(|_| needs_more_quota || is_contested);
        });
        Ok(needs_more_quota.then_some(quota::RECHECK_INTERVAL).or(is_contested.then_some(fights::PAUSE / 3)))
    }

    async fn finalize(&self) -> Result<Option<Duration>, PassError> {
        self.remove_objects().await?;
        self.worker.controller.write(self.latest()?.remove_finalizer(well_known::DELIVERY_FINALIZER)).await?;
        self.watch([]);
        let mut state = self.apply_cache().state();
        state.deliveries.remove(&self.delivery.key);
        state.quotas.forget(&self.delivery.key);
        Ok(None)
    }
}
