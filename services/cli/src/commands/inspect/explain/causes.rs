//! Why an object that is not being deleted does not serve.

use berth_bus::Role;
use berth_model::{
    Any, Key, Kind,
    kinds::*,
    references::{Resolved, Target, Tie, references},
    well_known,
};

use super::{Finding, orphaned, outage, root, said};
use crate::commands::inspect::{
    fleet::{Fleet, address, title},
    standing::{Health, Standing},
};

pub fn examine(fleet: &Fleet, object: &Any) -> Finding {
    let (key, standing) = (object.key(), Standing::of(object));
    if let Some(orphan) = fleet.graph.orphan(object) {
        return orphaned(key, &orphan.cause);
    }
    let own = match object {
        _ if standing.health != Health::Fine && object.meta().is_ignored() => Some(paused(key)),
        Any::ClusterRequest(request) => cluster_request(fleet, request, &standing),
        Any::AccessRequest(_) if standing.phase == phase::DENIED || standing.reason == "AwaitingApproval" => {
            Some(said::own_words(fleet, key))
        }
        Any::AccessRequest(request) if standing.health != Health::Fine => access_request(fleet, request),
        Any::Cluster(cluster) => unattended(fleet, cluster),
        Any::ProviderConfig(config) if standing.health == Health::Waiting => {
            let role = config.spec.provider.parse().map(Role::Provider);
            let is_heard = role.is_ok_and(|role| fleet.roll.get(&role).is_some_and(|workers| !workers.is_empty()));
            (!is_heard).then(|| no_worker(&config.spec.provider))
        }
        _ => None,
    };
    own.unwrap_or_else(|| match standing.health {
        Health::Fine => lacking(fleet, object).or_else(|| failed_instance(fleet, key)).unwrap_or(Finding::Fine),
        _ => further(fleet, object, &standing).unwrap_or_else(|| said::own_words(fleet, key)),
    })
}

pub fn paused(key: &Key) -> Finding {
    root(
        format!("{} is paused by the annotation {}: ignore", title(key), well_known::OPERATION),
        format!("Run `berth annotate {} {}-`", address(key), well_known::OPERATION),
    )
}

/// The service that acts on a kind, if it is known not to run.
pub fn service_down(fleet: &Fleet, kind: Kind) -> Option<Finding> {
    let role = match kind {
        Kind::ClusterRequest | Kind::SchedulerConfig => Role::Scheduler,
        Kind::AccessRequest | Kind::AccessPolicy | Kind::AccessApproval => Role::Granter,
        Kind::Account | Kind::AccountQuota | Kind::TemplateInstance | Kind::Bundle | Kind::Namespace => Role::Tenancy,
        _ => return None,
    };
    let remedy = format!("Start it with `berth up`. `berth logs {role}` shows why it stopped");
    fleet.is_down(&role).then(|| root(format!("the service {role} is not running"), remedy))
}

/// Something that the object needs and that does not exist. Its own status need not say so.
fn lacking(fleet: &Fleet, object: &Any) -> Option<Finding> {
    fleet.graph.dangling(object).into_iter().find_map(|reference| match &reference.target {
        Target::Named(other) | Target::Exactly(other, _) if reference.tie == Tie::Needs => {
            Some(said::missing(object.key(), reference.field, other))
        }
        _ => None,
    })
}

/// A space stays ready when an instance that its members made has failed.
fn failed_instance(fleet: &Fleet, key: &Key) -> Option<Finding> {
    let within = (key.kind() == Kind::Namespace).then(|| fleet.graph.referrers(key))?;
    let has_failed =
        |other: &&Any| matches!(other, Any::TemplateInstance(_)) && Standing::of(other).health == Health::Stuck;
    within.into_iter().find(has_failed).map(|instance| Finding::See(instance.key().clone()))
}

/// Something that the object needs, or that was made for it, which is missing or in trouble.
fn further(fleet: &Fleet, object: &Any, standing: &Standing) -> Option<Finding> {
    let key = object.key();
    if let Some(finding) = service_down(fleet, key.kind()).or_else(|| lacking(fleet, object)) {
        return Some(finding);
    }
    for reference in references(object).into_iter().filter(|reference| reference.tie == Tie::Needs) {
        match (fleet.graph.resolve(&reference.target), &reference.target) {
            (Resolved::Found(other), _) if is_troubled(fleet, other) && other.key().kind() != Kind::SchedulerConfig => {
                return Some(Finding::See(other.key().clone()));
            }
            (Resolved::Unknown, target) if !fleet.graph.is_synced(target.plane()) => {
                return outage(fleet, target.plane());
            }
            _ => {}
        }
    }
    // A status that has stalled on its own says more than what is merely waiting below it.
    let is_made_for_it = |other: &&Any| match (key.kind(), other) {
        (Kind::AccessRequest, Any::Access(_)) | (Kind::Account, Any::Namespace(_)) => true,
        (Kind::Namespace, Any::TemplateInstance(_)) => true,
        (_, Any::Delivery(delivery)) => {
            key.kind() != Kind::Cluster || standing.reason == WAITING_FOR_BUNDLES && delivery.spec.space.is_none()
        }
        _ => false,
    };
    let below = fleet.graph.referrers(key).into_iter().filter(is_made_for_it);
    let worst = below.map(|other| (Standing::of(other).health, other.key())).min();
    worst.filter(|(health, _)| *health <= standing.health).map(|(_, key)| Finding::See(key.clone()))
}

