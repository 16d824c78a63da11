//! Finds what the deletion of an object waits for.

use berth_model::{
    Any, Key, Kind, Reason,
    kinds::*,
    references::{Resolved, Target},
    well_known,
};

use super::{
    conditions,
    finding::{Finding, RootCause, orphaned, outage, paused, root, service_down},
    unready::worker_problem,
};
use crate::{
    fleet::Fleet,
    names::{arguments, scope_flags, title},
};

/// One line for each finalizer, which says who will remove it and when.
pub(super) fn blockers(fleet: &Fleet, object: &Any) -> Vec<String> {
    let line = |finalizer: &String| {
        let awaited = match &**finalizer {
            well_known::REQUEST_FINALIZER => "the scheduler, until its cluster is given up".into(),
            well_known::PROVIDER_FINALIZER => "a worker, until what it made is removed".into(),
            well_known::ACCESS_FINALIZER => "its cluster, to confirm that the grant has ended".into(),
            well_known::NAMESPACE_FINALIZER => "the access-granter, to give up its namespace".into(),
            well_known::TENANCY_FINALIZER | well_known::DELIVERY_FINALIZER => {
                "its objects to leave their clusters".into()
            }
            well_known::SPACES_FINALIZER => "its spaces".into(),
            _ => match tenant(object, finalizer).map(|tenant| (fleet.graph.resolve(&tenant), tenant)) {
                Some((Resolved::Found(request), _)) => title(request.key()),
                Some((_, tenant)) => format!("the {tenant}"),
                None => "a controller that is not Berth's".into(),
            },
        };
        format!("{}: {awaited} ({finalizer})", title(object.key()))
    };
    object.meta().finalizers.iter().map(line).collect()
}

/// The request that a Cluster's finalizer binds to it; `None` if the finalizer is not a binding.
fn tenant(object: &Any, finalizer: &str) -> Option<Target> {
    let Any::Cluster(cluster) = object else { return None };
    cluster.tenants().find(|tenant| tenant.finalizer() == finalizer).map(Target::Tenant)
}

pub(super) fn examine(fleet: &Fleet, object: &Any) -> Finding {
    let (key, meta) = (object.key(), object.meta());
    if meta.is_ignored() {
        return paused(key);
    }
    let foreign = meta.finalizers.iter().find(|finalizer| !well_known::is_own_finalizer(finalizer)).map(|finalizer| {
        root(
            format!("{} has the finalizer {finalizer}, which is not Berth's", title(key)),
            "Let the controller that owns it finish. If that is gone for good, take the finalizer out with `kubectl edit`",
        )
    });
    let child = |kinds: &[Kind]| {
        let found = fleet.graph.referrers(key).into_iter().filter(|other| kinds.contains(&other.key().kind()));
        found.min_by_key(|other| !other.meta().is_deleting()).map(|other| Finding::WaitsFor(other.key().clone()))
    };
    let kind_specific = match object {
        _ if foreign.is_some() && !meta.finalizers.iter().any(|finalizer| well_known::is_own_finalizer(finalizer)) => {
            None
        }
        // A worker destroys a cluster only once all other finalizers are gone, so look at those first.
        Any::Cluster(cluster) => {
            return still_needed(fleet, cluster).or(foreign).unwrap_or_else(|| why_not_torn_down(fleet, cluster));
        }
        Any::ClusterRequest(request) => service_down(fleet, key.kind()).or_else(|| {
            let cluster = fleet.get::<ClusterSpec>(&request.assigned_cluster()?)?;
            (cluster.meta.is_deleting() || cluster.meta.is_ignored()).then(|| Finding::WaitsFor(cluster.key.clone()))
        }),
        Any::Access(access) => access.cluster_key().and_then(|cluster| why_removal_is_unconfirmed(fleet, &cluster)),
        Any::Delivery(delivery) => {
            delivery.cluster_key().and_then(|cluster| why_removal_is_unconfirmed(fleet, &cluster))
        }
        Any::ProviderConfig(config) => profile_in_use(fleet, config),
        _ => service_down(fleet, key.kind()).or_else(|| child(&[Kind::Access, Kind::Delivery])),
    };
    kind_specific.or(foreign).unwrap_or_else(|| match meta.finalizers.is_empty() && key.kind() == Kind::Namespace {
        true => child(&[Kind::TemplateInstance]).unwrap_or_else(|| {
            root(
                "the platform plane is emptying its namespace",
                "Wait. `kubectl describe namespace` lists what is left",
            )
        }),
        false => conditions::examine(fleet, key),
    })
}

