//! Spreads a group's clusters over its workers.
//!
//! Each cluster has one worker, which claims it by a conditional write before touching it. A cluster moves to another
//! worker when its own dies, or when the other has much less to do.

use std::collections::HashMap;

use berth_model::{DnsLabel, Key, Kind, Known, Plan, Write, kinds::*, names, node_access::asks_for_nodes, well_known};
use serde_json::json;

use super::{
    index::{Term, View},
    job::Job,
    progress::OPERATIONS_PER_SLOT,
    provider::Provider,
};

/// A worker chooses from at least this many of the oldest unclaimed clusters. Each worker prefers different ones among
/// them, so that claims seldom conflict.
const MIN_CANDIDATES: usize = 32;
/// Clusters younger than this count as equally old. Otherwise all workers would race for the first few of a burst.
const SAME_AGE_WINDOW: chrono::TimeDelta = chrono::TimeDelta::seconds(3);
/// If one of a worker's clusters has been starting for this long, the worker claims no more clusters than it has free
/// slots. An extra one might have to wait until a hanging driver times out.
const SLOW_START: chrono::TimeDelta = chrono::TimeDelta::seconds(15);
/// How old a warm cluster must be before a worker claims it. The scheduler creates it when a request takes another
/// cluster from the pool, and starting it at once would slow that request's first grant. Creation timestamps have only
/// whole seconds, so the real delay can be a second shorter.
const REFILL_DELAY: chrono::TimeDelta = chrono::TimeDelta::milliseconds(1500);
/// [`REFILL_DELAY`] for a cluster with nodes. It is longer, because the user who took a cluster from the pool goes on
/// to start pods on the same host.
const NODES_REFILL_DELAY: chrono::TimeDelta = chrono::TimeDelta::seconds(4);

/// The real cluster's name: a DNS label of at most 32 characters, which is k3d's limit.
///
/// The name in the Cluster's annotation is kept, so that a Cluster that is restored with a new uid finds its real
/// cluster again. But it must have been made for this namespace and name, or a copied manifest could take over the real
/// cluster of another Cluster.
pub(crate) fn identity(cluster: &Cluster) -> String {
    let key = &cluster.key;
    let prefix = format!("{}-{}-", names::slug(key.name(), 14), names::hash(&[key.namespace(), key.name()]));
    let stored = cluster.meta.annotation(well_known::IDENTITY).filter(|stored| {
        stored.len() == prefix.len() + 8 && stored.starts_with(&prefix) && stored.parse::<DnsLabel>().is_ok()
    });
    stored.map_or_else(|| format!("{prefix}{}", names::hash(&[&cluster.meta.uid])), Into::into)
}

/// Rendezvous hashing: the worker with the lowest value is preferred for a cluster, and all workers agree on that.
fn affinity(worker: &str, cluster: &Cluster) -> String {
    names::hash(&[worker, &cluster.meta.uid])
}

/// How many of the group's clusters no worker has claimed.
fn unclaimed(view: &View) -> usize {
    view.keys(Term::Profiles).map(|profile| view.count(Term::Unclaimed(profile.name().into()))).sum()
}

/// An unclaimed cluster that this worker could take.
struct Candidate<'a> {
    cluster: &'a Cluster,
    is_local: bool,
    /// Whether this worker has clusters of the same ProviderConfig whose driver seems to hang.
    may_hang: bool,
}

fn can_host(worker: &WorkerSpec, cluster: &Cluster) -> bool {
    cluster.meta.annotation(well_known::HOST).is_none_or(|host| host == worker.host)
}

fn assign(cluster: &Cluster, worker: &str) -> Write {
    cluster.patch(json!({"metadata": {"annotations": {well_known::WORKER: worker}}}))
}

