//! AccessApprovals, by which another user approves, denies or revokes a request.

use berth_model::{Explanation, Key, Known, Op, Plan, Readiness, Reason, Time, Write, kinds::*, well_known};
use chrono::{SubsecRound, TimeDelta};

use crate::{
    index::{Term, View},
    policy,
};

fn approvals_of<'a>(view: &View<'a>, request: &Requester) -> impl Iterator<Item = &'a AccessApproval> {
    view.find::<AccessApprovalSpec>(Term::ApprovalsFor(request.plane.clone(), request.uid.clone()))
        .map(|approval| &**approval)
}

fn decided_at(approval: &AccessApproval) -> Time {
    approval.status.detail.decided_at.unwrap_or(approval.meta.creation_timestamp)
}

fn describe(approval: &AccessApprovalSpec) -> String {
    let verb = action(approval.decision);
    if approval.reason.is_empty() {
        format!("{verb} by {}", approval.approver)
    } else {
        format!("{verb} by {}: {}", approval.approver, approval.reason)
    }
}

fn action(ruling: Ruling) -> &'static str {
    match ruling {
        Ruling::Approve => "approved",
        Ruling::Deny => "denied",
        Ruling::Revoke => "revoked",
    }
}

/// Who has revoked a request, and why; `None` if nobody has. Approvals are in the platform plane, so revoking works
/// even while the request's own plane is unreachable.
pub(crate) fn revocation(view: &View, request: &Requester) -> Option<String> {
    approvals_of(view, request)
        .map(|approval| &approval.spec)
        .find(|approval| approval.decision == Ruling::Revoke)
        .map(describe)
}

/// The time from a request's creation to its latest AccessApproval. A request's time to live is extended by the time
/// that it has waited for approval, and this is the upper bound of that extension.
pub(crate) fn longest_wait(view: &View, request: &AccessRequest) -> TimeDelta {
    let last = approvals_of(view, &request.requester()).map(decided_at).max();
    last.map(|last| last - request.meta.creation_timestamp).unwrap_or_default()
}

/// Whether a user is one of those listed, or in a listed group. If neither list is set, every user counts as listed.
pub(crate) fn is_listed(
    user: &str,
    own_groups: &[String],
    users: &Option<Vec<String>>,
    groups: &Option<Vec<String>>,
) -> bool {
    users.is_none() && groups.is_none()
        || users.iter().flatten().any(|listed| well_known::is_same_user(listed, user))
        || groups.iter().flatten().any(|listed| own_groups.contains(listed))
}

/// Why an approval or a denial does not count under a policy; `None` if it does.
fn objection(
    approval: &AccessApproval,
    request: &AccessRequest,
    cluster: &Cluster,
    policy: &AccessPolicy,
) -> Option<String> {
    let (approver, AccessPolicySpec { approvers, approver_groups, .. }) = (&approval.spec.approver, &policy.spec);
    if approval.spec.digest != request.digest(&(&cluster.key).into()) {
        Some("the request is not as it was when it was judged".into())
    } else if request.user().is_some_and(|user| well_known::is_same_user(user, approver)) {
        Some("nobody can judge their own request".into())
    } else {
        (!is_listed(approver, &approval.meta.groups(), approvers, approver_groups))
            .then(|| format!("{} is not among the approvers of {}", well_known::person(approver), policy.key))
    }
}

/// The approvals that allow a request.
#[derive(Default)]
pub(crate) struct Approved {
    pub approvers: Vec<String>,
    /// When the request reached the number of approvals that the policy requires; `None` if it requires none.
    pub at: Option<Time>,
}

