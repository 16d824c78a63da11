//! Reconciles one AccessRequest: creates its Access if it is allowed, and reports the grant's progress in its status.

use berth_model::{Condition, Key, Known, Op, Plan, Readiness, Reason, Write, audit, kinds::*, well_known};
use chrono::TimeDelta;
use serde_json::json;

use crate::{
    access, approval,
    decide::{self, Decision, Withheld},
    index::{Term, View},
    tenant_namespace,
};

/// How long a request may wait before its status says so. Most waits end sooner, and each status write would delay the
/// grant.
const REPORT_DELAY: TimeDelta = TimeDelta::seconds(2);
/// How long a request is kept, even if its time to live is shorter, while it waits for an approver or after an approver
/// has denied it. Otherwise it could expire before an approver has seen it, or before the requester has seen the
/// denial.
const KEPT_FOR_APPROVAL: TimeDelta = TimeDelta::hours(24);

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(request) = view.get::<AccessRequestSpec>(key)? else { return Ok(Plan::idle()) };
    if request.meta.is_deleting() {
        return Ok(if request.meta.is_ignored() { Plan::idle() } else { finalize(view, request) });
    }
    if let Some(cause) = approval::revocation(view, &request.requester()) {
        return Ok(Plan::of([request.delete().audited("deleted", cause)]));
    }
    let (expiry, expire) = (decide::expiry(request).ok().flatten(), || {
        Plan::of([request.delete().audited("expired", "its time to live has passed")])
    });
    let decided = match decide::decide(view, request) {
        // A foreign provider's grant lasts until its request is deleted, so delete an expired request on time even
        // while its ClusterRequest or Cluster is unknown.
        Err(_) if request.meta.flag(well_known::HANDED_OVER) => {
            let end = expiry.and_then(|end| end.checked_add_signed(approval::longest_wait(view, request)));
            return Ok(if end.is_some_and(|end| end <= view.now) { expire() } else { Plan::idle().recheck_at(end) });
        }
        decided => decided?,
    };
    let expiry = match &decided {
        Ok(decision) => decision.expires_at,
        Err(withheld) if withheld.awaits_approval() || withheld.status.reason() == Reason::DeniedByApprover => {
            expiry.max(expiry.and(Some(request.meta.creation_timestamp + KEPT_FOR_APPROVAL)))
        }
        Err(_) => expiry,
    };
    if expiry.is_some_and(|expiry| expiry <= view.now) {
        return Ok(expire());
    }
    if let Some(user) = request.meta.annotation(well_known::FETCHED_BY) {
        let patch = request.patch(json!({"metadata": {"annotations": {well_known::FETCHED_BY: null}}}));
        return Ok(Plan::of([
            patch.audited(audit::FETCHED, format!("{} has read its kubeconfig", well_known::person(user)))
        ]));
    }
    if let Some(cluster_request) = missing_cluster_request(view, request)? {
        return Ok(Plan::of([
            Write::new(&cluster_request, Op::ConfirmGone(None)),
            request.delete().audited("expired", "its ClusterRequest is gone"),
        ]));
    }
    // The annotation `openmcp.cloud/operation: ignore` stops a request from being granted, but not from expiring or
    // being revoked. The requester can set it, and could otherwise keep their access for ever.
    let plan = match decided {
        // A foreign provider revokes a grant only when the AccessRequest is deleted. So if a request was handed over to
        // one and is no longer allowed, delete the request.
        Err(withheld)
            if request.meta.flag(well_known::HANDED_OVER)
                && (withheld.status.phase() == phase::DENIED
                    || withheld.awaits_approval()
                    || decide::expiry(request).is_err()) =>
        {
            Plan::of([request.delete().audited("revoked", withheld.status.message())])
        }
        _ if request.meta.is_ignored() => Plan::idle(),
        Err(withheld) => withhold(view, request, withheld),
        Ok(decision) => match &decision.access {
            Some(spec) => serve(view, request, &decision, spec)?,
            None => hand_over(request, &decision),
        },
    };
    Ok(plan.recheck_at(expiry))
}

