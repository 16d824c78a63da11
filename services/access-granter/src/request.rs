//! One AccessRequest: make its Access, and report what became of that.

use berth_model::{Key, Known, Op, Plan, Verdict, Write, kinds::*, marks};
use chrono::TimeDelta;
use serde_json::json;

use crate::{
    Term, View, approval,
    decide::{self, Decision, Held},
    home,
};

/// A wait is reported only once it has lasted, since most end at once and each report delays the grant.
const PATIENCE: TimeDelta = TimeDelta::seconds(2);

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(request) = view.get::<AccessRequestSpec>(key)? else { return Ok(Plan::idle()) };
    if request.meta.is_deleting() {
        return Ok(if request.meta.is_ignored() { Plan::idle() } else { release(view, request) });
    }
    if let Some(cause) = approval::revocation(view, &request.requester()) {
        return Ok(Plan::of([request.delete().audited("deleted", cause)]));
    }
    let (expiry, expire) = (decide::expiry(request).ok().flatten(), || {
        Plan::of([request.delete().audited("expired", "its time to live has passed")])
    });
    if expiry.is_some_and(|expiry| expiry <= view.now) {
        return Ok(expire());
    }
    if let Some(partner) = lost_partner(view, request)? {
        return Ok(Plan::of([
            Write::new(&partner, Op::ConfirmGone(None)),
            request.delete().audited("expired", "its ClusterRequest is gone"),
        ]));
    }
    // `ignore` is the requester's to set, so it stops what would serve a request and nothing that would end it.
    let plan = match decide::decide(view, request)? {
        Ok(decision) if decision.ends.is_some_and(|end| end <= view.now) => expire(),
        // A foreign provider revokes only on deletion.
        Err(held)
            if request.meta.flag(marks::HANDED_OVER)
                && (held.verdict.phase() == phase::DENIED
                    || held.awaits_approval()
                    || decide::expiry(request).is_err()) =>
        {
            Plan::of([request.delete().audited("revoked", held.verdict.message())])
        }
        decided if request.meta.is_ignored() => {
            Plan::idle().recheck_at(decided.ok().and_then(|decision| decision.ends))
        }
        Err(held) => hold_back(view, request, held),
        Ok(decision) => match &decision.access {
            Some(spec) => serve(view, request, &decision, spec)?.recheck_at(decision.ends),
            None => hand_over(request, &decision).recheck_at(decision.ends),
        },
    };
    Ok(plan.recheck_at(expiry))
}

/// The ClusterRequest of a paired request, if that had a cluster and is gone.
fn lost_partner(view: &View, request: &AccessRequest) -> Known<Option<Key>> {
    let partner = decide::named_request(request)
        .filter(|_| request.meta.flag(marks::PAIRED) && request.spec.cluster_ref.is_some());
    Ok(if view.follow::<ClusterRequestSpec>(partner.clone())?.is_none() { partner } else { None })
}

/// Sets what a provider needs to know its requests by; `None` if it is all set.
fn route(request: &AccessRequest, decision: &Decision) -> Option<Write> {
    let labels = decide::routing_labels(decision.profile);
    let needs_finalizer = decision.access.is_some() && !request.meta.has_finalizer(marks::ACCESS_FINALIZER);
    // What a foreign provider has already is left as it is.
    let needs_mark = decision.access.is_none() && !is_with_provider(request) && !request.meta.flag(marks::HANDED_OVER);
    if !needs_finalizer && !needs_mark && is_routed(request) {
        return None;
    }
    let mut patch = json!({"metadata": {"labels": std::collections::BTreeMap::from(labels)}, "spec": {"clusterRef": Ref::from(&decision.cluster.key)}});
    if needs_finalizer {
        patch["metadata"]["finalizers"] = json!(request.finalizers_with(marks::ACCESS_FINALIZER));
    }
    if decision.access.is_none() {
        patch["metadata"]["annotations"] = json!({marks::HANDED_OVER: "true"});
    }
    Some(request.patch(patch))
}

/// Whether the status is one on which a foreign provider acts.
fn is_with_provider(request: &AccessRequest) -> bool {
    request.is_observed() && [phase::PENDING, phase::GRANTED].contains(&&*request.status.phase)
}

fn is_routed(request: &AccessRequest) -> bool {
    request.spec.cluster_ref.is_some()
        && [marks::PROVIDER, marks::PROFILE].iter().all(|label| request.meta.label(label).is_some())
}

