//! Finds what keeps an object from working. An object that is being deleted is examined by `deletion.rs` instead.

use berth_bus::Role;
use berth_model::{
    Any, Key, Kind, Reason,
    kinds::*,
    references::{Dependency, Resolved, Target, references},
    well_known,
};

use super::{
    conditions,
    finding::{Finding, orphaned, outage, paused, root, service_down},
};
use crate::{
    fleet::Fleet,
    names::{arguments, title},
    status::{Health, ObjectStatus},
};

pub(super) fn examine(fleet: &Fleet, object: &Any) -> Finding {
    let (key, status) = (object.key(), ObjectStatus::of(object));
    if let Some(orphan) = fleet.graph.orphan(object) {
        return orphaned(key, &orphan.cause);
    }
    let kind_specific = match object {
        _ if status.health != Health::Fine && object.meta().is_ignored() => Some(paused(key)),
        Any::ClusterRequest(request) => cluster_request(fleet, request, &status),
        Any::AccessRequest(_) if status.phase == phase::DENIED || status.has_reason(Reason::AwaitingApproval) => {
            Some(conditions::examine(fleet, key))
        }
        Any::AccessRequest(request) if status.health != Health::Fine => access_request(fleet, request),
        Any::Cluster(cluster) => worker_problem(fleet, cluster),
        Any::ProviderConfig(config) if status.health == Health::Waiting => {
            let role = config.spec.provider.parse().map(Role::Provider);
            let has_worker =
                role.is_ok_and(|role| fleet.membership.get(&role).is_some_and(|workers| !workers.is_empty()));
            (!has_worker).then(|| no_worker(&config.spec.provider))
        }
        _ => None,
    };
    kind_specific.unwrap_or_else(|| match status.health {
        Health::Fine => {
            let finding = missing_dependency(fleet, object).or_else(|| failed_instance(fleet, key));
            finding.or_else(|| required_action(object)).unwrap_or(Finding::Fine)
        }
        _ => blocking_object(fleet, object, &status).unwrap_or_else(|| conditions::examine(fleet, key)),
    })
}

/// A dependency of the object that does not exist. The object may still be Ready, if its status was written before the
/// dependency was deleted.
fn missing_dependency(fleet: &Fleet, object: &Any) -> Option<Finding> {
    fleet.graph.dangling(object).into_iter().find_map(|reference| match &reference.target {
        Target::Named(other) | Target::Exactly(other, _) if reference.tie == Dependency::Needs => {
            Some(missing(object.key(), reference.field, other))
        }
        _ => None,
    })
}

/// The remedy that a Ready object still reports for its owner, for example after its cluster has lost its data.
fn required_action(object: &Any) -> Option<Finding> {
    let recorded = object.status().explanation();
    Some(root(recorded.cause(), recorded.remedy()?))
}

/// Finds a stuck TemplateInstance in a space. The space stays Ready if a TemplateInstance that its members created has
/// failed, so the space's own status does not show this.
fn failed_instance(fleet: &Fleet, key: &Key) -> Option<Finding> {
    let referrers = (key.kind() == Kind::Namespace).then(|| fleet.graph.referrers(key))?;
    let has_failed =
        |other: &&Any| matches!(other, Any::TemplateInstance(_)) && ObjectStatus::of(other).health == Health::Stuck;
    referrers.into_iter().find(has_failed).map(|instance| Finding::WaitsFor(instance.key().clone()))
}