/// The request's approvals, if there are as many as the policy requires. If there are too few, or an approver has
/// denied the request, `Err` is the status to report.
pub(crate) fn count_approvals(
    view: &View,
    request: &AccessRequest,
    cluster: &Cluster,
    policy: &AccessPolicy,
) -> Result<Approved, Readiness> {
    let needed = policy.spec.approvals as usize;
    if needed == 0 {
        return Ok(Approved::default());
    }
    let (digest, requester) = (request.digest(&(&cluster.key).into()), request.requester());
    let (mut approvers, mut times) = (Vec::<String>::new(), Vec::new());
    for approval in
        approvals_of(view, &requester).filter(|approval| objection(approval, request, cluster, policy).is_none())
    {
        let spec = &approval.spec;
        if spec.decision != Ruling::Approve {
            return Err(Readiness::stalled(phase::DENIED, Reason::DeniedByApprover, describe(spec)));
        }
        // Count an approval only after `plan` below has observed it, which records it in the audit log and sets its
        // `decidedAt`. Several approvals by one user count as one.
        if approval.is_observed() && !approvers.iter().any(|earlier| well_known::is_same_user(earlier, &spec.approver))
        {
            approvers.push(spec.approver.clone());
            times.push(decided_at(approval));
        }
    }
    if approvers.len() >= needed {
        times.sort();
        return Ok(Approved { approvers, at: Some(times[needed - 1]) });
    }
    let Requester { plane, namespace, name, .. } = requester;
    let command = format!("berth access approve {name} --namespace {namespace} --plane {plane} --digest {digest}");
    let message = Explanation::new(
        format!("it has {} of the {needed} approvals that {} asks for", approvers.len(), policy.key),
        format!("Another user can run: {command}"),
    );
    Err(Readiness::reconciling(phase::PENDING, Reason::AwaitingApproval, message))
}

/// Why an approval counts under no policy; `None` if it counts under one.
fn why_not_counted(view: &View, approval: &AccessApproval, request: &AccessRequest) -> Option<String> {
    let cluster = view.last_seen::<ClusterSpec>(&request.spec.cluster_ref.as_ref()?.cluster()?)?;
    let policies = policy::applicable(view, &request.key, cluster)
        .filter(|policy| policy.spec.approvals > 0 && policy::violation(&policy.spec, request).is_none());
    let objections: Vec<String> =
        policies.map(|policy| objection(approval, request, cluster, policy)).collect::<Option<_>>()?;
    Some(objections.into_iter().next().unwrap_or("no policy asks for an approval of this request".into()))
}

/// Records an approval in the audit log, and deletes it once its request and the request's Access are both gone.
pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(approval) = view.get::<AccessApprovalSpec>(key)?.filter(|approval| !approval.meta.is_deleting()) else {
        return Ok(Plan::idle());
    };
    let (spec, request) = (&approval.spec, approval.spec.request.key(berth_model::Kind::AccessRequest));
    let cached_request = request
        .as_ref()
        .and_then(|key| view.last_seen::<AccessRequestSpec>(key))
        .filter(|cached_request| cached_request.meta.uid == spec.request.uid);
    let not_counted = cached_request
        .filter(|_| spec.decision != Ruling::Revoke)
        .and_then(|cached_request| why_not_counted(view, approval, cached_request));
    let status = match &not_counted {
        None => Readiness::ready("Recorded", Reason::Recorded, describe(spec)),
        Some(cause) => Readiness::stalled("NotCounted", Reason::NotCounted, format!("it does not count: {cause}")),
    };
    let is_new = !approval.is_observed();
    let decided_at = if is_new { Some(view.now.trunc_subsecs(0)) } else { approval.status.detail.decided_at };
    if let Some(write) = approval
        .update_status(&status, AccessApprovalStatus { decided_at }, view.now)
        .filter(|_| is_new || cached_request.is_some())
    {
        let cause =
            describe(spec) + &not_counted.map(|cause| format!(". It does not count: {cause}")).unwrap_or_default();
        let cluster = cached_request.and_then(|cached_request| cached_request.spec.cluster_ref.clone());
        return Ok(Plan::of([if is_new {
            write.audited(action(spec.decision), cause).concerning(cluster)
        } else {
            write
        }]));
    }
    let is_live =
        view.follow::<AccessRequestSpec>(request.clone())?.is_some_and(|live| live.meta.uid == spec.request.uid);
    if is_live || view.count(Term::AccessesFor(spec.request.plane.clone(), spec.request.uid.clone())) > 0 {
        return Ok(Plan::idle());
    }
    Ok(Plan::of(
        request
            .map(|key| Write::new(&key, Op::ConfirmGone(Some(spec.request.uid.clone()))))
            .into_iter()
            .chain([approval.delete()]),
    ))
}
