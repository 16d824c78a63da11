//! Hands each object to the function that reconciles its kind.

use std::convert::Infallible;

use berth_model::{Any, DnsLabel, Key, Kind, Known, Plan, Planner, well_known};

use crate::{
    approval,
    index::{self, Term, View},
    policy, request, revoke, tenant_namespace,
};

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
            Any::ClusterRequest(request) if request.meta.has_finalizer(well_known::HOME_FINALIZER) => {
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
}