/// What an unready object waits for: its controller, an object that it needs, or a child that was created for it.
fn blocking_object(fleet: &Fleet, object: &Any, status: &ObjectStatus) -> Option<Finding> {
    let key = object.key();
    if let Some(finding) = service_down(fleet, key.kind()).or_else(|| missing_dependency(fleet, object)) {
        return Some(finding);
    }
    for reference in references(object).into_iter().filter(|reference| reference.tie == Dependency::Needs) {
        match (fleet.graph.resolve(&reference.target), &reference.target) {
            (Resolved::Found(other), _)
                if blocks_dependents(fleet, other) && other.key().kind() != Kind::SchedulerConfig =>
            {
                return Some(Finding::WaitsFor(other.key().clone()));
            }
            (Resolved::Unknown, target) if !fleet.graph.is_synced(target.plane()) => {
                return outage(fleet, target.plane());
            }
            _ => {}
        }
    }
    let is_child = |other: &&Any| match (key.kind(), other) {
        (Kind::AccessRequest, Any::Access(_)) | (Kind::Account, Any::Namespace(_)) => true,
        (Kind::Namespace, Any::TemplateInstance(_)) => true,
        (_, Any::Delivery(delivery)) => {
            key.kind() != Kind::Cluster || status.has_reason(Reason::WaitingForBundles) && delivery.spec.space.is_none()
        }
        _ => false,
    };
    let children = fleet.graph.referrers(key).into_iter().filter(is_child);
    let worst = children.map(|other| (ObjectStatus::of(other).health, other.key())).min();
    // If the object is stalled and its children are only waiting, its own condition names the real cause.
    worst.filter(|(health, _)| *health <= status.health).map(|(_, key)| Finding::WaitsFor(key.clone()))
}

/// Whether the objects that need this one have to wait for it. An object that is not Ready does not always block them.
fn blocks_dependents(fleet: &Fleet, object: &Any) -> bool {
    match object {
        // A cluster whose API server still answers blocks nothing, even while it is being deleted or changed.
        Any::Cluster(cluster) => {
            !cluster.takes_deliveries() && !cluster.is_ready() || worker_problem(fleet, cluster).is_some()
        }
        Any::ClusterRequest(request) => request.status.detail.cluster.is_none(),
        Any::Account(account) => account.spec.check().is_err(),
        _ => ObjectStatus::of(object).health != Health::Fine,
    }
}

fn cluster_request(fleet: &Fleet, request: &ClusterRequest, status: &ObjectStatus) -> Option<Finding> {
    if let Some(cluster) = request.assigned_cluster() {
        // A request is Granted as soon as it is assigned, but its user waits until the cluster is ready.
        let is_unready = fleet.graph.get(&cluster).is_some_and(|cluster| blocks_dependents(fleet, cluster));
        return (is_unready && status.health == Health::Fine).then_some(Finding::WaitsFor(cluster));
    }
    let config = fleet.config()?;
    let settings = berth_scheduler::in_force(config);
    let purpose = &request.spec.purpose;
    if !settings.selectors.requests.matches(&request.meta.labels) {
        return Some(root(
            "its labels do not match selectors.requests in the SchedulerConfig, so the scheduler leaves it alone",
            format!(
                "Give it those labels with `berth label {} KEY=VALUE`, or widen the selector",
                arguments(&request.key)
            ),
        ));
    }
    // The purpose was added or changed in a spec that is invalid, so the scheduler still uses the last valid spec.
    let is_outdated = config.spec.purpose_mappings.get(purpose) != config.accepted().purpose_mappings.get(purpose);
    if is_outdated {
        return Some(Finding::WaitsFor(config.key.clone()));
    }
    let limit = settings.purpose_mappings.get(purpose)?.max_clusters.filter(|_| status.has_reason(Reason::Queued))?;
    Some(service_down(fleet, Kind::ClusterRequest).unwrap_or_else(|| {
        root(
            format!(
                "the purpose {purpose} has all of its {limit} clusters (maxClusters), and none can take the request"
            ),
            match config.is_from_cluster_purpose(purpose) {
                true => format!("Release a cluster, or raise spec.maxClusters in the ClusterPurpose {purpose}"),
                false => format!(
                    "Release a cluster, or raise spec.purposeMappings.{purpose}.maxClusters in the SchedulerConfig"
                ),
            },
        )
    }))
}

