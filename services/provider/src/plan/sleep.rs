//! Decides whether Berth has work to do in a cluster that can sleep, and so must wake it or keep it awake.

use berth_model::{Kind, kinds::*, well_known};

use super::{
    accesses::{has_ended, is_due, is_narrowed, is_revoked},
    index::{Term, View},
};

/// The most urgent work that Berth has to do in a cluster. The variants are in order of increasing urgency, and a
/// cluster's demand is the highest among its Accesses, Deliveries and snapshots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Demand {
    None,
    /// A Bundle has changed. This keeps an awake cluster from sleeping, but does not wake a sleeping one, or one change
    /// would wake the whole fleet.
    CatchUp,
    /// The cluster is woken for this work, and may go back to sleep as soon as it is done.
    Work,
    /// Someone is being given access and is about to use the cluster, so its idle time starts again.
    NewUser,
    /// Access must be revoked or reduced. While the cluster wakes, callers are kept waiting until that is done.
    Revocation,
}

/// Whether the cluster is configured to sleep, or was before and still has the `Asleep` condition.
pub(crate) fn may_sleep(cluster: &Cluster) -> bool {
    cluster.meta.annotations.contains_key(well_known::SLEEP_AFTER)
        || cluster.status.condition(Cluster::ASLEEP).is_some()
}

pub(crate) fn demand(view: &View, cluster: &Cluster) -> Demand {
    if !may_sleep(cluster) {
        return Demand::None;
    }
    let uid = || cluster.meta.uid.clone();
    let accesses = view.find::<AccessSpec>(Term::AccessesTo(uid())).map(|access| match has_ended(access, view.now) {
        true if is_revoked(access) => Demand::None,
        // This Access only creates a tenant's namespace. Deleting that revokes no rights and may take long, so callers
        // must not be kept waiting for it.
        true if access.spec.is_namespace_only() => Demand::Work,
        true => Demand::Revocation,
        // An Access that has failed may go on failing. So it must not count as a `Revocation`, which would lock out all
        // callers. And unless it reduces rights, it must not keep the cluster awake either.
        false if access.is_observed() && access.status.is_stalled() => {
            if is_narrowed(access) {
                Demand::Work
            } else {
                Demand::None
            }
        }
        false if is_narrowed(access) => Demand::Revocation,
        false if access.status.phase.is_empty() => Demand::NewUser,
        false if is_due(access, view.now) => Demand::Work,
        false => Demand::None,
    });
    let deliveries = view.find::<DeliverySpec>(Term::DeliveriesTo(uid())).map(|delivery| match () {
        () if delivery.meta.is_deleting() => Demand::Work,
        () if delivery.is_applied() || delivery.is_refused() => Demand::None,
        () if delivery.has_bound_members() && !delivery.is_observed() => Demand::Revocation,
        () if delivery.spec.source.kind == Kind::Bundle.name() => Demand::CatchUp,
        () => Demand::Work,
    });
    let snapshots = view.keys(Term::Saving(uid())).map(|_| Demand::Work);
    accesses.chain(deliveries).chain(snapshots).max().unwrap_or(Demand::None)
}
