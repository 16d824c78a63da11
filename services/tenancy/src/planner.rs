//! Hands each object to the function that reconciles its kind.

use berth_model::{Any, DnsLabel, Key, Kind, Known, Planner};

use crate::{
    account, bundle, cluster, delivery,
    index::{self, Term, View},
    instance,
    job::{ChartJob, TenancyPlan},
    quota, space,
};

/// The tenancy service's planner.
pub struct Tenancy;

/// One object to reconcile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// An Account: the list of its spaces, and its status.
    Account(Key),
    /// A space: its namespace, its members' rights and its mandatory TemplateInstances.
    Space(Key),
    /// An AccountQuota: each space's share of it.
    Quota(Key),
    /// A TemplateInstance: its rendered objects.
    Instance(Key),
    /// A Bundle: its finalizer and its status. Its Deliveries are written by each Cluster's task.
    Bundle(Key),
    /// A Cluster: its finalizer, its Bundles and, for a child plane, its accounts.
    Cluster(Key),
    /// A Delivery: it is removed when its Cluster no longer exists.
    Delivery(Key),
}

impl Planner for Tenancy {
    type Task = Task;
    type Term = Term;
    type Job = Box<ChartJob>;

    const READS: &[Kind] = &[
        Kind::Account,
        Kind::AccountQuota,
        Kind::Template,
        Kind::TemplateInstance,
        Kind::Bundle,
        Kind::Delivery,
        Kind::Namespace,
        Kind::RoleBinding,
        Kind::Cluster,
    ];

    fn tasks(&self, object: &Any) -> Vec<Task> {
        let task = match object {
            Any::Account(_) => Task::Account,
            Any::Namespace(space) if space.is_space() => Task::Space,
            Any::AccountQuota(_) => Task::Quota,
            Any::TemplateInstance(_) => Task::Instance,
            Any::Bundle(_) => Task::Bundle,
            Any::Cluster(_) => Task::Cluster,
            Any::Delivery(_) => Task::Delivery,
            _ => return vec![],
        };
        vec![task(object.key().clone())]
    }

    fn terms(&self, object: &Any) -> Vec<Term> {
        index::terms(object)
    }

    fn plan(&self, view: &View, task: &Task) -> Known<TenancyPlan> {
        view.synced(&DnsLabel::platform())?;
        match task {
            Task::Account(key) => account::plan(view, key),
            Task::Space(key) => space::plan(view, key),
            Task::Quota(key) => quota::plan(view, key),
            Task::Instance(key) => instance::plan(view, key),
            Task::Bundle(key) => bundle::plan(view, key),
            Task::Cluster(key) => cluster::plan(view, key),
            Task::Delivery(key) => delivery::plan(view, key),
        }
    }
}
