//! Decides who gets which rights on which cluster.
//!
//! ```text
//!  AccessRequest ─► allowed by the default policy?  ─ yes ─► Access ─► the cluster's worker issues
//!  (any plane)      its namespace holds the cluster,           ▲       the token and its bindings
//!                   or is a space on it                        │
//!                        │ no                                  │
//!                        ▼                                     │
//!                   allowed by an AccessPolicy, with ─ yes ────┘
//!                   the AccessApprovals that it needs?
//!                        │ no
//!                        ▼
//!                   Denied or Pending, and any Access is deleted ─► the worker revokes the token
//! ```
//!
//! An Access, in the platform plane, is the record that a grant is authorized. The decision is made again whenever any
//! object that it depends on changes, so a grant is revoked as soon as its request would no longer be allowed.
//!
//! `decide.rs` makes the decision, `request.rs` acts on it, and `revoke.rs` lists each reason for which a grant is
//! revoked. All of it is pure: cached objects and the time in, conditional writes out. This service never sees a
//! credential.
//!
//! A *foreign provider* is an OpenControlPlane provider other than Berth's workers. It reads AccessRequests itself, so
//! an allowed request for one of its clusters is handed over to it, and gets no Access. A cluster's *holder* is a
//! ClusterRequest that is bound to the cluster. The *default policy* is the built-in rule in the diagram's first step,
//! which needs no AccessPolicy.

mod access;
mod approval;
mod decide;
mod index;
mod owner;
mod policy;
mod priority;
mod request;
mod revoke;
mod shared_cluster;
mod space;
mod tenant_namespace;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use berth_model::{Any, DnsLabel, Key, Kind, Known, Plan, Planner, Priority, well_known};
pub use index::Term;

use crate::index::View;

/// The access-granter's planner.
pub struct Granter;

/// One object to reconcile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// One AccessRequest: its Access, its status and its time to live.
    Request(Key),
    /// One Access: whether it must be revoked. This is separate from its request's task, which cannot run while a
    /// tenant plane is unreachable.
    Grant(Key),
    /// One ClusterRequest's namespace on a Shared cluster.
    TenantNamespace(Key),
    /// One AccessPolicy's status.
    Policy(Key),
    /// One AccessApproval: its entry in the audit log, and its removal.
    Approval(Key),
}

impl Task {
    /// The plane that stores this task's object, which decides the replica that runs the task. An Access is always in
    /// the platform plane, even if its request is in a tenant plane.
    pub fn plane(&self) -> DnsLabel {
        let (Self::Request(key)
        | Self::Grant(key)
        | Self::TenantNamespace(key)
        | Self::Policy(key)
        | Self::Approval(key)) = self;
        key.plane().clone()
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
            Any::ClusterRequest(request) if request.meta.has_finalizer(well_known::NAMESPACE_FINALIZER) => {
                vec![Task::TenantNamespace(request.key.clone())]
            }
            _ => vec![],
        }
    }

    fn terms(&self, object: &Any) -> Vec<Term> {
        index::terms(object)
    }

    fn plan(&self, view: &View, task: &Task) -> Known<Plan> {
        view.synced(&DnsLabel::platform())?;
        match task {
            Task::Request(key) => request::plan(view, key),
            Task::Grant(key) => revoke::plan(view, key),
            Task::Policy(key) => policy::plan(view, key),
            Task::Approval(key) => approval::plan(view, key),
            Task::TenantNamespace(key) => tenant_namespace::plan(view, key),
        }
    }

    fn priority(&self, view: &View, task: &Task, plan: &Plan) -> Priority {
        priority::of(view, task, plan)
    }
}