impl Provider {
    /// A worker's cluster counts, which the platform plane's watcher keeps in a WorkerLoad; `None` if it has no
    /// cluster.
    fn load_of<'a>(&self, view: &View<'a>, worker: &str) -> Option<&'a WorkerLoadSpec> {
        Some(&view.last_seen::<WorkerLoadSpec>(&Key::platform(Kind::WorkerLoad, &self.group, worker).ok()?)?.spec)
    }

    fn starting(&self, view: &View, worker: &str) -> usize {
        if worker == &*self.id {
            view.count(Term::Starting)
        } else {
            self.load_of(view, worker).map_or(0, |load| load.starting)
        }
    }

    /// Claims one cluster for each free slot. (A slot is the right to run one driver operation.) If the group has at
    /// least twice as many unfinished clusters as slots, it claims a second cluster for each slot in advance, so that
    /// the slot is not idle during the writes between one cluster and the next.
    pub(super) fn plan_claims(&self, view: &View) -> Known<Plan<Job>> {
        view.synced(&DnsLabel::platform())?;
        let workers: Vec<&str> = view.keys(Term::Workers).map(Key::name).collect();
        let slots = self.concurrency * workers.len().max(1);
        let unfinished = unclaimed(view) + workers.iter().map(|worker| self.starting(view, worker)).sum::<usize>();
        let own = view.count(Term::Starting);
        let ahead = if unfinished >= 2 * slots && !self.is_slow(view) { self.concurrency } else { 0 };
        let free = (self.concurrency + ahead).saturating_sub(own);
        if free == 0 {
            return Ok(Plan::idle());
        }
        let (mut waiting, mut postponed) = (Vec::new(), Vec::new());
        let mut capacity = HashMap::new();
        for profile in view.find::<ClusterProfileSpec>(Term::Profiles) {
            let config = view.follow::<ProviderConfigSpec>(profile.config_key());
            let Ok(Some(config)) = config else { continue };
            let is_here = |cluster: &Cluster| {
                // A cluster that starts from a snapshot (a fork) must run on the host that has the snapshot's data.
                let is_fork = cluster.meta.annotations.contains_key(well_known::SNAPSHOT_UID);
                cluster.meta.annotation(well_known::HOST).is_none_or(|host| {
                    host == self.host || !(is_fork || cluster.meta.has_finalizer(well_known::PROVIDER_FINALIZER))
                })
            };
            let candidates =
                view.find::<ClusterSpec>(Term::Unclaimed(profile.key.name().into())).filter(|cluster| is_here(cluster));
            let has_nodes = |own: &Profile| own.name == profile.key.name() && asks_for_nodes(&own.parameters);
            let has_nodes = config.spec.docker.is_some() && config.spec.profiles.iter().any(has_nodes);
            // If some of this ProviderConfig's operations are slow, claim only as many of its clusters as its limit on
            // running operations allows (see `OPERATIONS_PER_SLOT`). Further ones would only wait, and would keep this
            // worker from claiming other ProviderConfigs' clusters.
            let slow: usize = config.spec.profiles.iter().map(|own| view.count(Term::Slow(own.name.clone()))).sum();
            let limit = if slow == 0 {
                usize::MAX
            } else {
                (OPERATIONS_PER_SLOT * self.concurrency).saturating_sub(slow + own)
            };
            let capacity = capacity.entry(&config.key).or_insert(limit);
            for cluster in candidates.take(MIN_CANDIDATES.max(2 * slots).min(*capacity)) {
                let due = cluster.meta.creation_timestamp + if has_nodes { NODES_REFILL_DELAY } else { REFILL_DELAY };
                if cluster.is_warm() && due > view.now {
                    postponed.push(due);
                } else {
                    *capacity -= 1;
                    waiting.push(Candidate { cluster, is_local: config.spec.local.is_some(), may_hang: slow > 0 });
                }
            }
        }
        // Order the candidates. Warm clusters go last, since no user is waiting for them. Among the rest, those whose
        // driver may hang go after the others. Ties go to the oldest cluster, and then to the one for which this worker
        // is most preferred.
        waiting.sort_by_cached_key(|Candidate { cluster, may_hang, .. }| {
            let own = affinity(&self.id, cluster);
            let more_preferred = workers.iter().filter(|worker| affinity(worker, cluster) < own).count();
            (
                cluster.is_warm(),
                *may_hang,
                cluster.meta.creation_timestamp.min(view.now - SAME_AGE_WINDOW),
                more_preferred,
                own,
            )
        });
        let claim = |Candidate { cluster, is_local, .. }: Candidate| {
            cluster.patch(json!({"metadata": {
                "finalizers": cluster.finalizers_with(well_known::PROVIDER_FINALIZER),
                "labels": {well_known::PROVIDER: self.group},
                "annotations": {well_known::WORKER: self.id, well_known::IDENTITY: identity(cluster), well_known::HOST: is_local.then_some(&self.host)},
            }}))
        };
        // Never claim a warm or a `local` cluster in advance, but only for a slot that is free now. A warm one would
        // delay a later cluster that a user waits for. A `local` one would be tied to this host, although another host
        // may have a free slot sooner.
        let chosen = (own..)
            .zip(waiting)
            .take(free)
            .filter(|(position, next)| *position < self.concurrency || !(next.cluster.is_warm() || next.is_local));
        Ok(chosen.fold(Plan::idle().recheck_at(postponed.into_iter().min()), |plan, (_, cluster)| {
            plan.and([claim(cluster)])
        }))
    }

    fn is_slow(&self, view: &View) -> bool {
        view.find::<ClusterSpec>(Term::Starting).any(|cluster| {
            // `Ready` is `Unknown` until a worker reports. Count only the time for which it has been `False`, because
            // the driver was not running before.
            let ready = cluster.status.readiness().filter(|ready| ready.status == "False");
            ready.is_some_and(|ready| view.now - ready.last_transition_time > SLOW_START)
        })
    }

    /// For metrics: how many of the group's clusters wait for a slot, claimed or not, and how many clusters this worker
    /// has. It assumes that all workers have as many slots as this one.
    pub(crate) fn load(&self, view: &View) -> (usize, usize) {
        let queued =
            view.keys(Term::Workers).map(|worker| self.starting(view, worker.name()).saturating_sub(self.concurrency));
        (unclaimed(view) + queued.sum::<usize>(), view.count(Term::Owned))
    }

    /// Hands over a cluster whose driver has not run yet, if another worker would have a free slot even after claiming
    /// all the unclaimed clusters.
    pub(crate) fn plan_hand_over(&self, view: &View, cluster: &Cluster) -> Option<Write> {
        let is_idle =
            |worker: &str| worker != &*self.id && self.starting(view, worker) + unclaimed(view) < self.concurrency;
        let idle = view
            .find::<WorkerSpec>(Term::Workers)
            .find(|worker| is_idle(worker.key.name()) && can_host(&worker.spec, cluster))?;
        Some(assign(cluster, idle.key.name()))
    }

    /// Whether a worker is dead. If no heartbeat from it was ever received, it counts as dead only after this worker
    /// has been listening for a whole heartbeat timeout.
    fn is_dead(&self, view: &View, id: &str) -> bool {
        let worker = |id: &str| view.last_seen::<WorkerSpec>(&Key::platform(Kind::Worker, "", id).ok()?);
        worker(id).map_or_else(|| worker(&self.id).is_some_and(|own| own.spec.settled), |worker| worker.spec.gone)
    }

    /// While a dead worker still has clusters, plans the job that reads them from its inbox and takes them over.
    pub(super) fn plan_takeover(&self, view: &View, load: &Key) -> Known<Plan<Job>> {
        if !self.is_dead(view, load.name()) || view.get::<WorkerLoadSpec>(load)?.is_none() {
            return Ok(Plan::idle());
        }
        // The result is unused. The read makes the view record a dependency, so that this task is planned again when a
        // worker joins or leaves, which changes who should take over each cluster.
        view.count(Term::Workers);
        Ok(load.name().parse().map_or(Plan::idle(), |id| Plan::job(Job::TakeOver(id))))
    }

    /// Takes over a dead worker's cluster, if this worker is the preferred one among those that can host it.
    pub(crate) fn inherit(&self, view: &View, cluster: &Cluster) -> Option<Write> {
        let owner = self.owner(cluster).filter(|owner| self.is_dead(view, owner))?;
        let eligible = view.find::<WorkerSpec>(Term::Workers).filter(|worker| can_host(&worker.spec, cluster));
        let successor = eligible.min_by_key(|worker| affinity(worker.key.name(), cluster))?;
        (successor.key.name() == &*self.id).then(|| {
            assign(cluster, &self.id).audited("moved", format!("worker {owner} is gone; {} takes over", self.id))
        })
    }

    /// Hands one cluster to a worker that would have at least two clusters fewer than this worker, even after claiming
    /// all the unclaimed ones.
    ///
    /// Only a Ready cluster moves, so that two workers never run its driver at once. Before each driver operation, the
    /// owner makes a conditional status write or checks the resourceVersion with a live read. Both fail if the cluster
    /// has been handed over.
    pub(super) fn plan_balance(&self, view: &View) -> Known<Plan<Job>> {
        view.synced(&DnsLabel::platform())?;
        let load = |id: &str| self.load_of(view, id).map_or(0, |load| load.clusters);
        let own = view.count(Term::Owned).saturating_sub(unclaimed(view));
        let mut less_loaded: Vec<_> = view
            .find::<WorkerSpec>(Term::Workers)
            .filter(|worker| worker.key.name() != &*self.id && load(worker.key.name()) + 2 <= own)
            .collect();
        less_loaded.sort_by_key(|worker| load(worker.key.name()));
        let hand_over = less_loaded.into_iter().find_map(|worker| {
            let is_stable = |cluster: &Cluster| {
                cluster.is_ready()
                    && !cluster.status.is_stalled()
                    && cluster.is_observed()
                    && !cluster.meta.is_ignored()
            };
            let cluster = view
                .find::<ClusterSpec>(Term::Owned)
                .find(|cluster| is_stable(cluster) && can_host(&worker.spec, cluster))?;
            Some(
                assign(cluster, worker.key.name())
                    .audited("moved", format!("worker {} hands it to {}, which has fewer", self.id, worker.key.name())),
            )
        });
        Ok(Plan::of(hand_over))
    }
}
