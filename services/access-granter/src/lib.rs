//! Decides who gets which rights on which cluster. Pure: state and time in, conditional writes out.
//!
//! An AccessRequest that is allowed becomes an Access in the platform plane, which the cluster's worker carries out.
//! The decision is made again whenever anything that it rests on changes, and an Access that it no longer supports
//! is deleted. This service never sees a credential.

mod approval;
mod decide;
mod grant;
mod home;
mod policy;
mod request;
mod shared;
mod space;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use berth_model::{Any, Key, Kind, Known, Label, Plan, Planner, marks, node_access};

type View<'a> = berth_model::View<'a, Term>;

/// The access-granter's decisions.
pub struct Granter;

/// A unit of the access-granter's work.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// One AccessRequest: its Access, its status and its time to live.
    Request(Key),
    /// One Access: whether it may stay. It is a task of its own so that revocation never waits for a tenant plane.
    Grant(Key),
    /// One ClusterRequest's namespace on a Shared cluster.
    Home(Key),
    /// One AccessPolicy's status.
    Policy(Key),
    /// One AccessApproval's audit line, and its removal.
    Approval(Key),
}

/// A heading in the access-granter's index.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Term {
    /// The Accesses made for the request with this plane and uid.
    MadeFor(String, String),
    /// The ClusterRequests of this plane and namespace whose status names this cluster.
    Holding(Label, String, Key),
    /// The profiles of providers other than Berth's workers.
    ForeignProfiles,
    /// Every AccessPolicy.
    Policies,
    /// The AccessApprovals of the request with this plane and uid.
    About(String, String),
    /// What decides who may hold a cluster with nodes.
    NodeAccess(node_access::Term),
}

impl From<node_access::Term> for Term {
    fn from(term: node_access::Term) -> Self {
        Self::NodeAccess(term)
    }
}

impl Planner for Granter {
    type Task = Task;
    type Term = Term;
    type Job = Infallible;

    const READS: &[Kind] = &[
        Kind::AccessRequest,
        Kind::ClusterRequest,
        Kind::Cluster,
        Kind::ClusterProfile,
        Kind::Access,
        Kind::AccessPolicy,
        Kind::AccessApproval,
        Kind::Account,
        Kind::Namespace,
        Kind::SchedulerConfig,
        Kind::ProviderConfig,
        Kind::RoleBinding,
    ];

    fn tasks(&self, object: &Any) -> Vec<Task> {
        match object {
            Any::AccessRequest(request) => vec![Task::Request(request.key.clone())],
            Any::AccessPolicy(policy) => vec![Task::Policy(policy.key.clone())],
            Any::AccessApproval(approval) => vec![Task::Approval(approval.key.clone())],
            Any::Access(access) => vec![Task::Grant(access.key.clone())],
            Any::ClusterRequest(request) if request.meta.has_finalizer(marks::HOME_FINALIZER) => {
                vec![Task::Home(request.key.clone())]
            }
            _ => vec![],
        }
    }

    fn terms(&self, object: &Any) -> Vec<Term> {
        match object {
            Any::Access(access) => {
                vec![Term::MadeFor(access.spec.request.plane.clone(), access.spec.request.uid.clone())]
            }
            Any::AccessPolicy(_) => vec![Term::Policies],
            Any::AccessApproval(approval) => {
                vec![Term::About(approval.spec.request.plane.clone(), approval.spec.request.uid.clone())]
            }
            Any::ClusterProfile(profile) if !profile.is_ours() => vec![Term::ForeignProfiles],
            Any::ClusterRequest(request) => {
                let holding =
                    |cluster| Term::Holding(request.key.plane().clone(), request.key.namespace().into(), cluster);
                request.committed().map(holding).into_iter().collect()
            }
            _ => node_access::terms(object),
        }
    }

    fn plan(&self, view: &View, task: &Task) -> Known<Plan> {
        view.synced(&Label::platform())?;
        match task {
            Task::Request(key) => request::plan(view, key),
            Task::Grant(key) => grant::plan(view, key),
            Task::Policy(key) => policy::plan(view, key),
            Task::Approval(key) => approval::plan(view, key),
            Task::Home(key) => home::plan(view, key),
        }
    }
}

impl Term {
    fn made_for(request: &Key, uid: &str) -> Self {
        Self::MadeFor(request.plane().to_string(), uid.into())
    }
}
