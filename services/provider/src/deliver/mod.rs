//! Carries a Delivery out in its target, keeps it so, and takes it back.

mod depot;
mod item;
mod meter;
mod object;
mod pass;
mod share;

use std::{sync::Arc, time::Duration};

use berth_kube::{Api, Resource};
use berth_model::{Failure, Kind, Verdict, kinds::*, marks};
use chrono::Utc;
pub(crate) use depot::Depot;
use depot::{Lookout, Run};
use tokio::time::Instant;

use crate::{
    Worker,
    plan::{Shipment, Term},
    target::Target,
};

/// A wait is reported only once it has lasted, since most end at once and each report is a write.
const PATIENCE: Duration = Duration::from_secs(2);
const AGAIN: Duration = Duration::from_millis(20);

/// Why a pass has not finished.
enum Hold {
    /// It can go on after this long.
    Soon(Duration),
    /// The cluster has to do something first, or does not answer.
    Waiting(String),
    /// The cluster is deleting an object.
    Leaving(String),
    /// Someone has to act.
    Refused(&'static str, String),
}

impl From<berth_kube::Error> for Hold {
    fn from(fault: berth_kube::Error) -> Self {
        match fault.code() {
            Some(409) => Self::Soon(AGAIN),
            // Server-side apply answers a wrong field with 500.
            Some(500) => Self::Refused("ApplyManifests", fault.to_string()),
            _ if fault.is_outage() => Self::Waiting(fault.to_string()),
            _ => Self::Refused("ApplyManifests", fault.to_string()),
        }
    }
}

impl From<Failure> for Hold {
    fn from(failure: Failure) -> Self {
        if failure == Failure::Conflict { Self::Soon(AGAIN) } else { Self::Waiting(failure.to_string()) }
    }
}

impl Hold {
    fn about(self, placed: &Placed) -> Self {
        match self {
            Self::Refused(reason @ "ApplyManifests", cause) => {
                Self::Refused(reason, format!("{}: {cause}", item::describe(placed)))
            }
            other => other,
        }
    }
}

struct Pass<'a> {
    worker: &'a Worker,
    target: &'a Arc<Target>,
    api: Api,
    cluster: &'a Cluster,
    delivery: &'a Delivery,
    siblings: &'a [Arc<Delivery>],
    started: Instant,
}

impl Worker {
    /// Makes a pass, unless nothing has changed since the last, and says when to make another.
    pub(crate) async fn ship(&self, Shipment { delivery, cluster, siblings }: &Shipment) -> Option<Duration> {
        let target = &self.target(cluster);
        let state = |delivery: &Arc<Delivery>| (delivery.meta.uid.clone(), delivery.meta.generation);
        let others: Vec<_> = siblings.iter().map(|sibling| (state(sibling), sibling.is_refused())).collect();
        let inputs = format!("{:?}", (state(delivery), others, ready_since(cluster)));
        let is_due = target.depot.run(&delivery.key, |run| {
            if run.attempted != inputs {
                (run.attempted, run.waiting_since) = (inputs.clone(), None);
                run.backoff.reset();
            }
            match run.backoff.remaining() {
                Some(left) if run.settled.is_some() || delivery.is_refused() => Err(Some(left)),
                None if run.settled.as_ref() == Some(&inputs) && delivery.is_applied() && !run.backoff.has_failed() => {
                    Err(None)
                }
                _ => Ok(()),
            }
        });
        if let Err(delay) = is_due {
            return delay;
        }
        let (Ok(connection), Ok(_lane)) = (target.await_connection().await, target.depot.lanes.acquire().await) else {
            return Some(PATIENCE);
        };
        target.depot.run(&delivery.key, |run| {
            (run.settled, run.space) = (Some(inputs), delivery.spec.space.as_ref().map(|space| space.name.clone()))
        });
        Pass { worker: self, target, api: connection.api.clone(), cluster, delivery, siblings, started: Instant::now() }
            .make()
            .await
    }

    /// Takes a borrowed cluster's Bundles out. What may hold its users' data stays.
    pub(crate) async fn unload(&self, cluster: &Cluster, target: &Arc<Target>, api: &Api) -> anyhow::Result<()> {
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
            };
            let mut objects = delivery.status.detail.objects.clone();
            objects.retain(|placed| item::stage(placed) > 0 && !placed.kind.starts_with("PersistentVolume"));
            match pass.remove_all(&objects).await {
                Err(Hold::Waiting(cause) | Hold::Leaving(cause) | Hold::Refused(_, cause)) => anyhow::bail!(cause),
                Err(Hold::Soon(_)) => anyhow::bail!("an object of {} has just changed", delivery.key),
                Ok(_) => {}
            }
        }
        Ok(())
    }
}

