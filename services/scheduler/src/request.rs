//! One request: its finalizer, its time to live, its status and its release.

use berth_model::{
    Key, Known, Plan, Readiness, Time, Write, duration, kinds::*, node_access::TEAM_NOT_ALLOWED, well_known,
};
use chrono::TimeDelta;
use serde_json::json;

use crate::{
    Term, View,
    bindings::may_restore,
    build::{self, Draft},
    config,
    desired::{self, DesiredCluster, Lifetime},
    ledger::OpenLedger,
};

/// A wait is reported only once it has lasted, since most end at once and each report is a write.
const PATIENCE: TimeDelta = TimeDelta::seconds(2);
/// Every move of a queue rewrites each numbered request, so only the first are numbered.
const NUMBERED: usize = 50;

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let settings = config::settings(view)?;
    let Some(request) = view.get::<ClusterRequestSpec>(key)? else { return Ok(Plan::idle()) };
    if !desired::is_handled(request, &settings, view.now) {
        return Ok(Plan::idle().recheck_at(desired::latest_end(request, &settings).filter(|end| *end > view.now)));
    }
    if let Some(deleted) = request.meta.deletion_timestamp {
        return release(view, request, deleted);
    }
    let lifetime = desired::lifetime(request, &settings);
    let ends = lifetime.as_ref().map(|lifetime| lifetime.ends);
    let plan = if ends.is_some_and(|ends| ends <= view.now) {
        Plan::of([request.delete().audited("expired", "its time to live has passed")])
    } else if !request.meta.has_finalizer(well_known::REQUEST_FINALIZER) {
        let arrival = json!({well_known::ARRIVAL: view.now.timestamp_micros().to_string()});
        Plan::of([request.patch(json!({"metadata": {"finalizers": request.finalizers_with(well_known::REQUEST_FINALIZER), "annotations": arrival}}))])
    } else if let Some(answer) = request.answer_reconcile() {
        Plan::of([answer])
    } else if request.status.detail.cluster.is_some() {
        keep(view, request, &settings, lifetime)?
    } else if let Some(cluster) = bound(view, request).find(|cluster| !cluster.meta.is_deleting()) {
        Plan::of(
            granted(view, request, cluster, lifetime)
                .map(|write| write.audited("assigned", cluster.key.to_string()).concerning(Ref::from(&cluster.key))),
        )
    } else {
        wait(view, request, &settings, ends)?
    };
    Ok(plan.recheck_at(ends.filter(|ends| *ends > view.now)))
}

fn bound<'a>(view: &View<'a>, request: &ClusterRequest) -> impl Iterator<Item = &'a std::sync::Arc<Cluster>> {
    view.find(Term::Binding(request.tenant()))
}

fn granted(view: &View, request: &ClusterRequest, cluster: &Cluster, lifetime: Option<Lifetime>) -> Option<Write> {
    let (mut reason, mut message) = ("Assigned", format!("assigned to {}", cluster.key));
    if let Some(notice) = cluster.simulation_notice() {
        message += &format!(", {notice}");
    }
    if let Some(limit) = lifetime.as_ref().and_then(|lifetime| lifetime.limit) {
        reason = LIMITED_BY_MAX_TTL;
        message += &format!("; the purpose's maxTTL limits it to {}", duration::format(limit));
    }
    let readiness = match desired::asked_ttl(request) {
        Ok(_) => Readiness::ready(phase::GRANTED, reason, message),
        Err(error) => {
            Readiness::stalled(phase::GRANTED, "InvalidAnnotation", format!("{message}; {error}")).still_ready()
        }
    };
    let assignment = ClusterRequestStatus {
        cluster: Some((&cluster.key).into()),
        expires_at: lifetime.map(|lifetime| lifetime.ends),
        queue_position: None,
        endpoints: ClusterRequestStatus::endpoints_of(cluster),
    };
    request.update_status(&readiness, assignment, view.now)
}