/// For a request with the annotation `berth.dev/paired`: the key of its ClusterRequest, if that ClusterRequest once had
/// a cluster and no longer exists.
fn missing_cluster_request(view: &View, request: &AccessRequest) -> Known<Option<Key>> {
    let cluster_request = decide::named_request(request)
        .filter(|_| request.meta.flag(well_known::PAIRED) && request.spec.cluster_ref.is_some());
    Ok(if view.follow::<ClusterRequestSpec>(cluster_request.clone())?.is_none() { cluster_request } else { None })
}

/// The patch that sets the labels and the clusterRef by which a provider finds its requests, with our finalizer or the
/// annotation `berth.dev/handed-over`; `None` if they are set.
fn set_routing(request: &AccessRequest, decision: &Decision) -> Option<Write> {
    let labels = decide::routing_labels(decision.profile);
    let needs_finalizer = decision.access.is_some() && !request.meta.has_finalizer(well_known::ACCESS_FINALIZER);
    // If a foreign provider was already serving the request, do not add the annotation: Berth did not hand it over, and
    // the annotation would let Berth delete it.
    let needs_annotation =
        decision.access.is_none() && !status_triggers_provider(request) && !request.meta.flag(well_known::HANDED_OVER);
    if !needs_finalizer && !needs_annotation && is_routed(request) {
        return None;
    }
    let mut patch = json!({"metadata": {"labels": std::collections::BTreeMap::from(labels)}, "spec": {"clusterRef": Ref::from(&decision.cluster.key)}});
    if needs_finalizer {
        patch["metadata"]["finalizers"] = json!(request.finalizers_with(well_known::ACCESS_FINALIZER));
    }
    if decision.access.is_none() {
        patch["metadata"]["annotations"] = json!({well_known::HANDED_OVER: "true"});
    }
    Some(request.patch(patch))
}

/// Whether the status already tells a foreign provider to act: `observedGeneration` is current, and the phase is
/// Pending or Granted.
fn status_triggers_provider(request: &AccessRequest) -> bool {
    request.is_observed() && [phase::PENDING, phase::GRANTED].contains(&&*request.status.phase)
}

/// Whether the request has the clusterRef and both labels by which a provider finds it.
fn is_routed(request: &AccessRequest) -> bool {
    request.spec.cluster_ref.is_some()
        && [well_known::PROVIDER, well_known::PROFILE].iter().all(|label| request.meta.label(label).is_some())
}

