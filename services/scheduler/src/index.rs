//! The indexes of the cache, which let a plan find related objects without scanning the fleet.

use berth_model::{
    Any, Key, Time,
    kinds::{Cluster, ClusterRequest, ClusterRequestStatus, Tenancy, Tenant},
    node_access, well_known,
};

use crate::heartbeats;

/// The cache as a plan reads it.
pub(crate) type View<'a> = berth_model::View<'a, Term>;

/// An index key: it names a set of cached objects.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Term {
    /// Requests for this purpose that have the scheduler's finalizer, and no cluster yet.
    Waiting(String),
    /// The `Waiting` requests for this purpose whose status has a `queuePosition`.
    Numbered(String),
    /// Requests whose status names this cluster.
    Committed(Key),
    /// Requests in the platform plane that are made for this account, and are not deleted.
    ForAccount(String),
    /// Clusters that have this request's finalizer, which binds the request to them.
    Binding(Tenant),
    /// Clusters that list this purpose, terminating ones included.
    Serving(String),
    /// Shared clusters of this purpose that are open to new tenants.
    Open(String),
    /// The `Open` clusters of this purpose with exactly this many tenants. It lets placement skip the full clusters
    /// without reading them.
    OpenWith(String, usize),
    /// Unclaimed clusters in this purpose's pool.
    Pool(String),
    /// This cluster, if it has published ports or simulated nodes, which its requests report in their status.
    NodeDetails(Key),
    /// The live workers of this provider group.
    Workers(String),
    /// The ProviderConfigs that list this profile.
    Offering(String),
    /// This cluster, if its data was lost or restored from a backup.
    DataNotice(Key),
    /// This cluster, if its worker has refused to make it.
    Refused(Key),
    /// Every ClusterPurpose.
    ClusterPurposes,
    /// The indexes that `node_access` uses to decide who may hold a cluster with nodes.
    NodeAccess(node_access::Term),
}

impl From<node_access::Term> for Term {
    fn from(term: node_access::Term) -> Self {
        Self::NodeAccess(term)
    }
}

/// The index keys under which an object is found.
pub(crate) fn terms(object: &Any) -> Vec<Term> {
    match object {
        Any::ClusterRequest(request) if request.meta.is_deleting() => vec![],
        Any::ClusterRequest(request) => {
            let account = request.account().filter(|_| request.key.plane().is_platform());
            let terms = [
                request.assigned_cluster().map(Term::Committed),
                is_waiting(request).then(|| Term::Waiting(request.spec.purpose.clone())),
                (is_waiting(request) && request.status.detail.queue_position.is_some())
                    .then(|| Term::Numbered(request.spec.purpose.clone())),
                account.map(|account| Term::ForAccount(account.into())),
            ];
            terms.into_iter().flatten().collect()
        }
        Any::Cluster(cluster) => {
            let mut terms: Vec<Term> = cluster.tenants().map(Term::Binding).collect();
            let (tenants, open) =
                (terms.len(), cluster.spec.tenancy == Tenancy::Shared && !cluster.is_warm() && takes_tenants(cluster));
            for purpose in &cluster.spec.purposes {
                terms.push(Term::Serving(purpose.clone()));
                if open {
                    terms.extend([Term::Open(purpose.clone()), Term::OpenWith(purpose.clone(), tenants)]);
                }
            }
            terms.extend(pool_of(cluster).map(Term::Pool));
            terms.extend(cluster.is_refused().then(|| Term::Refused(cluster.key.clone())));
            if cluster.simulation_notice().is_some() || ClusterRequestStatus::endpoints_of(cluster).is_some() {
                terms.push(Term::NodeDetails(cluster.key.clone()));
            }
            terms.extend(cluster.data_notice(Time::default()).map(|_| Term::DataNotice(cluster.key.clone())));
            terms
        }
        Any::ClusterPurpose(_) => vec![Term::ClusterPurposes],
        Any::Worker(worker) => {
            heartbeats::group_of(&worker.key).map(|group| Term::Workers(group.into())).into_iter().collect()
        }
        Any::ProviderConfig(config) => {
            let offered = config.spec.profiles.iter().map(|profile| Term::Offering(profile.name.clone()));
            offered.chain(node_access::terms::<Term>(object)).collect()
        }
        _ => node_access::terms(object),
    }
}

/// Whether a request has the scheduler's finalizer, has no cluster yet, and is not being deleted.
pub(crate) fn is_waiting(request: &ClusterRequest) -> bool {
    !request.meta.is_deleting()
        && request.status.detail.cluster.is_none()
        && request.meta.has_finalizer(well_known::REQUEST_FINALIZER)
}

/// The purpose in whose warm pool the cluster waits, if it does.
pub(crate) fn pool_of(cluster: &Cluster) -> Option<String> {
    cluster
        .meta
        .annotation(well_known::POOL)
        .filter(|_| cluster.is_warm() && !cluster.meta.is_deleting())
        .map(Into::into)
}

/// Whether new requests may be bound to the cluster.
pub(crate) fn takes_tenants(cluster: &Cluster) -> bool {
    !(cluster.meta.is_deleting()
        || cluster.meta.is_ignored()
        || cluster.meta.flag(well_known::CORDONED)
        || cluster.is_broken())
}