fn serve(view: &View, request: &AccessRequest, decision: &Decision, spec: &AccessSpec) -> Known<Plan> {
    let key = decide::access_key(decision.cluster, spec)?;
    let access = view.get::<AccessSpec>(&key)?;
    let (mut plan, marking) = (Plan::idle(), route(request, decision).or_else(|| request.answer_reconcile()));
    if let Some(tenant) = decision.tenant {
        plan = plan.and(home::establish(view, decision.cluster, tenant)?);
    }
    // It follows a write or a read that names the request's version, or a late replica would bring a revoked grant back.
    let create = access.is_none().then(|| {
        decide::create_access(&key, spec).audited("granted", &decision.cause).on_behalf_of([request.key.clone()])
    });
    if let Some(write) = marking {
        return Ok(plan.and([write].into_iter().chain(create)));
    }
    plan = plan.and(create.into_iter().flat_map(|create| [request.confirm(), create]));

    let current = access.filter(|access| !access.meta.is_deleting() && access.spec == *spec && access.is_observed());
    let cluster = decision.cluster;
    let awaits_endpoints = awaits_endpoints(view, request, cluster)?;
    if let Some(access) =
        current.filter(|access| access.status.is_ready() && cluster.status.is_ready() && !awaits_endpoints)
    {
        let reason = if cluster.simulation_notice().is_some() { SIMULATED_NODES } else { "Granted" };
        let issued = &access.status.detail;
        let delivered = Delivered {
            secret_ref: issued.secret_name.clone().map(|name| LocalRef { name }),
            token_expires_at: issued.token_expires_at,
        };
        return Ok(plan.and(request.report(
            &Verdict::ready(phase::GRANTED, reason, access.status.message()),
            delivered,
            view.now,
        )));
    }
    let verdict = match (view.refusal(&request.key), current) {
        (Some(refusal), _) => Verdict::stalled(
            phase::PENDING,
            "AccessRefused",
            format!("the platform plane refuses its Access: {refusal}"),
        ),
        _ if cluster.is_broken() => Verdict::stalled(
            phase::PENDING,
            "ClusterNotReady",
            format!("{}: {}", cluster.key, cluster.status.message()),
        ),
        _ if !cluster.status.is_ready() => {
            let news = Some(cluster.status.message())
                .filter(|news| !news.is_empty())
                .unwrap_or("waiting for a free worker of its provider group");
            Verdict::working(phase::PENDING, "ClusterNotReady", format!("{}: {news}", cluster.key))
        }
        (_, Some(access)) if access.status.is_stalled() => {
            Verdict::stalled(phase::PENDING, access.status.reason(), access.status.message())
        }
        _ if awaits_endpoints => Verdict::working(
            phase::PENDING,
            "WaitingForEndpoints",
            "the scheduler has not yet copied the cluster's published ports to the ClusterRequest; see `berth status`",
        ),
        _ => Verdict::working(phase::PENDING, "Issuing", "the cluster's worker is making the account, roles and token"),
    };
    Ok(pending(view, request, &verdict, request.status.detail.clone(), plan))
}

/// Whether the ClusterRequest has yet to show its cluster's published ports. The first grant waits for that, because a
/// tenant cannot read the Cluster, and so could not tell ports that are late from a cluster that has none.
fn awaits_endpoints(view: &View, request: &AccessRequest, cluster: &Cluster) -> Known<bool> {
    if request.status.phase == phase::GRANTED || Assignment::endpoints_of(cluster).is_none() {
        return Ok(false);
    }
    Ok(view.follow::<ClusterRequestSpec>(decide::named_request(request))?.is_some_and(|holder| {
        cluster.binds(&holder.tenant()) && !holder.meta.is_ignored() && holder.status.detail.endpoints.is_none()
    }))
}

fn pending(view: &View, request: &AccessRequest, verdict: &Verdict, delivered: Delivered, plan: Plan) -> Plan {
    let patient_until = request.meta.creation_timestamp + PATIENCE;
    if verdict.is_working() && request.status.phase.is_empty() && view.now < patient_until {
        return plan.recheck_at(patient_until);
    }
    plan.and(request.report(verdict, delivered, view.now))
}

