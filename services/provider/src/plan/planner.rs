//! Hands each task to the function that plans it.

use berth_model::{Any, Key, Kind, Known, Plan, Planner, Priority};

use super::{
    accesses,
    index::{Term, View},
    job::Job,
    provider::Provider,
};

/// A unit of a worker's work.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// One ProviderConfig's ClusterProfiles and status.
    Config(Key),
    /// Claiming clusters that have no worker.
    Claim,
    /// Handing clusters to a worker that has fewer.
    Balance,
    /// Taking over the clusters of the worker with this WorkerLoad, if that worker is dead.
    Takeover(Key),
    /// One claimed Cluster.
    Cluster(Key),
    /// One Access.
    Access(Key),
    /// One ClusterSnapshot.
    Snapshot(Key),
    /// One Delivery.
    Delivery(Key),
}

impl Planner for Provider {
    type Task = Task;
    type Term = Term;
    type Job = Job;

    const READS: &[Kind] = &[
        Kind::ProviderConfig,
        Kind::ClusterProfile,
        Kind::Cluster,
        Kind::Access,
        Kind::Bundle,
        Kind::Delivery,
        Kind::ClusterSnapshot,
        Kind::WorkerLoad,
    ];

    fn tasks(&self, object: &Any) -> Vec<Task> {
        let key = object.key().clone();
        match object {
            Any::Worker(_) => vec![Task::Claim, Task::Balance],
            Any::ProviderConfig(config) if config.spec.provider == *self.group => vec![Task::Config(key)],
            Any::Cluster(cluster) if self.owner(cluster).is_some() => vec![Task::Cluster(key)],
            Any::WorkerLoad(_) if key.name() != &*self.id => vec![Task::Takeover(key)],
            Any::Access(_) => vec![Task::Access(key)],
            Any::ClusterSnapshot(_) => vec![Task::Snapshot(key)],
            Any::Delivery(_) => vec![Task::Delivery(key)],
            _ => vec![],
        }
    }

    fn terms(&self, object: &Any) -> Vec<Term> {
        self.index_terms(object)
    }

    fn plan(&self, view: &View, task: &Task) -> Known<Plan<Job>> {
        match task {
            Task::Config(key) => self.plan_profiles(view, key),
            Task::Claim => self.plan_claims(view),
            Task::Balance => self.plan_balance(view),
            Task::Takeover(key) => self.plan_takeover(view, key),
            Task::Cluster(key) => self.plan_cluster(view, key),
            Task::Access(key) => self.plan_access(view, key),
            Task::Delivery(key) => self.plan_delivery(view, key),
            Task::Snapshot(key) => self.plan_snapshot(view, key),
        }
    }

    fn priority(&self, _: &View, task: &Task, plan: &Plan<Job>) -> Priority {
        match (task, &plan.job) {
            (_, Some(Job::Grant(access, _))) if !accesses::is_narrowed(access) => {
                Priority::Queued(accesses::lane(access))
            }
            // Any other work on an Access revokes or reduces rights, which must not wait in a queue.
            (Task::Access(_), _) => Priority::Urgent,
            (_, Some(Job::Deliver(job))) if job.may_revoke_access() => Priority::Urgent,
            _ => Priority::Normal,
        }
    }
}
