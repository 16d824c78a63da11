//! Reconciles one Access: updates its spec to the rights that its request is allowed now, or deletes it.
//!
//! Deleting the Access is what revokes a grant. The cluster's worker then removes the bindings and the service account,
//! and removes the Access's finalizer.

use berth_model::{Key, Known, Lookup, Op, Plan, Write, kinds::*, well_known};
use serde_json::json;

use crate::{approval, decide, index::View, policy};

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(access) = view.get::<AccessSpec>(key)? else { return Ok(Plan::idle()) };
    let confirm_gone = |key: Option<Key>, uid: &str| key.map(|key| Write::new(&key, Op::ConfirmGone(Some(uid.into()))));
    let revoke = |cause: &str| access.delete().audited("revoked", cause);

    let cluster =
        view.follow::<ClusterSpec>(access.cluster_key())?.filter(|cluster| cluster.meta.uid == access.spec.cluster_uid);
    let Some(cluster) = cluster else {
        // The cluster is gone, so there is nothing left to revoke, and no worker will remove the finalizer.
        let next = if access.meta.is_deleting() {
            access.remove_finalizer(well_known::ACCESS_FINALIZER)
        } else {
            Some(revoke("its cluster is gone"))
        };
        return Ok(Plan::of(
            next.map(|next| confirm_gone(access.cluster_key(), &access.spec.cluster_uid).into_iter().chain([next]))
                .into_iter()
                .flatten(),
        ));
    };
    if access.meta.is_deleting() {
        return Ok(Plan::idle());
    }
    if access.spec.is_namespace_only() {
        // This Access stands for a tenant's namespace, which holds data. Delete it only if its ClusterRequest was seen
        // with a deletion timestamp. A ClusterRequest that is merely missing may have been lost in a restore.
        let fate = access
            .request_key()
            .map(|key| view.fate::<ClusterRequestSpec>(key.plane(), &access.spec.request.uid))
            .transpose()?;
        return Ok(Plan::of(matches!(fate, Some(Lookup::Departed)).then(|| revoke("its ClusterRequest was deleted"))));
    }
    if access.spec.expires_at.is_some_and(|expiry| expiry <= view.now) {
        return Ok(Plan::of([revoke("its time to live has passed")]));
    }
    if let Some(cause) = approval::revocation(view, &access.spec.request) {
        return Ok(Plan::of([revoke(&cause)]));
    }
    // While the request or something that it depends on is unknown, the grant stays. It must still expire on time, and
    // end if the policies no longer allow it.
    let while_unknown = |request: Option<&AccessRequest>| {
        let cause = request.and_then(|request| policy_violation(view, access, request, cluster));
        Plan::of(cause.map(|cause| revoke(&cause))).recheck_at(access.spec.expires_at)
    };
    let Ok(request) = view.follow::<AccessRequestSpec>(access.request_key()) else {
        let last = access.request_key().and_then(|key| view.last_seen::<AccessRequestSpec>(&key));
        return Ok(while_unknown(last.map(AsRef::as_ref)));
    };
    let Some(request) = request.filter(|request| request.meta.uid == access.spec.request.uid) else {
        return Ok(Plan::of(
            confirm_gone(access.request_key(), &access.spec.request.uid)
                .into_iter()
                .chain([revoke("its request is gone")]),
        ));
    };
    if request.meta.is_deleting() {
        return Ok(Plan::of([revoke("its request was deleted")]));
    }
    let Ok(decided) = decide::decide(view, request) else { return Ok(while_unknown(Some(request))) };
    // The annotation `openmcp.cloud/operation: ignore` has no effect here. A tenant could otherwise keep its rights by
    // setting it.
    let write = match decided.map(|decision| decision.access) {
        Err(withheld) => Some(revoke(withheld.status.message())),
        Ok(Some(spec)) if spec == access.spec => None,
        Ok(Some(spec)) if spec.removals != access.spec.removals => {
            Some(revoke("a member was removed from the space's account, and may have its token"))
        }
        Ok(Some(spec)) if spec.is_private && person(&spec) != person(&access.spec) => {
            Some(revoke("its request has another owner, and the last one has its token"))
        }
        Ok(Some(spec)) if spec.cluster_uid == access.spec.cluster_uid => {
            let cause = if spec.expires_at == access.spec.expires_at {
                "its request or its policy was edited"
            } else {
                "its expiry was moved, by an edit of its request or its policy"
            };
            Some(update(access, &spec).audited("changed", cause))
        }
        Ok(_) => Some(revoke("its request is no longer served here")),
    };
    Ok(Plan::of(write).recheck_at(access.spec.expires_at))
}

fn person(access: &AccessSpec) -> Option<&str> {
    access.request.user.as_deref().map(well_known::person)
}

/// The patch that gives an Access a new spec. If the change reduces access, the patch also sets the annotation
/// `berth.dev/narrowed`, so that the worker applies it urgently. The worker cannot work that out itself, because it
/// does not see the old spec.
fn update(access: &Access, spec: &AccessSpec) -> Write {
    let mut patch = json!({"spec": spec});
    if narrows(&access.spec, spec) {
        patch["metadata"]["annotations"][well_known::NARROWED] = (access.meta.generation + 1).to_string().into();
    }
    access.patch(patch)
}

/// Whether the new spec may allow less than the old, or expire sooner. Any edit of a permission or an issuer counts.
fn narrows(old: &AccessSpec, new: &AccessSpec) -> bool {
    let keeps_rights = old.token.as_ref().is_none_or(|old| {
        new.token.as_ref().is_some_and(|new| {
            old.role_refs.iter().all(|role| new.role_refs.contains(role))
                && old.permissions.iter().all(|permission| new.permissions.contains(permission))
        })
    });
    let expires_sooner = new.expires_at.is_some_and(|new| old.expires_at.is_none_or(|old| new < old));
    !keeps_rights || new.is_private && !old.is_private || old.oidc != new.oidc || expires_sooner
}

/// Why the AccessPolicies no longer allow a grant, judged by the last known state of its request. This is for when the
/// request's plane is unreachable: a tenant must not keep its rights by taking its plane down.
fn policy_violation(view: &View, access: &Access, request: &AccessRequest, cluster: &Cluster) -> Option<String> {
    if access.spec.policy.is_none() && policy::replacement(view, request, cluster).is_none() {
        return None;
    }
    match policy::evaluate(view, request, cluster, "its policy has changed".into()) {
        Ok(allowed) => allowed
            .expires_at
            .filter(|end| access.spec.expires_at.is_none_or(|own| *end < own))
            .map(|_| "its policy's maxTTL was shortened".into()),
        Err(denial) => Some(denial.message().into()),
    }
}
