//! Decides when an Access is issued, renewed and revoked.

use std::sync::Arc;

use berth_model::{Key, Known, Lane, Plan, Reason, Time, kinds::*, well_known};

use super::{
    index::{Term, View},
    job::Job,
    provider::Provider,
    status::revocation_pending,
};

/// How many of one plane's tokens are issued at once on one cluster.
const LANE_WIDTH: usize = 8;

impl Provider {
    /// Plans one Access. It reads the last known state, so that a grant is revoked on time even while the plane or the
    /// bus is down.
    pub(super) fn plan_access(&self, view: &View, key: &Key) -> Known<Plan<Job>> {
        let Some(access) = view.last_seen::<AccessSpec>(key) else { return Ok(Plan::idle()) };
        let cluster = access.cluster_key().and_then(|key| view.last_seen::<ClusterSpec>(&key));
        let Some(cluster) = cluster.filter(|cluster| cluster.meta.uid == access.spec.cluster_uid && self.owns(cluster))
        else {
            return Ok(Plan::idle());
        };
        // Grants are revoked even in a cluster that is marked to be ignored. But a tenant's namespace holds data, so it
        // is kept when such a cluster is deleted.
        if access.spec.is_namespace_only() && cluster.meta.is_ignored() && cluster.meta.is_deleting() {
            return Ok(Plan::idle());
        }
        // Do nothing while the cluster sleeps. If this Access needs work, the Cluster's own task wakes the cluster (see
        // `sleep::demand`).
        if cluster.is_asleep() {
            return Ok(Plan::idle());
        }
        if has_ended(access, view.now) {
            return Ok(plan_revocation(access, cluster, view.now));
        }
        let renewal = renewal_time(access);
        let can_grant = is_due(access, view.now)
            && cluster.status.is_ready()
            && !cluster.can_tear_down()
            && view.synced(key.plane()).is_ok()
            && is_namespace_ready(view, access);
        let plan = if can_grant { Plan::job(Job::Grant(access.clone(), cluster.clone())) } else { Plan::idle() };
        Ok(plan.recheck_at(access.spec.expires_at).recheck_at(renewal.filter(|renewal| *renewal > view.now)))
    }
}

/// The lane, a work queue with its own concurrency limit, in which an Access is issued. The last step of issuing writes
/// to the request's plane, so there is one queue per cluster and plane, and a slow plane delays no other. OIDC grants
/// have separate queues, because they can take half a minute to fail and are configured one at a time.
pub(super) fn lane(access: &Access) -> Lane {
    let (credentials, width) = if access.spec.oidc.is_some() { ("issuers", 1) } else { ("tokens", LANE_WIDTH) };
    Lane { name: format!("{}/{}/{credentials}", access.spec.cluster_uid, access.spec.request.plane), width }
}

/// Whether an edit that removes rights is still to be applied in the cluster.
pub(crate) fn is_narrowed(access: &Access) -> bool {
    let narrowed = access.meta.annotation(well_known::NARROWED).and_then(|generation| generation.parse::<i64>().ok());
    let status = &access.status;
    // A failed attempt also sets `observedGeneration`, so a stalled Access has not applied that generation.
    let applied = status.observed_generation - i64::from(status.is_stalled());
    status.detail.secret_name.is_some() && narrowed.is_some_and(|narrowed| narrowed > applied)
}

pub(super) fn has_ended(access: &Access, now: Time) -> bool {
    access.meta.is_deleting() || access.spec.expires_at.is_some_and(|expiry| expiry <= now)
}

/// Whether an Access must be issued or renewed now. Call it only for one that is neither deleted nor expired.
pub(super) fn is_due(access: &Access, now: Time) -> bool {
    !(access.is_observed() && access.status.is_ready()) || renewal_time(access).is_some_and(|renewal| renewal <= now)
}

/// For an Access that is deleted or has expired: whether the cluster has confirmed its revocation.
pub(super) fn is_revoked(access: &Access) -> bool {
    match access.meta.is_deleting() {
        true => !access.meta.has_finalizer(well_known::ACCESS_FINALIZER),
        false => access.status.reason() == Reason::Expired,
    }
}

fn plan_revocation(access: &Arc<Access>, cluster: &Arc<Cluster>, now: Time) -> Plan<Job> {
    if is_revoked(access) {
        Plan::idle()
    } else if cluster.status.is_ready() || access.status.reason() == Reason::RevocationPending {
        // A cluster that is not Ready may still answer, so try it too, but only once the Access's status warns that the
        // revocation is pending.
        Plan::job(Job::Revoke(access.clone(), cluster.clone()))
    } else if !cluster.has_been_ready() {
        // Nothing can have been granted in a cluster that has never answered.
        Plan::of(access.remove_finalizer(well_known::ACCESS_FINALIZER).filter(|_| access.meta.is_deleting()))
    } else {
        Plan::of(access.set_conditions(&revocation_pending(&format!("{} is not ready", cluster.key)), now))
    }
}

/// A token for a tenant's namespace on a Shared cluster has to wait until another Access has created that namespace.
fn is_namespace_ready(view: &View, access: &Access) -> bool {
    access.spec.home_namespace.clone().filter(|_| access.spec.token.is_some()).is_none_or(|namespace| {
        let mut creators = view.find::<AccessSpec>(Term::TenantNamespace(access.spec.cluster_uid.clone(), namespace));
        creators.any(|creator| creator.status.is_ready())
    })
}

/// When to renew the token: after four fifths of the lifetime that the cluster gave it, which may be less than was
/// asked for. It is `None` if the token stays valid until the Access expires.
fn renewal_time(access: &Access) -> Option<Time> {
    let (issued, ends) = (access.status.detail.issued_at?, access.status.detail.token_expires_at?);
    access.spec.expires_at.is_none_or(|expiry| expiry > ends).then(|| issued + (ends - issued) * 4 / 5)
}
