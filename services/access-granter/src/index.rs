//! The indexes of the cache, which let a plan find related objects without scanning the fleet.

use berth_model::{Any, DnsLabel, Key, node_access};

/// The cache as a plan reads it.
pub(crate) type View<'a> = berth_model::View<'a, Term>;

/// An index key: it names a set of cached objects.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Term {
    /// The Accesses made for the request with this plane and uid.
    AccessesFor(String, String),
    /// The ClusterRequests of this plane and namespace whose status names this cluster.
    AssignedTo(DnsLabel, String, Key),
    /// The profiles of providers other than Berth's workers.
    ForeignProfiles,
    /// Every AccessPolicy.
    Policies,
    /// The AccessApprovals of the request with this plane and uid.
    ApprovalsFor(String, String),
    /// The indexes that `node_access` uses to decide who may hold a cluster with nodes.
    NodeAccess(node_access::Term),
}

impl From<node_access::Term> for Term {
    fn from(term: node_access::Term) -> Self {
        Self::NodeAccess(term)
    }
}

impl Term {
    pub(crate) fn accesses_for(request: &Key, uid: &str) -> Self {
        Self::AccessesFor(request.plane().to_string(), uid.into())
    }
}

/// The index keys under which an object is found.
pub(crate) fn terms(object: &Any) -> Vec<Term> {
    match object {
        Any::Access(access) => {
            vec![Term::AccessesFor(access.spec.request.plane.clone(), access.spec.request.uid.clone())]
        }
        Any::AccessPolicy(_) => vec![Term::Policies],
        Any::AccessApproval(approval) => {
            vec![Term::ApprovalsFor(approval.spec.request.plane.clone(), approval.spec.request.uid.clone())]
        }
        Any::ClusterProfile(profile) if !profile.is_ours() => vec![Term::ForeignProfiles],
        Any::ClusterRequest(request) => {
            let term = |cluster| Term::AssignedTo(request.key.plane().clone(), request.key.namespace().into(), cluster);
            request.assigned_cluster().map(term).into_iter().collect()
        }
        _ => node_access::terms(object),
    }
}