/// Creates the Access of an allowed request, and reports Granted once the worker has issued the credential.
fn serve(view: &View, request: &AccessRequest, decision: &Decision, spec: &AccessSpec) -> Known<Plan> {
    let key = access::key(decision.cluster, spec)?;
    let access = view.get::<AccessSpec>(&key)?;
    let (mut plan, metadata_patch) =
        (Plan::idle(), set_routing(request, decision).or_else(|| request.acknowledge_reconcile()));
    if let Some(tenant) = decision.tenant {
        plan = plan.and(tenant_namespace::ensure(view, decision.cluster, tenant)?);
        if let Some(status) = tenant_namespace::not_open(view, tenant)?.filter(|_| access.is_none()) {
            return Ok(report_pending(view, request, &status, request.status.detail.clone(), plan));
        }
    }
    // The Access is created only after a conditional write to the request, or a live read of it. Otherwise a replica
    // with a stale cache could create the Access again after it was revoked.
    let create = access
        .is_none()
        .then(|| access::create(&key, spec).audited("granted", &decision.cause).on_behalf_of([request.key.clone()]));
    if let Some(write) = metadata_patch {
        return Ok(plan.and([write].into_iter().chain(create)));
    }
    plan = plan.and(create.into_iter().flat_map(|create| [request.confirm(), create]));

    let current = access.filter(|access| !access.meta.is_deleting() && access.spec == *spec && access.is_observed());
    let cluster = decision.cluster;
    let awaits_endpoints = awaits_endpoints(view, request, cluster)?;
    // A credential that is already issued keeps working while its cluster has no worker. So the request stays Granted
    // until the token expires, since only a worker could renew it.
    let token_expiry = current.and_then(|access| access.status.detail.token_expires_at);
    let works_without_worker =
        cluster.has_no_live_worker() && !cluster.is_broken() && token_expiry.is_none_or(|end| end > view.now);
    plan = plan.recheck_at(token_expiry.filter(|_| works_without_worker));
    let is_usable = cluster.status.is_ready() || works_without_worker;
    if let Some(access) = current.filter(|access| access.status.is_ready() && is_usable && !awaits_endpoints) {
        let reason = if cluster.simulation_notice().is_some() { Reason::SimulatedNodes } else { Reason::Granted };
        let issued = &access.status.detail;
        let secret = |is_private| issued.secret_name.clone().filter(|_| spec.is_private == is_private);
        let detail = AccessRequestStatus {
            secret_ref: secret(false).map(|name| LocalRef { name }),
            private_secret_ref: secret(true)
                .map(|name| Ref { name, namespace: well_known::CREDENTIALS_NAMESPACE.into() }),
            token_expires_at: issued.token_expires_at,
        };
        return Ok(plan.and(request.update_status(
            &Readiness::ready(phase::GRANTED, reason, access.status.message()),
            detail,
            view.now,
        )));
    }
    let status = match (view.refusal(&request.key), current) {
        (Some(refusal), _) => Readiness::stalled(
            phase::PENDING,
            Reason::AccessRefused,
            format!("the platform plane refuses its Access: {refusal}"),
        ),
        _ if cluster.is_broken() || cluster.has_no_live_worker() => Readiness::stalled(
            phase::PENDING,
            Reason::ClusterNotReady,
            cluster.status.explanation().about(&cluster.key),
        ),
        _ if !cluster.status.is_ready() => {
            let progress = match cluster.status.message() {
                "" => "waiting for a free worker of its provider group".into(),
                _ => cluster.status.explanation(),
            };
            Readiness::reconciling(phase::PENDING, Reason::ClusterNotReady, progress.about(&cluster.key))
        }
        (_, Some(access)) if access.status.is_stalled() => {
            Readiness::stalled(phase::PENDING, access.status.reason(), access.status.explanation())
        }
        _ if awaits_endpoints => Readiness::reconciling(
            phase::PENDING,
            Reason::WaitingForEndpoints,
            "the scheduler is copying the cluster's published ports to the ClusterRequest",
        ),
        _ => Readiness::reconciling(
            phase::PENDING,
            Reason::Issuing,
            "the cluster's worker is making the account, roles and token",
        ),
    };
    Ok(report_pending(view, request, &status, request.status.detail.clone(), plan))
}

/// Whether the cluster's published ports have yet to be copied to the ClusterRequest's status. The request is not
/// reported as Granted before that. A tenant cannot read the Cluster, and would otherwise conclude that it publishes no
/// ports.
fn awaits_endpoints(view: &View, request: &AccessRequest, cluster: &Cluster) -> Known<bool> {
    if request.status.phase == phase::GRANTED || ClusterRequestStatus::endpoints_of(cluster).is_none() {
        return Ok(false);
    }
    Ok(view.follow::<ClusterRequestSpec>(decide::named_request(request))?.is_some_and(|holder| {
        cluster.binds(&holder.tenant()) && !holder.meta.is_ignored() && holder.status.detail.endpoints.is_none()
    }))
}

/// Adds the status write for a request that is not granted to `plan`. If a new request is only waiting, and is not
/// stalled, the write is put off until [`REPORT_DELAY`] after its creation.
fn report_pending(
    view: &View,
    request: &AccessRequest,
    status: &Readiness,
    detail: AccessRequestStatus,
    plan: Plan,
) -> Plan {
    let report_at = request.meta.creation_timestamp + REPORT_DELAY;
    if status.is_reconciling() && request.status.phase.is_empty() && view.now < report_at {
        return plan.recheck_at(report_at);
    }
    plan.and(request.update_status(status, detail, view.now))
}

/// Hands an allowed request over to a foreign provider, which serves any request that has both routing labels, a
/// clusterRef and the phase `Pending`. One plan sets the labels and the clusterRef, and the next sets the phase.
fn hand_over(request: &AccessRequest, decision: &Decision) -> Plan {
    Plan::of(set_routing(request, decision).or_else(|| {
        (!status_triggers_provider(request)).then(|| status_for_provider(request).audited("granted", &decision.cause))
    }))
}

/// Sets the phase on which a foreign provider acts. Berth's own conditions are removed, since nobody would update them
/// from here on.
fn status_for_provider(request: &AccessRequest) -> Write {
    let is_ours =
        |condition: &Condition| condition.is_transient() || condition.aspect == "Ready" && condition.status == "False";
    let conditions: Vec<_> = request.status.conditions.iter().filter(|condition| !is_ours(condition)).collect();
    let patch =
        json!({"phase": phase::PENDING, "observedGeneration": request.meta.generation, "conditions": conditions});
    Write::new(&request.key, Op::Status(request.meta.version(), patch))
}