fn is_troubled(fleet: &Fleet, object: &Any) -> bool {
    match object {
        // One that still answers holds nothing up, even while it is being deleted or changed.
        Any::Cluster(cluster) => {
            !cluster.takes_deliveries() && !cluster.is_ready() || unattended(fleet, cluster).is_some()
        }
        Any::ClusterRequest(request) => request.status.detail.cluster.is_none(),
        Any::Account(account) => account.spec.check().is_err(),
        _ => Standing::of(object).health != Health::Fine,
    }
}

fn cluster_request(fleet: &Fleet, request: &ClusterRequest, standing: &Standing) -> Option<Finding> {
    if let Some(cluster) = request.committed() {
        // Granted means assigned. Its user still waits until the cluster serves.
        let is_lagging = fleet.graph.get(&cluster).is_some_and(|cluster| is_troubled(fleet, cluster));
        return (is_lagging && standing.health == Health::Fine).then_some(Finding::See(cluster));
    }
    let config = fleet.config()?;
    let settings = berth_scheduler::in_force(config);
    let purpose = &request.spec.purpose;
    if !settings.selectors.requests.matches(&request.meta.labels) {
        return Some(root(
            "its labels do not match selectors.requests in the SchedulerConfig, so the scheduler leaves it alone",
            format!(
                "Give it those labels with `berth label {} KEY=VALUE`, or widen the selector",
                address(&request.key)
            ),
        ));
    }
    // The purpose is there, in a spec that is not in force.
    let is_outdated = config.spec.purpose_mappings.get(purpose) != settings.purpose_mappings.get(purpose);
    if is_outdated {
        return Some(Finding::See(config.key.clone()));
    }
    let most = settings.purpose_mappings.get(purpose)?.max_clusters.filter(|_| standing.reason == "Queued")?;
    Some(service_down(fleet, Kind::ClusterRequest).unwrap_or_else(|| {
        root(
            format!(
                "the purpose {purpose} has all of its {most} clusters (maxClusters), and none can take the request"
            ),
            format!("Release a cluster, or raise spec.purposeMappings.{purpose}.maxClusters in the SchedulerConfig"),
        )
    }))
}

/// Until a request is allowed it has no clusterRef, and its cluster is known only through its ClusterRequest.
fn access_request(fleet: &Fleet, request: &AccessRequest) -> Option<Finding> {
    let named = request.spec.request_ref.as_ref().filter(|_| request.spec.cluster_ref.is_none())?;
    let named = Key::new(request.key.plane(), Kind::ClusterRequest, &named.namespace, &named.name).ok()?;
    let cluster = fleet.graph.get(&fleet.get::<ClusterRequestSpec>(&named)?.committed()?)?;
    is_troubled(fleet, cluster).then(|| Finding::See(cluster.key().clone()))
}

fn no_worker(group: &str) -> Finding {
    root(
        format!("no worker of the provider group {group} is running"),
        match group {
            "default" => "Start one with `berth up`, or `berth scale provider=1`".into(),
            _ => format!(
                "Start one with `berth provider --group {group}`. `berth group add {group}` makes its credentials"
            ),
        },
    )
}

/// Why no worker looks after a cluster, if none does. Its status then says nothing, or nothing new.
pub fn unattended(fleet: &Fleet, cluster: &Cluster) -> Option<Finding> {
    let (key, meta) = (&cluster.key, &cluster.meta);
    let Some(profile) = cluster.spec.profile_key().and_then(|key| fleet.get::<ClusterProfileSpec>(&key)) else {
        let offers = |config: &&ProviderConfig| config.spec.profiles.iter().any(|own| own.name == cluster.spec.profile);
        return Some(match fleet.all::<ProviderConfigSpec>().find(offers) {
            Some(config) => Finding::See(config.key.clone()),
            None => said::missing_profile(fleet, cluster),
        });
    };
    let group = &profile.spec.provider_ref.name;
    if !profile.is_ours() {
        let cause = format!("{key} belongs to the provider {group}, which is not Berth's and has not reported on it");
        return cluster.status.phase.is_empty().then(|| root(cause, "Check that this provider runs"));
    }
    if group.parse().is_ok_and(|group| fleet.is_down(&Role::Provider(group))) {
        return Some(no_worker(group));
    }
    match meta.annotation(well_known::WORKER) {
        None => Some(root(
            format!("no worker of the provider group {group} has claimed {key} yet"),
            "Wait for a free worker, or add one with `berth scale provider=N`",
        )),
        Some(worker) if fleet.is_alive(group, worker) == Some(false) => Some(root(
            format!("the worker {worker}, which has {key}, sends no heartbeats"),
            match meta.annotation(well_known::HOST) {
                Some(host) => format!("Start a worker on the host {host}, which the cluster cannot leave"),
                None => "Wait a few seconds, until another worker takes it over".into(),
            },
        )),
        Some(_) => None,
    }
}