/// A request with a cluster never gets another.
fn keep(
    view: &View,
    request: &ClusterRequest,
    settings: &SchedulerConfigSpec,
    lifetime: Option<Lifetime>,
) -> Known<Plan> {
    let lost = |message: &str| {
        Ok(Plan::of(request.set_conditions(&Readiness::stalled(phase::GRANTED, "ClusterLost", message), view.now)))
    };
    let Some(key) = request.committed() else {
        return lost("status.cluster is not a valid name. Delete the request and make a new one");
    };
    // While the binding stands, the other tenants' comings and goings are no reason to plan again.
    if view.keys(Term::Binding(request.tenant())).any(|bound| *bound == key) {
        let mut cluster = view.spec_of::<ClusterSpec>(&key)?;
        // Counting plans the request again when its cluster first has something to show. From then on, an Exclusive
        // cluster is read whole, since its ports may change.
        let has_node_details = view.count(Term::NodeDetails(key.clone())) > 0;
        if has_node_details && cluster.is_some_and(|cluster| cluster.spec.tenancy == Tenancy::Exclusive) {
            cluster = view.get(&key)?;
        }
        return Ok(Plan::of(cluster.and_then(|cluster| granted(view, request, cluster, lifetime))));
    }
    match (view.get::<ClusterSpec>(&key)?, DesiredCluster::of(request, settings)) {
        (Some(cluster), _) if cluster.meta.is_deleting() => {
            lost("its cluster is being deleted, and will be made again once it is gone")
        }
        (Some(cluster), _) if may_restore(view, cluster, request, settings) => Ok(Plan::idle()),
        (Some(_), _) => lost("the cluster in its status does not belong to it. Delete the request and make a new one"),
        // A tenant plane could name any cluster, so it gets back only one that it could have been given.
        (None, Ok(desired)) if request.key.plane().is_platform() || build::names(&desired).contains(&key) => {
            if let Some(refusal) = desired.node_refusal(view)? {
                return lost(&format!("its cluster is gone and is not made again: {refusal}"));
            }
            let mut ledger = OpenLedger::open(view, &request.spec.purpose, Some(desired.purpose))?;
            if !ledger.reserve(&key) {
                return Ok(lost("its cluster is gone, and will be made again when the purpose is below maxClusters")?
                    .recheck_at(ledger.recheck));
            }
            Ok(Plan::of([request.confirm()].into_iter().chain(ledger.close(Draft::for_request(key, &desired).write()))))
        }
        (None, _) => lost("its cluster is gone and cannot be made again. Delete the request and make a new one"),
    }
}

fn wait(
    view: &View,
    request: &ClusterRequest,
    settings: &SchedulerConfigSpec,
    expires_at: Option<Time>,
) -> Known<Plan> {
    let report = |readiness: &Readiness, queue_position| {
        Plan::of(request.update_status(
            readiness,
            ClusterRequestStatus { expires_at, queue_position, ..ClusterRequestStatus::default() },
            view.now,
        ))
    };
    let desired = match DesiredCluster::of(request, settings) {
        Ok(desired) => desired,
        Err(readiness) => return Ok(report(&readiness, None)),
    };
    if let Some(refusal) = desired.node_refusal(view)? {
        return Ok(report(&Readiness::stalled(phase::PENDING, TEAM_NOT_ALLOWED, refusal), None));
    }
    if let Some(refusal) = view.refusal(&request.key) {
        return Ok(report(
            &Readiness::stalled(
                phase::PENDING,
                "ClusterRefused",
                format!("the platform plane refuses its cluster: {refusal}"),
            ),
            None,
        ));
    }
    let patient_until = request.meta.creation_timestamp + PATIENCE;
    if view.now < patient_until {
        return Ok(Plan::idle().recheck_at(patient_until));
    }
    if let Err(readiness) = desired.check_template(view) {
        return Ok(report(&readiness, None));
    }
    let name = &request.spec.purpose;
    let Some(most) =
        desired.purpose.max_clusters.filter(|most| view.count(Term::Serving(name.clone())) >= *most as usize)
    else {
        return Ok(Plan::idle());
    };
    let placeable = |other: &ClusterRequest| {
        desired::is_handled(other, settings, view.now)
            && DesiredCluster::of(other, settings)
                .is_ok_and(|desired| desired.is_allowed(view) && desired.check_template(view).is_ok())
    };
    let queue = view
        .find::<ClusterRequestSpec>(Term::Waiting(name.clone()))
        .filter(|other| bound(view, other).next().is_none() && placeable(other));
    let position = queue.take(NUMBERED).position(|other| other.key == request.key).map(|ahead| ahead as i64 + 1);
    let place =
        position.map_or(format!("behind at least {NUMBERED} others"), |position| format!("at position {position}"));
    let message = format!(
        "waiting {place} in the queue: the purpose {name:?} has reached maxClusters ({most}). Release a cluster or raise the limit"
    );
    Ok(report(&Readiness::reconciling(phase::PENDING, "Queued", message), position))
}

/// The cluster's own task removes the binding, for many requests in one write. This one lets the request go afterwards.
fn release(view: &View, request: &ClusterRequest, deleted: Time) -> Known<Plan> {
    let Some(let_go) = request.remove_finalizer(well_known::REQUEST_FINALIZER) else { return Ok(Plan::idle()) };
    if view.count(Term::Binding(request.tenant())) > 0 {
        return Ok(Plan::idle());
    }
    let holder = request.tenant().to_string();
    let awaited = view.follow::<ClusterSpec>(request.committed())?.filter(|cluster| {
        request.spec.wait_for_cluster_deletion.unwrap_or(cluster.spec.tenancy == Tenancy::Exclusive)
            && cluster.meta.is_deleting()
            && cluster.tenants().next().is_none()
            && !cluster.meta.flag(well_known::PROTECTED)
            && cluster.meta.annotation(well_known::HOLDER).is_none_or(|own| own == holder)
    });
    Ok(match awaited {
        None => Plan::of([let_go.audited("released", "the request was deleted")]),
        Some(_) if view.now < deleted + PATIENCE => Plan::idle().recheck_at(deleted + PATIENCE),
        Some(cluster) => {
            let message = format!("waiting until {} is gone; its status says how that goes", cluster.key);
            Plan::of(request.set_conditions(
                &Readiness::reconciling(phase::GRANTED, "WaitingForClusterDeletion", message),
                view.now,
            ))
        }
    })
}
