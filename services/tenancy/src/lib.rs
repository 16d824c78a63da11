//! Turns accounts, spaces, quotas, templates and bundles into Deliveries: the plain objects that one cluster must hold.
//!
//! ```text
//!  platform plane                    this service writes            a provider worker applies
//!
//!  Account ◄─ space (a Namespace) ─► Delivery, members' binding ─►  Namespace, RoleBindings
//!  AccountQuota ───────────────────► Delivery for each space ────►  ResourceQuota with that space's share
//!  Template ◄─ TemplateInstance ───► Delivery ───────────────────►  the rendered objects
//!  Bundle ─────────────────────────► Delivery for each cluster ──►  the Bundle's objects
//!  Account, Template ──────────────► Delivery for a child plane ─►  copies of them
//! ```
//!
//! This service never reaches a cluster. It learns what a cluster holds from the Delivery's status, which the worker
//! writes, and passes that on in the status of the object that the Delivery was made for, its *source*.
//!
//! - A *space* is a namespace in one of the fleet's clusters. A Namespace of the same name, labelled with its account,
//!   stands for it in the platform plane. It is *open* once its members have been given access.
//! - A *child plane* is a cluster that is itself a Berth platform plane, or runs kiosk. It gets accounts, not spaces.
//!
//! [`Tenancy`] hands each kind to its own `plan` function. Those are pure: cached objects in,
//! conditional writes out.

mod account;
mod blocker;
mod bundle;
mod child_planes;
mod cluster;
mod delivery;

mod index;
mod instance;

mod placement;
mod priority;
mod quota;
pub mod render;
mod replication;
mod space;
#[cfg(test)]
mod tests;

use berth_model::{Any, DnsLabel, Key, Kind, Known, Plan, Planner, Priority};
use berth_runtime::Service;
pub use index::Term;

use crate::index::View;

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
    /// A Bundle: its finalizer and its status. Without a roll-out, each Cluster's task writes its Delivery.
    Bundle(Key),
    /// A Cluster: its finalizer, its Bundles and, for a child plane, its accounts.
    Cluster(Key),
    /// A Delivery: it is removed when its Cluster no longer exists.
    Delivery(Key),
}

impl Planner for Tenancy {
    type Task = Task;
    type Term = Term;
    type Job = std::convert::Infallible;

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

    fn plan(&self, view: &View, task: &Task) -> Known<Plan> {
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

    fn priority(&self, view: &View, _: &Task, plan: &Plan) -> Priority {
        priority::of(view, plan)
    }
}

/// Plans until the process is told to stop. Of several replicas, one leads and the others stand by.
pub async fn run(service: Service) -> anyhow::Result<()> {
    service.lead(Tenancy).await
}
