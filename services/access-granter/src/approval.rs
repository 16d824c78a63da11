//! AccessApprovals, by which another user approves, denies or revokes a request.

use berth_model::{Explanation, Key, Known, Op, Plan, Readiness, Reason, Write, kinds::*, well_known};

use crate::index::{Term, View};

fn approvals_of<'a>(view: &View<'a>, request: &Requester) -> impl Iterator<Item = &'a AccessApprovalSpec> {
    view.find::<AccessApprovalSpec>(Term::ApprovalsFor(request.plane.clone(), request.uid.clone()))
        .map(|approval| &approval.spec)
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
    approvals_of(view, request).find(|approval| approval.decision == Ruling::Revoke).map(describe)
}

/// The approvers, if there are as many as the policy asks for. Otherwise the status to report.
pub(crate) fn count_approvals(
    view: &View,
    request: &AccessRequest,
    cluster: &Cluster,
    policy: &AccessPolicy,
) -> Result<Vec<String>, Readiness> {
    let needed = policy.spec.approvals as usize;
    if needed == 0 {
        return Ok(vec![]);
    }
    let (digest, requester) = (request.digest(&(&cluster.key).into()), request.requester());
    // An approval counts only for the request as it was when approved, so editing the request voids it. Nobody can
    // approve their own request.
    let is_valid = |approval: &&AccessApprovalSpec| {
        let is_approver = |user: &str| well_known::is_same_user(user, &approval.approver);
        approval.digest == digest
            && !request.user().is_some_and(is_approver)
            && policy.spec.approvers.as_ref().is_none_or(|listed| listed.iter().any(|user| is_approver(user)))
    };
    let mut approvers: Vec<String> = Vec::new();
    for approval in approvals_of(view, &requester).filter(is_valid) {
        if approval.decision != Ruling::Approve {
            return Err(Readiness::stalled(phase::DENIED, Reason::DeniedByApprover, describe(approval)));
        }
        if !approvers.iter().any(|earlier| well_known::is_same_user(earlier, &approval.approver)) {
            approvers.push(approval.approver.clone());
        }
    }
    if approvers.len() >= needed {
        return Ok(approvers);
    }
    let Requester { plane, namespace, name, .. } = requester;
    let command = format!("berth access approve {name} --namespace {namespace} --plane {plane} --digest {digest}");
    let message = Explanation::new(
        format!("it has {} of the {needed} approvals that {} asks for", approvers.len(), policy.key),
        format!("Another user can run: {command}"),
    );
    Err(Readiness::reconciling(phase::PENDING, Reason::AwaitingApproval, message))
}

/// Records an approval in the audit log, and deletes it once its request and the request's Access are both gone.
pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(approval) = view.get::<AccessApprovalSpec>(key)?.filter(|approval| !approval.meta.is_deleting()) else {
        return Ok(Plan::idle());
    };
    let (spec, request) = (&approval.spec, approval.spec.request.key(berth_model::Kind::AccessRequest));
    if let Some(write) =
        approval.set_conditions(&Readiness::ready("Recorded", Reason::Recorded, describe(spec)), view.now)
    {
        let cluster = request.and_then(|key| view.last_seen::<AccessRequestSpec>(&key)?.spec.cluster_ref.clone());
        return Ok(Plan::of([write.audited(action(spec.decision), describe(spec)).concerning(cluster)]));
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