/// Checks whether an AccessRequest waits for its cluster. Until the request is allowed it has no `clusterRef`, so the
/// cluster is found through its ClusterRequest.
fn access_request(fleet: &Fleet, request: &AccessRequest) -> Option<Finding> {
    let named = request.spec.request_ref.as_ref().filter(|_| request.spec.cluster_ref.is_none())?;
    let named = Key::new(request.key.plane(), Kind::ClusterRequest, &named.namespace, &named.name).ok()?;
    let cluster = fleet.graph.get(&fleet.get::<ClusterRequestSpec>(&named)?.assigned_cluster()?)?;
    blocks_dependents(fleet, cluster).then(|| Finding::WaitsFor(cluster.key().clone()))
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

/// Why no worker reconciles a cluster, if none does. The heartbeats show that sooner than the cluster's status.
pub(super) fn worker_problem(fleet: &Fleet, cluster: &Cluster) -> Option<Finding> {
    let (key, meta) = (&cluster.key, &cluster.meta);
    let Some(profile) = cluster.spec.profile_key().and_then(|key| fleet.get::<ClusterProfileSpec>(&key)) else {
        let offers =
            |config: &&ProviderConfig| config.spec.profiles.iter().any(|offered| offered.name == cluster.spec.profile);
        return Some(match fleet.all::<ProviderConfigSpec>().find(offers) {
            Some(config) => Finding::WaitsFor(config.key.clone()),
            None => missing_profile(fleet, cluster),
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
        None if !cluster.has_no_live_worker() => Some(root(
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
        _ => cluster.has_no_live_worker().then(|| conditions::examine(fleet, key)),
    }
}

/// The finding for an object that needs another, which does not exist.
fn missing(key: &Key, field: &str, other: &Key) -> Finding {
    let remedy = match other.kind() {
        Kind::SchedulerConfig => "Publish a SchedulerConfig named default that has this purpose".into(),
        Kind::Cluster => format!("Restore that Cluster, or run `berth delete {}` and ask again", arguments(key)),
        _ => format!("Publish {}, or run `berth delete {}`", title(other), arguments(key)),
    };
    root(format!("{} does not exist, and {} needs it ({field})", title(other), title(key)), remedy)
}

fn missing_profile(fleet: &Fleet, cluster: &Cluster) -> Finding {
    let known: Vec<&str> = fleet.all::<ClusterProfileSpec>().map(|profile| profile.key.name()).take(10).collect();
    root(
        format!("no ProviderConfig offers the profile {}, so no worker takes {}", cluster.spec.profile, cluster.key),
        format!(
            "Publish a ProviderConfig with that profile, or ask again once the purpose names one that exists ({})",
            if known.is_empty() { "there is none".into() } else { known.join(", ") }
        ),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::root_cause, *};
    use crate::fixtures::{condition, fleet, key};

    #[test]
    fn a_queue_for_a_cluster_purpose_is_not_blamed_on_the_scheduler_config() {
        let purpose = json!({"maxClusters": 1, "template": {"spec": {"profile": "p", "tenancy": "Exclusive"}}});
        let published = json!([{"name": "ci", "accepted": purpose.to_string()}]);
        let config =
            json!({"spec": {}, "status": {"observedGeneration": 0, "phase": "Active", "published": published}});
        let queued = condition("Ready", "False", "Queued", "it is first in the queue");
        let status = json!({"observedGeneration": 0, "phase": "Pending", "conditions": [queued]});
        let request = key("platform", Kind::ClusterRequest, "mine");
        let fleet = fleet([
            (SchedulerConfigSpec::key(), config),
            (request.clone(), json!({"spec": {"purpose": "ci"}, "status": status})),
        ]);
        let remedy = root_cause(&fleet, &request).unwrap().remedy;
        assert_eq!(remedy, "Release a cluster, or raise spec.maxClusters in the ClusterPurpose ci");
    }
}