/// Reports why a request is not granted, and deletes its Secret. Its Access, if it has one, is deleted in `revoke.rs`.
fn withhold(view: &View, request: &AccessRequest, withheld: Withheld) -> Plan {
    let cluster = withheld.cluster.map(|cluster| Ref::from(&cluster.key));
    // A foreign provider serves any Pending request that has its labels and a clusterRef, and the requester may have
    // set the labels. So the clusterRef is not set while the phase is Pending and such a provider could see it.
    let may_set_cluster_ref = request.status.phase != phase::PENDING || !foreign_provider_may_see(view, request);
    if withheld.awaits_approval() && request.spec.cluster_ref.is_none() && may_set_cluster_ref {
        return Plan::of([request
            .patch(json!({"spec": {"clusterRef": cluster}}))
            .audited("held", withheld.status.message())
            .concerning(cluster)]);
    }
    let mut status = withheld.status;
    let has_our_finalizer = request.meta.has_finalizer(well_known::ACCESS_FINALIZER);
    let is_revoking = has_our_finalizer && view.count(Term::accesses_for(&request.key, &request.meta.uid)) > 0;
    if is_revoking {
        status = revoking(&format!("The cause: {}", status.message()));
    } else if !has_our_finalizer && request.status.detail.secret_ref.is_some() {
        let message = status.explanation().and("What its provider has issued works until this request is deleted");
        status = Readiness::stalled(status.phase(), Reason::NotRevoked, message);
    }
    // Never report Pending where a foreign provider could see it: the requester could add the labels and the
    // clusterRef, and be served without being allowed. Report an empty phase instead, which every other reader treats
    // like Pending.
    if status.phase() == phase::PENDING && foreign_provider_may_see(view, request) {
        status = status.in_phase("");
    }
    if is_revoking {
        return Plan::of(request.set_conditions(&status, view.now));
    }
    let detail = if has_our_finalizer { AccessRequestStatus::default() } else { request.status.detail.clone() };
    let mut plan = report_pending(view, request, &status, detail, Plan::idle());
    if let Some(chain) = plan.chains.first_mut() {
        if status.phase() == phase::DENIED {
            *chain = chain
                .drain(..)
                .map(|write| write.audited("denied", status.message()).concerning(cluster.clone()))
                .collect();
        }
        if has_our_finalizer {
            chain.insert(0, delete_secret(request));
        }
    }
    plan
}

fn foreign_provider_may_see(view: &View, request: &AccessRequest) -> bool {
    request.key.plane().is_platform() && view.count(Term::ForeignProfiles) > 0
}

fn delete_secret(request: &AccessRequest) -> Write {
    Write::new(&request.key, Op::Withdraw(request.meta.uid.clone()))
}

/// Finalizes a deleted request. The finalizer stays until the Access is gone, so a finished deletion means that the
/// token no longer works.
fn finalize(view: &View, request: &AccessRequest) -> Plan {
    let Some(remove_finalizer) = request.remove_finalizer(well_known::ACCESS_FINALIZER) else {
        // Deletion increments `metadata.generation`, and a foreign provider cleans up only once `observedGeneration`
        // matches it. So update the status of a request that such a provider serves.
        let needs_status =
            is_routed(request) && !request.meta.finalizers.is_empty() && !status_triggers_provider(request);
        return Plan::of(needs_status.then(|| status_for_provider(request)));
    };
    let report_at = request.meta.deletion_timestamp.unwrap_or(view.now) + REPORT_DELAY;
    match view.keys(Term::accesses_for(&request.key, &request.meta.uid)).next() {
        None => Plan::of([delete_secret(request), remove_finalizer]),
        Some(_) if view.now < report_at => Plan::idle().recheck_at(report_at),
        Some(access) => Plan::of(request.set_conditions(&revoking(&format!("See {access}")), view.now)),
    }
}

fn revoking(more: &str) -> Readiness {
    Readiness::reconciling(
        phase::PENDING,
        Reason::Revoking,
        format!("revoking; the token may work until the cluster has confirmed it. {more}"),
    )
}
