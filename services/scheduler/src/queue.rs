//! Reports why a request has no cluster yet. The first requests that wait because of `maxClusters` also get their
//! position in the queue.
//!
//! One task for each purpose updates the positions. Once a request is queued, its own task reads no other request, so
//! releasing a cluster costs the same however long the queue is.

use berth_model::{Explanation, Key, Known, Plan, Readiness, Reason, Write, kinds::*};

use crate::{
    config,
    desired::{self, DesiredCluster},
    index::{self, Term, View},
    request::{REPORT_DELAY, bound_clusters, expiry_status},
};

/// How many waiting requests are told their position. Each of their statuses is rewritten whenever the queue moves.
const NUMBERED_POSITIONS: usize = 50;

pub(crate) fn is_queued(request: &ClusterRequest) -> bool {
    request.status.reason() == Reason::Queued
}

/// Whether a request is waiting for a cluster, and `request.rs` is not about to delete it as expired or write a cluster
/// to its status.
fn is_left_waiting(view: &View, request: &ClusterRequest, settings: &SchedulerConfigSpec) -> bool {
    index::is_waiting(request)
        && desired::is_handled(request, settings, view.now)
        && desired::lifetime(request, settings).is_none_or(|lifetime| lifetime.ends > view.now)
        && bound_clusters(view, request).all(|cluster| cluster.meta.is_deleting())
}

fn report(
    view: &View,
    request: &ClusterRequest,
    settings: &SchedulerConfigSpec,
    readiness: &Readiness,
    queue_position: Option<i64>,
) -> Option<Write> {
    let ends = desired::lifetime(request, settings).map(|lifetime| lifetime.ends);
    request.update_status(readiness, ClusterRequestStatus { queue_position, ..expiry_status(request, ends) }, view.now)
}

fn queued(purpose: &str, max_clusters: u32, position: Option<i64>) -> Readiness {
    let place = position
        .map_or(format!("behind at least {NUMBERED_POSITIONS} others"), |position| format!("at position {position}"));
    let message = Explanation::new(
        format!("waiting {place} in the queue: the purpose {purpose:?} has reached maxClusters ({max_clusters})"),
        "Release a cluster or raise the limit",
    );
    Readiness::reconciling(phase::PENDING, Reason::Queued, message)
}

fn is_full(view: &View, purpose: &str, max_clusters: u32) -> bool {
    view.count(Term::Serving(purpose.into())) >= max_clusters as usize
}

/// The first [`NUMBERED_POSITIONS`] requests in a purpose's queue, in order.
fn front_of_queue<'a>(view: &View<'a>, purpose: &str, settings: &SchedulerConfigSpec) -> Vec<&'a ClusterRequest> {
    let is_placeable = |request: &&ClusterRequest| {
        is_left_waiting(view, request, settings)
            && DesiredCluster::of(request, settings)
                .is_ok_and(|desired| desired.is_allowed(view) && desired.check_template(view).is_ok())
    };
    let waiting = view.find::<ClusterRequestSpec>(Term::Waiting(purpose.into())).map(|request| &**request);
    waiting.filter(is_placeable).take(NUMBERED_POSITIONS).collect()
}

fn position(front: &[&ClusterRequest], request: &ClusterRequest) -> Option<i64> {
    front.iter().position(|other| other.key == request.key).map(|ahead| ahead as i64 + 1)
}

/// Reports why a request has no cluster yet.
pub(crate) fn plan_request(view: &View, key: &Key) -> Known<Plan> {
    let settings = config::settings(view)?;
    let request = view.get::<ClusterRequestSpec>(key)?.filter(|request| is_left_waiting(view, request, &settings));
    let Some(request) = request else { return Ok(Plan::idle()) };
    let report = |readiness: &Readiness, position| Ok(Plan::of(report(view, request, &settings, readiness, position)));
    let desired = match DesiredCluster::of(request, &settings) {
        Ok(desired) => desired,
        Err(readiness) => return report(&readiness, None),
    };
    if let Some(refusal) = desired.refusal(view)? {
        return report(&refusal, None);
    }
    if let Some(refusal) = view.refusal(key) {
        let message = format!("the platform plane refuses its cluster: {refusal}");
        return report(&Readiness::stalled(phase::PENDING, Reason::ClusterRefused, message), None);
    }
    let report_at = request.meta.creation_timestamp + REPORT_DELAY;
    if view.now < report_at {
        return Ok(Plan::idle().recheck_at(report_at));
    }
    if let Err(readiness) = desired.check_template(view) {
        return report(&readiness, None);
    }
    let purpose = &request.spec.purpose;
    let Some(max_clusters) = desired.purpose.max_clusters else { return Ok(Plan::idle()) };
    let position = if is_queued(request) {
        request.status.detail.queue_position
    } else if is_full(view, purpose, max_clusters) {
        position(&front_of_queue(view, purpose, &settings), request)
    } else {
        return Ok(Plan::idle());
    };
    report(&queued(purpose, max_clusters, position), position)
}

/// Corrects the positions of a purpose's queued requests.
pub(crate) fn plan_positions(view: &View, purpose: &str) -> Known<Plan> {
    let settings = config::settings(view)?;
    let max_clusters = settings.purpose_mappings.get(purpose).and_then(|purpose| purpose.max_clusters);
    let Some(max_clusters) = max_clusters.filter(|max_clusters| is_full(view, purpose, *max_clusters)) else {
        return Ok(Plan::idle());
    };
    let front = front_of_queue(view, purpose, &settings);
    let numbered = view.find::<ClusterRequestSpec>(Term::Numbered(purpose.into())).map(|request| &**request);
    let overtaken =
        numbered.filter(|request| position(&front, request).is_none() && is_left_waiting(view, request, &settings));
    let requests = front.iter().copied().chain(overtaken).filter(|request| is_queued(request));
    let moved = requests
        .map(|request| (request, position(&front, request)))
        .filter(|(request, position)| request.status.detail.queue_position != *position);
    Ok(moved.fold(Plan::idle(), |plan, (request, position)| {
        plan.and(report(view, request, &settings, &queued(purpose, max_clusters, position), position))
    }))
}
