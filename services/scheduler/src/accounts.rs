//! Requests that are made for an Account: who may make one, and how many the account may hold.
//!
//! A conditional write protects only one object, but the limit applies across many requests. So a request is first
//! added to the Account's `status.requests`, and gets a cluster only once it is listed there. If two schedulers add
//! requests at the same time, one of the writes conflicts, so the limit cannot be exceeded.

use berth_model::{Explanation, Key, Known, Op, Plan, Readiness, Reason, Write, kinds::*, well_known};
use serde_json::json;

use crate::index::{Term, View};

/// The status to report if a request may not get a cluster because of its account, or because its purpose requires an
/// account and it names none; `None` if it may get a cluster.
pub(crate) fn refusal(view: &View, request: &ClusterRequest, purpose: &Purpose) -> Known<Option<Readiness>> {
    let stalled = |reason, cause: String, remedy: &str| {
        Ok(Some(Readiness::stalled(phase::PENDING, reason, Explanation::new(cause, remedy))))
    };
    let Some(name) = request.account() else {
        let cause = format!("the purpose {:?} serves only requests that are made for an account", request.spec.purpose);
        let remedy = format!("Ask again with --account NAME, or the annotation {}", well_known::FOR_ACCOUNT);
        return if purpose.require_account { stalled(Reason::AccountRequired, cause, &remedy) } else { Ok(None) };
    };
    if !request.key.plane().is_platform() {
        let cause = "accounts and their members exist only in the platform plane".into();
        return stalled(Reason::AccountNotAllowed, cause, "Make the request there");
    }
    // The message is the same whether the account is missing or the user is not a member, so that nobody can probe for
    // other accounts' names.
    let Some(account) =
        view.follow::<AccountSpec>(AccountSpec::key(name))?.filter(|account| account.admits(&request.meta))
    else {
        let user = request.meta.requester().map_or("a request without berth.dev/requester", well_known::person);
        let cause = format!("{user} belongs to no account named {name:?}");
        return stalled(Reason::AccountNotAllowed, cause, "`kubectl get accounts` lists yours");
    };
    let listed = &account.status.detail.requests;
    Ok(account.spec.request_limit.filter(|_| !listed.contains(&request.meta.uid)).map(|limit| {
        if listed.len() < limit as usize {
            return Readiness::reconciling(phase::PENDING, Reason::Queued, "it is being counted against its account");
        }
        let cause = format!("the account {name} has reached its requestLimit ({limit})");
        Readiness::reconciling(
            phase::PENDING,
            Reason::AccountFull,
            Explanation::new(cause, "Release one of its requests, or raise the limit"),
        )
    }))
}

/// Brings an Account's `status.requests` up to date, oldest request first.
pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(account) = view.get::<AccountSpec>(key)? else { return Ok(Plan::idle()) };
    let (stored, mut listed) = (&account.status.detail.requests, Vec::new());
    // The cached requests can be trusted here. The state stream is ordered, so a cache that has this version of the
    // Account has also seen every request that the Account lists.
    if let Some(limit) = account.spec.request_limit {
        let requests: Vec<_> = view.find::<ClusterRequestSpec>(Term::ForAccount(key.name().into())).collect();
        // A request that got its cluster before the limit was set is counted too, even if that exceeds the limit.
        let (counted, waiting): (Vec<_>, Vec<_>) = requests
            .into_iter()
            .partition(|request| request.status.detail.cluster.is_some() || stored.contains(&request.meta.uid));
        listed.extend(counted.iter().map(|request| request.meta.uid.clone()));

        let room = (limit as usize).saturating_sub(listed.len());
        let allowed =
            waiting.into_iter().filter(|request| account.admits(&request.meta) && !request.status.is_stalled());
        listed.extend(allowed.take(room).map(|request| request.meta.uid.clone()));
    }
    if listed.len() == stored.len() && listed.iter().all(|uid| stored.contains(uid)) {
        return Ok(Plan::idle());
    }
    let status = json!({"observedGeneration": account.status.observed_generation, "phase": account.status.phase, "requests": listed});
    Ok(Plan::of([Write::new(key, Op::Status(account.meta.version(), status))]))
}
