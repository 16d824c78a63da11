//! Assigns clusters to requests. Pure: state and time in, conditional writes out.
//!
//! A request goes through three writes. It gets the scheduler's finalizer; a Cluster gets a finalizer with the
//! request's uid, which is the *binding*; and the request's write-once `status.cluster` *commits* that binding.
//! Each write names the version that it was planned from, so two schedulers cannot overbook a cluster or grant twice.

mod bindings;
mod build;
mod config;
mod desired;
pub mod import;
mod ledger;
mod passed_over;
mod placement;
mod pool;
mod request;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use berth_model::{
    Any, DnsLabel, Key, Kind, Known, Plan, Planner,
    kinds::{Cluster, ClusterRequestStatus, SchedulerConfigSpec, Tenancy, Tenant},
    node_access, well_known,
};
pub use config::in_force;
pub use passed_over::passed_over;

type View<'a> = berth_model::View<'a, Term>;

/// The scheduler's decisions.
pub struct Scheduler;

/// A unit of the scheduler's work.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// One request's finalizer, status and time to live.
    Request(Key),
    /// The waiting requests and the warm pool of one purpose.
    Purpose(String),
    /// One cluster's bindings, and its deletion.
    Cluster(Key),
    /// The configuration's status.
    Config,
}

/// A heading in the scheduler's index.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Term {
    /// Requests for this purpose that have the finalizer and no cluster.
    Waiting(String),
    /// Requests whose status names this cluster.
    Committed(Key),
    /// Clusters that bind this request.
    Binding(Tenant),
    /// Clusters that list this purpose, terminating ones included.
    Serving(String),
    /// Shared clusters of this purpose that are open to new tenants.
    Open(String),
    /// The same, with exactly this many tenants. It spares a look at the full ones.
    OpenWith(String, usize),
    /// Unclaimed clusters in this purpose's pool.
    Pool(String),
    /// This cluster, if its requests show something of its nodes: published ports, or that they are simulated.
    NodeDetails(Key),
    /// What decides who may hold a cluster with nodes.
    NodeAccess(node_access::Term),
}

impl From<node_access::Term> for Term {
    fn from(term: node_access::Term) -> Self {
        Self::NodeAccess(term)
    }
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
    ];

    fn tasks(&self, object: &Any) -> Vec<Task> {
        let own = match object {
            Any::ClusterRequest(request) => vec![Task::Request(request.key.clone())],
            Any::Cluster(cluster) => vec![Task::Cluster(cluster.key.clone())],
            Any::SchedulerConfig(config) if config.key == SchedulerConfigSpec::key() => {
                let (settings, ledgers) = (config::in_force(config), &config.status.detail.purposes);
                let purposes = settings.purpose_mappings.keys().chain(ledgers.iter().map(|ledger| &ledger.purpose));
                purposes.cloned().map(Task::Purpose).chain([Task::Config]).collect()
            }
            _ => vec![],
        };
        // A pool is drained even after its purpose has left the configuration.
        let pool = if let Any::Cluster(cluster) = object { pool_of(cluster) } else { None };
        own.into_iter().chain(pool.map(Task::Purpose)).collect()
    }

    fn terms(&self, object: &Any) -> Vec<Term> {
        match object {
            Any::ClusterRequest(request) if request.meta.is_deleting() => vec![],
            Any::ClusterRequest(request) if request.status.detail.cluster.is_some() => {
                request.committed().map(Term::Committed).into_iter().collect()
            }
            Any::ClusterRequest(request) if request.meta.has_finalizer(well_known::REQUEST_FINALIZER) => {
                vec![Term::Waiting(request.spec.purpose.clone())]
            }
            Any::Cluster(cluster) => {
                let mut terms: Vec<Term> = cluster.tenants().map(Term::Binding).collect();
                let (tenants, open) = (
                    terms.len(),
                    cluster.spec.tenancy == Tenancy::Shared && !cluster.is_warm() && takes_tenants(cluster),
                );
                for purpose in &cluster.spec.purposes {
                    terms.push(Term::Serving(purpose.clone()));
                    if open {
                        terms.extend([Term::Open(purpose.clone()), Term::OpenWith(purpose.clone(), tenants)]);
                    }
                }
                terms.extend(pool_of(cluster).map(Term::Pool));
                if cluster.simulation_notice().is_some() || ClusterRequestStatus::endpoints_of(cluster).is_some() {
                    terms.push(Term::NodeDetails(cluster.key.clone()));
                }
                terms
            }
            _ => node_access::terms(object),
        }
    }

    fn plan(&self, view: &View, task: &Task) -> Known<Plan> {
        view.synced(&DnsLabel::platform())?;
        match task {
            Task::Request(key) => request::plan(view, key),
            Task::Purpose(purpose) => placement::plan(view, purpose),
            Task::Cluster(key) => bindings::plan(view, key),
            Task::Config => config::plan(view),
        }
    }
}

fn pool_of(cluster: &Cluster) -> Option<String> {
    cluster
        .meta
        .annotation(well_known::POOL)
        .filter(|_| cluster.is_warm() && !cluster.meta.is_deleting())
        .map(Into::into)
}

fn takes_tenants(cluster: &Cluster) -> bool {
    !(cluster.meta.is_deleting()
        || cluster.meta.is_ignored()
        || cluster.meta.flag(well_known::CORDONED)
        || cluster.is_broken())
}
