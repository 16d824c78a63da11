//! Reconciles one ClusterRequest: its finalizer, its time to live, its status and its release.

use berth_model::{Explanation, Key, Known, Plan, Readiness, Reason, Time, Write, duration, kinds::*, well_known};
use chrono::TimeDelta;
use serde_json::json;

use crate::{
    bindings::may_restore,
    config,
    desired::{self, DesiredCluster, Lifetime},
    draft::{self, Draft},
    fork,
    index::{Term, View},
    lease,
    reservations::Reservations,
};

/// How long a request waits before its status says so. Most waits end sooner, and each report costs a write.
pub(crate) const REPORT_DELAY: TimeDelta = TimeDelta::seconds(2);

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
    let lease = lease::plan(request, view.now);
    if !lease.is_idle() {
        return Ok(lease);
    }
    let plan = if ends.is_some_and(|ends| ends <= view.now) {
        Plan::of([request.delete().audited("expired", "its time to live has passed")])
    } else if !request.meta.has_finalizer(well_known::REQUEST_FINALIZER) {
        let arrival = json!({well_known::ARRIVAL: view.now.timestamp_micros().to_string()});
        Plan::of([request.patch(json!({"metadata": {"finalizers": request.finalizers_with(well_known::REQUEST_FINALIZER), "annotations": arrival}}))])
    } else if let Some(patch) = request.acknowledge_reconcile() {
        Plan::of([patch])
    } else if request.status.detail.cluster.is_some() {
        reconcile_assigned(view, request, &settings, lifetime)?
    } else if let Some(cluster) = bound_clusters(view, request).find(|cluster| !cluster.meta.is_deleting()) {
        Plan::of(
            granted(view, request, cluster, lifetime)
                .map(|write| write.audited("assigned", cluster.key.to_string()).concerning(Ref::from(&cluster.key))),
        )
    } else {
        Plan::idle()
    };
    Ok(plan.recheck_at(ends.filter(|ends| *ends > view.now)).recheck_at(lease.recheck))
}

pub(crate) fn bound_clusters<'a>(
    view: &View<'a>,
    request: &ClusterRequest,
) -> impl Iterator<Item = &'a std::sync::Arc<Cluster>> {
    view.find(Term::Binding(request.tenant()))
}

/// A status in which only the expiry times are set. `ends` is when the request's time to live expires. Its lease, if it
/// has one, may expire sooner.
pub(crate) fn expiry_status(request: &ClusterRequest, ends: Option<Time>) -> ClusterRequestStatus {
    let lease = lease::end(request).filter(|lease| ends.is_none_or(|ends| *lease < ends));
    ClusterRequestStatus { expires_at: lease.or(ends), ttl_ends_at: lease.and(ends), ..ClusterRequestStatus::default() }
}

/// The write that reports the phase Granted with this cluster; `None` if the status is up to date.
fn granted(view: &View, request: &ClusterRequest, cluster: &Cluster, lifetime: Option<Lifetime>) -> Option<Write> {
    let (mut reason, mut message) = (Reason::Assigned, format!("assigned to {}", cluster.key));
    if let Some(notice) = cluster.simulation_notice() {
        message += &format!(", {notice}");
    }
    if let Some(limit) = lifetime.as_ref().and_then(|lifetime| lifetime.limit) {
        reason = Reason::LimitedByMaxTTL;
        message += &format!("; the purpose's maxTTL limits it to {}", duration::format(limit));
    }
    let mut message = Explanation::from(message);
    if let Some((event, notice)) = cluster.data_notice(request.meta.creation_timestamp) {
        message = notice.about(message);
        // Do not replace the reason LimitedByMaxTTL, because `berth extend` checks for it.
        reason = if reason == Reason::Assigned { event } else { reason };
    }
    let readiness = match desired::asked_ttl(request) {
        _ if cluster.is_refused() => Readiness::stalled(
            phase::GRANTED,
            Reason::ClusterRefused,
            cluster.status.explanation().about("its cluster cannot be made"),
        ),
        Ok(_) => Readiness::ready(phase::GRANTED, reason, message),
        Err(error) => {
            Readiness::stalled(phase::GRANTED, Reason::InvalidAnnotation, format!("{message}; {error}")).still_ready()
        }
    };
    let assignment = ClusterRequestStatus {
        cluster: Some((&cluster.key).into()),
        endpoints: ClusterRequestStatus::endpoints_of(cluster),
        ..expiry_status(request, lifetime.map(|lifetime| lifetime.ends))
    };
    request.update_status(&readiness, assignment, view.now)
}

