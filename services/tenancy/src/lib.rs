//! Turns accounts, spaces, quotas, templates and bundles into Deliveries: the plain objects that one cluster must hold.
//!
//! The decisions are pure. The only job outside the planes is rendering a Helm chart.

mod account;
mod bundle;
mod child;
mod cluster;
mod delivery;
mod helm;
mod instance;
mod quota;
pub mod render;
mod space;

use berth_model::{Any, Key, Kind, Known, Label, Plan, Planner, marks};
use berth_runtime::{Controller, Service};
pub use helm::ChartJob;

type View<'a> = berth_model::View<'a, Term>;
type Steps = Plan<Box<ChartJob>>;

/// The tenancy service's decisions.
pub struct Tenancy;

/// A unit of the tenancy service's work.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// One Account's seats and status.
    Account(Key),
    /// One space's namespace, its members' rights and its mandatory instances.
    Space(Key),
    /// One AccountQuota's shares.
    Quota(Key),
    /// One TemplateInstance's objects.
    Instance(Key),
    /// One Bundle's status.
    Bundle(Key),
    /// One Cluster's finalizer, its Bundles and, for a child plane, its accounts.
    Cluster(Key),
    /// One Delivery: whether its Cluster still exists.
    Delivery(Key),
}

/// A heading in the tenancy service's index.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Term {
    /// Every object of a kind.
    All(Kind),
    /// The Clusters that are child planes.
    ChildPlanes,
    /// The spaces that are labelled with this account.
    SpacesOf(String),
    /// The spaces on this Cluster.
    SpacesOn(Key),
    /// The AccountQuotas of this account.
    QuotasOf(String),
    /// The Deliveries that were made for this object.
    MadeFor(Key),
    /// The Deliveries to this Cluster that were made for objects of this kind.
    SentTo(Key, Kind),
    /// The Deliveries into the space with this id.
    Within(String),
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
        let all = Some(Term::All(object.key().kind()));
        let terms = match object {
            Any::Account(_) | Any::Bundle(_) => vec![all],
            Any::Cluster(cluster) => vec![all, cluster.is_child_plane().then_some(Term::ChildPlanes)],
            Any::AccountQuota(quota) => vec![Some(Term::QuotasOf(quota.spec.account.clone()))],
            Any::Namespace(space) if space.is_space() => {
                vec![Some(Term::SpacesOf(space.account().into())), space.cluster_key().map(Term::SpacesOn)]
            }
            Any::Delivery(delivery) => {
                let (source, space) = (delivery.source_key(), delivery.spec.space.as_ref());
                let sent = delivery.cluster_key().zip(source.as_ref().map(Key::kind));
                vec![
                    source.map(Term::MadeFor),
                    sent.map(|(cluster, kind)| Term::SentTo(cluster, kind)),
                    space.map(|space| Term::Within(space.id.clone())),
                ]
            }
            _ => vec![],
        };
        terms.into_iter().flatten().collect()
    }

    fn plan(&self, view: &View, task: &Task) -> Known<Steps> {
        view.synced(&Label::platform())?;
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

/// Plans until the process is told to stop. Of several replicas, one leads and the others stand by.
pub async fn run(service: Service) -> anyhow::Result<()> {
    let member = service.stand_for_leader().await?;
    let (controller, charts) = (Controller::new(&service, Tenancy), helm::Charts::default());
    let updates = service.bus.follow(Some(&Label::platform()), Tenancy::READS);
    let work =
        controller.run(updates, member.standing(), |standing| standing.leading, |job| charts.perform(&controller, job));
    member.until_stopped(work).await
}

/// The finalizer that holds an object until its Deliveries are gone.
const FINALIZER: &str = marks::TENANCY_FINALIZER;