/// What blocks the teardown of a deleted cluster: its protection, a request that is bound to it, or its spaces.
fn still_needed(fleet: &Fleet, cluster: &Cluster) -> Option<Finding> {
    let (key, meta) = (&cluster.key, &cluster.meta);
    if meta.flag(well_known::PROTECTED) {
        let verb = if meta.label(well_known::PROTECTED).is_some() { "label" } else { "annotate" };
        let remedy = format!("If it is meant to go, run `berth {verb} {} {}-`", arguments(key), well_known::PROTECTED);
        return Some(root(format!("{key} is protected"), remedy));
    }
    for tenant in cluster.tenants() {
        match fleet.graph.resolve(&Target::Tenant(tenant.clone())) {
            Resolved::Found(request) if !request.meta().is_deleting() => {
                let request = request.key();
                let remedy = format!("Release it with `berth release {}{}`", request.name(), scope_flags(request));
                return Some(root(format!("{} still holds {key}", title(request)), remedy));
            }
            Resolved::Found(request) if request.meta().is_ignored() => return Some(paused(request.key())),
            Resolved::Found(_) => {}
            Resolved::Missing => return Some(orphaned(key, &fleet.graph.orphan(fleet.graph.get(key)?)?.cause)),
            Resolved::Unknown => return outage(fleet, &tenant.plane),
        }
    }
    if !meta.has_finalizer(well_known::SPACES_FINALIZER) {
        return cluster.tenants().next().and_then(|_| service_down(fleet, Kind::ClusterRequest));
    }
    let spaces: Vec<&Any> =
        fleet.graph.referrers(key).into_iter().filter(|it| it.key().kind() == Kind::Namespace).collect();
    let staying: Vec<&str> = spaces.iter().filter(|it| !it.meta().is_deleting()).map(|it| it.key().name()).collect();
    Some(match (&staying[..], spaces.first()) {
        ([], Some(leaving)) => Finding::WaitsFor(leaving.key().clone()),
        ([], None) => root(format!("{key} holds the namespace of a space that is missing"), "See `berth get orphans`"),
        _ if cluster.is_broken() => failed_cluster(cluster),
        (staying, _) => root(
            format!("{key} still has {} of its spaces", staying.len()),
            format!("Save their data, and run `berth delete spaces {}`", staying[..staying.len().min(10)].join(" ")),
        ),
    })
}

/// Why a cluster that nothing needs any more has not been destroyed.
fn why_not_torn_down(fleet: &Fleet, cluster: &Cluster) -> Finding {
    match worker_problem(fleet, cluster) {
        Some(Finding::Root(RootCause { cause, remedy })) => {
            root(cause, format!("{remedy}. {}", force_delete_hint(&cluster.key)))
        }
        _ if cluster.status.reason() == Reason::DriverFailed || cluster.is_broken() => failed_cluster(cluster),
        _ => conditions::examine(fleet, &cluster.key),
    }
}

/// Why no worker has confirmed that a grant or a Delivery's objects were removed from this cluster.
fn why_removal_is_unconfirmed(fleet: &Fleet, key: &Key) -> Option<Finding> {
    let cluster = fleet.get::<ClusterSpec>(key)?;
    match worker_problem(fleet, cluster) {
        Some(Finding::Root(RootCause { cause, remedy })) => {
            Some(root(cause, format!("{remedy}. {}", force_delete_hint(key))))
        }
        _ if cluster.meta.is_ignored() => Some(paused(key)),
        _ => (!cluster.status.is_ready() && cluster.status.is_stalled()).then(|| failed_cluster(cluster)),
    }
}

fn failed_cluster(cluster: &Cluster) -> Finding {
    root(
        format!("the deletion waits for {}, which has failed: {}", cluster.key, cluster.status.message()),
        format!("Mend the cluster or its driver, and the deletion goes on. {}", force_delete_hint(&cluster.key)),
    )
}

fn force_delete_hint(cluster: &Key) -> String {
    format!("If it is gone for good, run `berth force-delete {}`", arguments(cluster))
}

/// Finds a Cluster that uses one of a ProviderConfig's profiles. The ProviderConfig cannot be deleted while one does.
fn profile_in_use(fleet: &Fleet, config: &ProviderConfig) -> Option<Finding> {
    let profiles = fleet.graph.referrers(&config.key).into_iter();
    let mut users = profiles.flat_map(|profile| fleet.graph.referrers(profile.key()));
    let cluster = users.find(|user| user.key().kind() == Kind::Cluster)?;
    Some(match cluster.meta().is_deleting() {
        true => Finding::WaitsFor(cluster.key().clone()),
        false => root(
            format!("{} uses one of its profiles, and only its driver can remove that", cluster.key()),
            format!("Delete its clusters. `berth tree {}` lists them", arguments(&config.key)),
        ),
    })
}
