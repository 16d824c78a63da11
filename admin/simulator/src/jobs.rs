//! Stands in for a worker's drivers and for the clusters that it reaches.
//!
//! Every operation is assumed to succeed at once, except that a cluster whose status reports a failure is assumed to
//! keep failing. Whether a job is due, and whether the worker refuses or delays it, is decided by the real
//! `berth_provider::plan`.

use berth_model::{Kind, Plan, Quantity, Readiness, Reason, Time, Write, kinds::*, version, well_known};
use berth_provider::plan::{
    Job, Offer, View, status,
    teardown::{self, Teardown},
};
use serde_json::json;

/// The address of every simulated cluster. Nothing connects to it, but a Cluster without one counts as never created.
const API_SERVER: &str = "https://simulated.invalid";

/// The writes that a worker would make on finishing this job.
pub(crate) fn simulate(view: &View, job: Job) -> Plan {
    match job {
        Job::Reconcile(cluster, offer) => match &offer.config {
            None => Plan::of(cluster.set_conditions(&status::config_not_found(&offer.profile), view.now)),
            Some(config) if cluster.can_tear_down() => destroy(view, &cluster, config),
            Some(_) => Plan::of(create_or_update(&cluster, &offer, view.now)),
        },
        Job::Grant(access, _) => Plan::of(grant(&access, view.now)),
        Job::Revoke(access, cluster) if cluster.status.is_ready() => Plan::of(status::revoked(&access, view.now)),
        Job::Deliver(job) => Plan::of(deliver(&job.delivery, view.now)),
        Job::Save(snapshot, _) => Plan::of(
            snapshot.set_conditions(&Readiness::ready(snapshot_phase::READY, Reason::Saved, "it is saved"), view.now),
        ),
        Job::Discard(snapshot) => Plan::of(snapshot.remove_finalizer(well_known::PROVIDER_FINALIZER)),
        Job::Revoke(..) | Job::Forget(_) | Job::TakeOver(_) => Plan::idle(),
    }
}

/// Whether the cluster or its driver has failed, as opposed to its worker having refused its spec.
fn is_failing(cluster: &Cluster) -> bool {
    match cluster.status.reason().into() {
        Reason::DriverFailed => true,
        Reason::UnsupportedVersion | Reason::ConfigNotFound | Reason::AlreadyUsed => false,
        _ => cluster.is_broken(),
    }
}

fn create_or_update(cluster: &Cluster, offer: &Offer, now: Time) -> Option<Write> {
    if is_failing(cluster) {
        return None;
    }
    let refusal = offer.version_refusal(cluster);
    if let Some(refusal) = refusal.as_ref().filter(|_| !cluster.has_been_ready()) {
        return cluster.set_conditions(&status::never_started(refusal), now);
    }
    if let Some(version) = next_version(cluster, &offer.profile).filter(|_| refusal.is_none()) {
        return Some(cluster.patch(json!({"metadata": {"labels": {well_known::RUNNING_VERSION: version}}})));
    }
    let mut detail = cluster.status.detail.clone();
    if !cluster.has_been_ready() {
        detail.endpoints.push(Endpoint { name: format!("{}external", Endpoint::API_SERVER), url: API_SERVER.into() });
    }
    let (nodes, was_used) = (cluster.nodes(), cluster.is_already_used());
    let readiness = status::readiness_while_serving(cluster, nodes, refusal, was_used, offer.awaited.as_deref());
    cluster.update_status(&readiness, detail, now)
}

/// The Kubernetes version that a driver would install; `None` if the spec names none, or the running version satisfies
/// it.
fn next_version<'a>(cluster: &'a Cluster, profile: &'a ClusterProfile) -> Option<&'a str> {
    let (wanted, running) = (cluster.spec.version()?, cluster.meta.label(well_known::RUNNING_VERSION));
    if running.is_some_and(|running| version::satisfies(running, wanted)) {
        return None;
    }
    let offered = profile.spec.supported_versions.iter().map(|offer| offer.version.as_str());
    let newest = offered.filter(|offer| version::satisfies(offer, wanted)).max_by_key(|offer| version::numbers(offer));
    Some(newest.unwrap_or(wanted))
}

fn destroy(view: &View, cluster: &Cluster, config: &ProviderConfig) -> Plan {
    // A driver can destroy a cluster that is unreachable. But an imported cluster must be reachable, because Berth has
    // to remove its objects from it.
    let has_failed =
        cluster.status.phase == cluster_phase::TERMINATING && cluster.status.reason() == Reason::DriverFailed;
    if has_failed || config.spec.import.is_some() && cluster.is_broken() {
        return Plan::idle();
    }
    match teardown::decide(view, cluster) {
        Teardown::Proceed => Plan::of(cluster.remove_finalizer(well_known::PROVIDER_FINALIZER)),
        Teardown::Wait(until) => Plan::idle().recheck_at(until),
        Teardown::Hold(cause) => Plan::of(teardown::hold(cluster, &cause, view.now)),
        Teardown::AlreadyHeld => Plan::idle(),
    }
}

fn grant(access: &Access, now: Time) -> Option<Write> {
    // Skip an Access that already has a result. Its job is a retry after a failure or the renewal of a token, and in a
    // simulation neither changes the status.
    if access.is_observed() && (access.status.is_ready() || access.status.is_stalled()) {
        return None;
    }
    access.set_conditions(&Readiness::ready(phase::GRANTED, Reason::Issued, "it is in force"), now)
}

fn deliver(delivery: &Delivery, now: Time) -> Option<Write> {
    if delivery.meta.is_deleting() {
        return delivery.remove_finalizer(well_known::DELIVERY_FINALIZER);
    }
    let quota = enforced_quota(delivery);
    let serial = |report: &Option<QuotaReport>| report.as_ref().map(|report| report.serial);
    if delivery.is_refused() || delivery.is_applied() && serial(&quota) == serial(&delivery.status.detail.quota) {
        return None;
    }
    let mut status = status::applied();
    if delivery.is_of_bundle() {
        status = status.with_condition(Delivery::HEALTHY, true, Reason::Healthy, "its objects work");
    }
    delivery.update_status(&status, DeliveryStatus { quota, ..delivery.status.detail.clone() }, now)
}

/// For a share of an AccountQuota: the cluster enforces the limits that it was sent, and its usage does not change.
fn enforced_quota(delivery: &Delivery) -> Option<QuotaReport> {
    if delivery.spec.source.kind != Kind::AccountQuota.name() {
        return None;
    }
    let (serial, hard) = delivery.spec.objects.iter().find_map(|object| share_in(&object.clone().into()))?;
    let old = delivery.status.detail.quota.clone().unwrap_or_default().status;
    let in_use = |resource: &String| old.used.get(resource).copied().unwrap_or(Quantity(0));
    let used = hard.keys().map(|resource| (resource.clone(), in_use(resource))).collect();
    Some(QuotaReport { serial, status: Usage { hard, used, ..Usage::default() } })
}