/// A foreign provider serves a request that has both labels, a clusterRef and the phase `Pending`.
fn hand_over(request: &AccessRequest, decision: &Decision) -> Plan {
    Plan::of(
        route(request, decision)
            .or_else(|| (!is_with_provider(request)).then(|| to_provider(request).audited("granted", &decision.cause))),
    )
}

/// The conditions become the provider's. Ours would outlive their truth, so they go.
fn to_provider(request: &AccessRequest) -> Write {
    let conditions: Vec<_> = request
        .status
        .conditions
        .iter()
        .filter(|condition| condition.status != "False" || condition.aspect != "Ready")
        .collect();
    let conditions: Vec<_> =
        conditions.into_iter().filter(|condition| !["Reconciling", "Stalled"].contains(&&*condition.aspect)).collect();
    let status =
        json!({"phase": phase::PENDING, "observedGeneration": request.meta.generation, "conditions": conditions});
    Write::new(&request.key, Op::Status(request.meta.version(), status))
}

/// The request has no grant. Its Access, if any, is deleted by that Access's own task.
fn hold_back(view: &View, request: &AccessRequest, held: Held) -> Plan {
    let cluster = held.cluster.map(|cluster| Ref::from(&cluster.key));
    // Only from a phase that is no cue for a foreign provider, since the labels may be there already.
    let is_quiet = request.status.phase != phase::PENDING || !may_meet_foreign_provider(view, request);
    if held.awaits_approval() && request.spec.cluster_ref.is_none() && is_quiet {
        return Plan::of([request
            .patch(json!({"spec": {"clusterRef": cluster}}))
            .audited("held", held.verdict.message())
            .concerning(cluster)]);
    }
    let mut verdict = held.verdict;
    let is_ours = request.meta.has_finalizer(marks::ACCESS_FINALIZER);
    let is_revoking = is_ours && view.count(Term::made_for(&request.key, &request.meta.uid)) > 0;
    if is_revoking {
        verdict = revoking(&format!("The cause: {}", verdict.message()));
    } else if !is_ours && request.status.detail.secret_ref.is_some() {
        let message =
            format!("{}. What its provider has issued works until this request is deleted", verdict.message());
        verdict = Verdict::stalled(verdict.phase(), "NotRevoked", message);
    }
    // `Pending` is a foreign provider's cue to serve a request, and its author can add the labels and the clusterRef.
    // An empty phase means the same to everyone else.
    if verdict.phase() == phase::PENDING && may_meet_foreign_provider(view, request) {
        verdict = verdict.in_phase("");
    }
    if is_revoking {
        return Plan::of(request.say(&verdict, view.now));
    }
    let delivered = if is_ours { Delivered::default() } else { request.status.detail.clone() };
    let mut plan = pending(view, request, &verdict, delivered, Plan::idle());
    if let Some(chain) = plan.chains.first_mut() {
        if verdict.phase() == phase::DENIED {
            *chain = chain
                .drain(..)
                .map(|write| write.audited("denied", verdict.message()).concerning(cluster.clone()))
                .collect();
        }
        if is_ours {
            chain.insert(0, withdraw(request));
        }
    }
    plan
}

fn may_meet_foreign_provider(view: &View, request: &AccessRequest) -> bool {
    request.key.plane().is_platform() && view.count(Term::ForeignProfiles) > 0
}

fn withdraw(request: &AccessRequest) -> Write {
    Write::new(&request.key, Op::Withdraw(request.meta.uid.clone()))
}

fn release(view: &View, request: &AccessRequest) -> Plan {
    let Some(let_go) = request.remove_finalizer(marks::ACCESS_FINALIZER) else {
        // Deletion raises the generation, and a foreign provider cleans up only once that is answered.
        let awaits_answer = is_routed(request) && !request.meta.finalizers.is_empty() && !is_with_provider(request);
        return Plan::of(awaits_answer.then(|| to_provider(request)));
    };
    let patient_until = request.meta.deletion_timestamp.unwrap_or(view.now) + PATIENCE;
    match view.keys(Term::made_for(&request.key, &request.meta.uid)).next() {
        None => Plan::of([withdraw(request), let_go]),
        Some(_) if view.now < patient_until => Plan::idle().recheck_at(patient_until),
        Some(access) => Plan::of(request.say(&revoking(&format!("See {access}")), view.now)),
    }
}

fn revoking(more: &str) -> Verdict {
    Verdict::working(
        phase::PENDING,
        "Revoking",
        format!("revoking; the token may work until the cluster has confirmed it. {more}"),
    )
}