fn ready_since(cluster: &Cluster) -> Option<berth_model::Time> {
    cluster.status.readiness().map(|ready| ready.last_transition_time)
}

impl Pass<'_> {
    fn depot(&self) -> &Depot {
        &self.target.depot
    }

    fn run<T>(&self, change: impl FnOnce(&mut Run) -> T) -> T {
        self.depot().run(&self.delivery.key, change)
    }

    async fn make(&self) -> Option<Duration> {
        let mut receipt = self.delivery.status.detail.clone();
        let result = if self.delivery.meta.is_deleting() { self.finish().await } else { self.keep(&mut receipt).await };
        let (verdict, longest) = match result {
            Ok(delay) => return delay,
            Err(Hold::Soon(delay)) => {
                self.run(|run| run.settled = None);
                return Some(delay);
            }
            Err(Hold::Refused(reason, cause)) => (Verdict::stalled("Failed", reason, cause), Duration::MAX),
            Err(Hold::Waiting(cause)) => (Verdict::working("Applying", DELIVERY_WAITING, cause), 2 * PATIENCE),
            Err(Hold::Leaving(cause)) => (Verdict::working("Terminating", "Removing", cause), PATIENCE / 2),
        };
        let (waited, delay) = self.run(|run| {
            // A cluster that only needs time is asked again soon, however long it has taken.
            if run.backoff.fail() > longest {
                run.backoff = berth_runtime::Backoff::new(longest, longest);
                run.backoff.fail();
            }
            (run.waiting_since.get_or_insert(self.started).elapsed(), run.backoff.remaining())
        });
        if !verdict.is_working() || waited > PATIENCE {
            let _ = self.report(&verdict, receipt).await;
        }
        delay.or(Some(AGAIN))
    }

    async fn keep(&self, receipt: &mut Receipt) -> Result<Option<Duration>, Hold> {
        self.apply(receipt).await?;
        self.report(&Verdict::ready("Applied", "Applied", "the cluster holds its objects"), receipt.clone()).await?;
        let is_wanting = receipt.quota.as_ref().is_some_and(|report| !report.status.wanted.is_empty());
        self.run(|run| {
            (run.waiting_since, run.backoff) = (None, Run::default().backoff);
            run.settled.take_if(|_| is_wanting);
        });
        Ok(is_wanting.then_some(share::RECHECK))
    }

    async fn finish(&self) -> Result<Option<Duration>, Hold> {
        self.withdraw().await?;
        self.worker.controller.write(self.latest()?.remove_finalizer(marks::DELIVERY_FINALIZER)).await?;
        self.watch([]);
        let mut stock = self.depot().stock();
        stock.runs.remove(&self.delivery.key);
        stock.meters.forget(&self.delivery.key);
        Ok(None)
    }

    /// The Delivery as it is now, if this pass still applies to it.
    fn latest(&self) -> Result<Arc<Delivery>, Failure> {
        let latest = self.worker.controller.read(|view| view.last_seen::<DeliverySpec>(&self.delivery.key).cloned());
        let state = |delivery: &Delivery| (delivery.meta.uid.clone(), delivery.meta.generation);
        latest.filter(|latest| state(latest) == state(self.delivery)).ok_or(Failure::Conflict)
    }

    async fn report(&self, verdict: &Verdict, receipt: Receipt) -> Result<(), Failure> {
        self.worker.controller.write(self.latest()?.report(verdict, receipt, Utc::now())).await.map(drop)
    }

    /// Follows these resources for this Delivery from now on.
    fn watch(&self, resources: impl IntoIterator<Item = Resource>) {
        let mut resources: std::collections::HashSet<Resource> = resources.into_iter().collect();
        if resources.contains(&Resource::QUOTAS) && self.delivery.spec.source.kind == Kind::AccountQuota.name() {
            resources.insert(Resource::EVENTS);
        }
        self.run(|run| run.resources = resources);
        let (controller, cluster) = (self.worker.controller.clone(), self.cluster.key.clone());
        Lookout { controller, target: Arc::downgrade(self.target), cluster }
            .adjust(self.depot(), ready_since(self.cluster));
    }

    /// A space's other Deliveries may have waited for its namespace.
    fn wake_space(&self, name: &str) {
        self.depot()
            .wake(&self.worker.controller, |key, run| *key != self.delivery.key && run.space.as_deref() == Some(name));
    }
}
