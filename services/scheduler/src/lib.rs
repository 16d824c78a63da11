//! Assigns clusters to requests. Its planner is pure: state and time in, conditional writes out.
//!
//! A request goes through three writes. It gets the scheduler's finalizer; a Cluster gets a finalizer with the
//! request's uid, which is the *binding*; and the request's write-once `status.cluster` *commits* that binding.
//! Each write is conditional on the resourceVersion that it was planned from, so two schedulers cannot overbook a
//! cluster or grant twice.
//!
//! `placement.rs` chooses the cluster, `request.rs` commits the choice, and `bindings.rs` releases it again. `queue.rs`
//! reports why a request is waiting. `attendance.rs` reports the clusters that have no live worker, based on the
//! heartbeats that `heartbeats.rs` counts.

mod accounts;
mod attendance;
mod bindings;
mod config;
mod desired;
mod draft;
mod fork;
mod heartbeats;
pub mod import;
mod index;
mod lease;
mod metrics;
mod passed_over;
mod placement;
mod pool;
mod published;
mod queue;
mod request;
mod reservations;
mod snapshot;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use berth_model::{Any, DnsLabel, Key, Kind, Known, Op, Plan, Planner, Priority, kinds::SchedulerConfigSpec};
use berth_runtime::{Controller, Membership, Service};
pub use config::in_force;
pub use index::Term;
pub use passed_over::passed_over;

use crate::index::View;

/// Runs the scheduler until SIGTERM or SIGINT. The leader places all requests, and the other replicas share the
/// [`Task::Request`] tasks of the tenant planes. Every replica caches all state and the workers' heartbeats, so that it
/// can take over at once.
pub async fn run(service: Service) -> anyhow::Result<()> {
    let (member, controller) = (service.join_leader_election().await?, Controller::new(&service, Scheduler));
    let (updates, membership) = (service.bus.follow(None, Scheduler::READS), member.membership());
    let (own, beats) = (member.id().clone(), service.bus.all_beats().await?);
    let is_own = |membership: &Membership, task: &Task| match task {
        Task::Request(key) => membership.has_plane(&own, key.plane()),
        _ => membership.leading,
    };
    let work = async {
        tokio::select! {
            result = controller.run_share(updates, membership, is_own, |job| async move { match job {} }) => result,
            never = heartbeats::follow(own.clone(), beats, |change| controller.update(|engine| engine.apply(change))) => match never {},
            never = metrics::measure(&controller, &service.health) => match never {},
        }
    };
    member.until_stopped(work).await
}

/// The scheduler's planner.
pub struct Scheduler;

/// A unit of the scheduler's work.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// One request's finalizer, status and time to live.
    Request(Key),
    /// The status of one request that has no cluster yet. This is separate from `Request` because it must run on the
    /// leader, which places the request and so is the only replica that knows why it is waiting.
    Waiting(Key),
    /// The `queuePosition` of the requests at the front of one purpose's queue.
    Queue(String),
    /// The waiting requests and the warm pool of one purpose.
    Purpose(String),
    /// One cluster's bindings, and its deletion.
    Cluster(Key),
    /// Whether one cluster has a live worker.
    WorkerLiveness(Key),
    /// The requests that count against one Account's limit.
    Account(Key),
    /// Whether one ClusterSnapshot may be made, and its time to live.
    Snapshot(Key),
    /// One ClusterPurpose's status.
    ClusterPurpose(Key),
    /// The configuration's status.
    Config,
}

impl Planner for Scheduler {
    type Task = Task;
    type Term = Term;
    type Job = Infallible;

    const READS: &[Kind] = &[
        Kind::ClusterRequest,
        Kind::Cluster,
        Kind::ClusterProfile,
        Kind::SchedulerConfig,
        Kind::ProviderConfig,
        Kind::RoleBinding,
        Kind::Account,
        Kind::ClusterSnapshot,
        Kind::ClusterPurpose,
    ];

    fn tasks(&self, object: &Any) -> Vec<Task> {
        let own = match object {
            Any::ClusterRequest(request) if index::is_waiting(request) => {
                let queue = queue::is_queued(request).then(|| Task::Queue(request.spec.purpose.clone()));
                [Task::Request(request.key.clone()), Task::Waiting(request.key.clone())]
                    .into_iter()
                    .chain(queue)
                    .collect()
            }
            Any::ClusterRequest(request) => vec![Task::Request(request.key.clone())],
            Any::Cluster(cluster) => {
                vec![Task::Cluster(cluster.key.clone()), Task::WorkerLiveness(cluster.key.clone())]
            }
            Any::ClusterSnapshot(snapshot) => vec![Task::Snapshot(snapshot.key.clone())],
            Any::ClusterPurpose(purpose) => {
                vec![Task::ClusterPurpose(purpose.key.clone()), Task::Purpose(purpose.key.name().into())]
            }
            Any::Account(account) => vec![Task::Account(account.key.clone())],
            Any::SchedulerConfig(config) if config.key == SchedulerConfigSpec::key() => {
                let (settings, reported) = (config::in_force(config), &config.status.detail.purposes);
                let purposes = settings.purpose_mappings.keys().chain(reported.iter().map(|status| &status.purpose));
                purposes.cloned().map(Task::Purpose).chain([Task::Config]).collect()
            }
            _ => vec![],
        };
        // A warm cluster adds its purpose's task, so that the pool is deleted even after the purpose has been removed
        // from the configuration.
        let pool = if let Any::Cluster(cluster) = object { index::pool_of(cluster) } else { None };
        own.into_iter().chain(pool.map(Task::Purpose)).collect()
    }

    fn terms(&self, object: &Any) -> Vec<Term> {
        index::terms(object)
    }

    fn plan(&self, view: &View, task: &Task) -> Known<Plan> {
        view.synced(&DnsLabel::platform())?;
        match task {
            Task::Request(key) => request::plan(view, key),
            Task::Waiting(key) => queue::plan_request(view, key),
            Task::Queue(purpose) => queue::plan_positions(view, purpose),
            Task::Purpose(purpose) => placement::plan(view, purpose),
            Task::Cluster(key) => bindings::plan(view, key),
            Task::WorkerLiveness(key) => attendance::plan(view, key),
            Task::Config => config::plan(view),
            Task::ClusterPurpose(key) => published::plan(view, key),
            Task::Snapshot(key) => snapshot::plan(view, key),
            Task::Account(key) => accounts::plan(view, key),
        }
    }

    /// Deleting an expired request revokes the access to its cluster, so a plan that does so is urgent.
    fn priority(&self, _: &View, _: &Task, plan: &Plan) -> Priority {
        let mut deletions = plan.chains.iter().flatten().filter(|write| matches!(write.op, Op::Delete(_)));
        if deletions.any(|write| write.key.kind() == Kind::ClusterRequest) {
            Priority::Urgent
        } else {
            Priority::Normal
        }
    }
}