/// Maintains the status of a request that has a cluster. It never gets another one: a Cluster that is lost is created
/// again under the same name.
fn reconcile_assigned(
    view: &View,
    request: &ClusterRequest,
    settings: &SchedulerConfigSpec,
    lifetime: Option<Lifetime>,
) -> Known<Plan> {
    let lost = |message: Explanation| {
        Ok(Plan::of(
            request.set_conditions(&Readiness::stalled(phase::GRANTED, Reason::ClusterLost, message), view.now),
        ))
    };
    let lost_for_good = |cause| lost(Explanation::new(cause, "Delete the request and make a new one"));
    let Some(key) = request.assigned_cluster() else {
        return lost_for_good("status.cluster is not a valid name");
    };
    // Read only the Cluster's spec. Its finalizers change with every other tenant, and reading them would plan this
    // request again each time.
    if view.keys(Term::Binding(request.tenant())).any(|bound| *bound == key) {
        let mut cluster = view.spec_of::<ClusterSpec>(&key)?;
        // Reading these indexes triggers a new plan when the cluster enters one of them, for example when it first
        // publishes ports. Only then is the whole Cluster read, so that later changes trigger a plan too. That is
        // needed for an Exclusive cluster with node details, whose ports may change, and for any cluster that has a
        // notice about its data or was refused by its worker.
        let has_node_details = view.count(Term::NodeDetails(key.clone())) > 0;
        if view.count(Term::DataNotice(key.clone())) + view.count(Term::Refused(key.clone())) > 0
            || has_node_details && cluster.is_some_and(|cluster| cluster.spec.tenancy == Tenancy::Exclusive)
        {
            cluster = view.get(&key)?;
        }
        return Ok(Plan::of(cluster.and_then(|cluster| granted(view, request, cluster, lifetime))));
    }
    match (view.get::<ClusterSpec>(&key)?, DesiredCluster::of(request, settings)) {
        (Some(cluster), _) if cluster.meta.is_deleting() => {
            lost("its cluster is being deleted, and will be made again once it is gone".into())
        }
        (Some(cluster), _) if may_restore(view, cluster, request, settings) => Ok(Plan::idle()),
        (Some(_), _) => lost_for_good("the cluster in its status does not belong to it"),
        // A tenant plane could write any cluster's name into the status. So recreate the Cluster only under a name that
        // the scheduler could have chosen for this request.
        (None, Ok(desired)) if request.key.plane().is_platform() || draft::names(&desired).contains(&key) => {
            if let Some(refusal) = desired
                .node_refusal(view)?
                .or(fork::for_request(view, &desired)?.err().map(|status| status.explanation()))
            {
                return lost(refusal.about("its cluster is gone and is not made again"));
            }
            let mut reservations = Reservations::read(view, &request.spec.purpose, Some(desired.purpose))?;
            if !reservations.reserve(&key) {
                return Ok(lost(
                    "its cluster is gone, and will be made again when the purpose is below maxClusters".into(),
                )?
                .recheck_at(reservations.recheck));
            }
            Ok(Plan::of(
                [request.confirm()]
                    .into_iter()
                    .chain(reservations.into_writes(Draft::for_request(view, key, &desired).write())),
            ))
        }
        (None, _) => lost_for_good("its cluster is gone and cannot be made again"),
    }
}

/// Removes a deleted request's finalizer once its binding is gone. `bindings.rs` removes the binding, for many requests
/// in one write.
fn release(view: &View, request: &ClusterRequest, deleted: Time) -> Known<Plan> {
    let Some(remove_finalizer) = request.remove_finalizer(well_known::REQUEST_FINALIZER) else {
        return Ok(Plan::idle());
    };
    if view.count(Term::Binding(request.tenant())) > 0 {
        return Ok(Plan::idle());
    }
    let holder = request.tenant().to_string();
    let cluster_to_wait_for = view.follow::<ClusterSpec>(request.assigned_cluster())?.filter(|cluster| {
        request.spec.wait_for_cluster_deletion.unwrap_or(cluster.spec.tenancy == Tenancy::Exclusive)
            && cluster.meta.is_deleting()
            && cluster.tenants().next().is_none()
            && !cluster.meta.flag(well_known::PROTECTED)
            && cluster.meta.annotation(well_known::HOLDER).is_none_or(|own| own == holder)
    });
    Ok(match cluster_to_wait_for {
        None => Plan::of([remove_finalizer.audited("released", "the request was deleted")]),
        Some(_) if view.now < deleted + REPORT_DELAY => Plan::idle().recheck_at(deleted + REPORT_DELAY),
        Some(cluster) => {
            let message = format!("waiting until {} is gone; its status says how that goes", cluster.key);
            Plan::of(request.set_conditions(
                &Readiness::reconciling(phase::GRANTED, Reason::WaitingForClusterDeletion, message),
                view.now,
            ))
        }
    })
}
