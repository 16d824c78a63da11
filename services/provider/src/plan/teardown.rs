//! Decides whether a deleted cluster may be destroyed now.

use berth_model::{
    Explanation, Readiness, Reason, Time, Write,
    brake::{self, Ruling},
    kinds::{Cluster, ClusterSpec, WorkerLoadSpec, cluster_phase::TERMINATING},
};

use super::index::{Term, View};

/// What the brake, which guards against mass deletion, says about a cluster that could be torn down.
pub enum Teardown {
    /// Its driver may remove it.
    Proceed,
    /// Decide again at this time, because more deletions may follow and must be counted too.
    Wait(Time),
    /// Keep the cluster running until an admin confirms its deletion. The string says why. Record that with [`hold`].
    Hold(String),
    /// Its status says that it is held, and nobody has confirmed yet.
    AlreadyHeld,
}

/// Applies the brake to a cluster for which [`Cluster::can_tear_down`] holds.
pub fn decide(view: &View, cluster: &Cluster) -> Teardown {
    let meta = &cluster.meta;
    // Once the driver has begun to remove the cluster, holding it would save nothing.
    if brake::is_confirmed(meta) || cluster.is_being_removed() {
        return Teardown::Proceed;
    }
    // If the status says that the brake holds the cluster, do not count the deletions again. A worker remembers the
    // other deletions only for a while, and another worker may never have seen them, so a second count could release
    // the cluster.
    if cluster.status.reason() == Reason::Braked {
        return Teardown::AlreadyHeld;
    }
    let fleet = || {
        let known = Vec::from_iter(view.keys(Term::LongLived).filter_map(|key| view.last_seen::<ClusterSpec>(key)));
        // Add the long-lived clusters that only other workers know, from their WorkerLoads. A deleted cluster still
        // counts there until it is destroyed, so a mass deletion does not shrink the total that it is compared with.
        // The total can be one too low for a moment while a cluster is finally removed. At worst, that holds a deletion
        // which was just within the limit.
        let loads = view.keys(Term::Loads).filter_map(|key| view.last_seen::<WorkerLoadSpec>(key));
        let unseen = loads.map(|load| load.spec.long_lived).sum::<usize>().saturating_sub(known.len());
        (known.into_iter().map(|cluster| &cluster.meta).chain(view.destroyed()), unseen)
    };
    match brake::rule_among(meta, fleet, view.now) {
        Ruling::Wait(until) => Teardown::Wait(until),
        Ruling::Hold { deleted, of } => {
            Teardown::Hold(format!("{deleted} of {of} protected or long-lived clusters were deleted at once"))
        }
        Ruling::Destroy if meta.flag(brake::OVERDUE) && cluster.has_been_ready() => {
            Teardown::Hold("its request had run out in a restored backup, and may have been extended since".into())
        }
        Ruling::Destroy => Teardown::Proceed,
    }
}

/// Records in a cluster's status that the brake holds it.
pub fn hold(cluster: &Cluster, cause: &str, now: Time) -> Option<Write> {
    let name = format!("cluster/{}/{}", cluster.key.namespace(), cluster.key.name());
    let message = Explanation::new(
        format!("the brake keeps it running: {cause}"),
        format!("Run `berth confirm {name}` to destroy it, or `berth force-delete {name}` to keep the real cluster"),
    );
    // Keep the Ready condition true, so that the cluster's grants can still be revoked while the brake holds it.
    let readiness = Readiness::stalled(TERMINATING, Reason::Braked, message).still_ready();
    cluster.set_conditions(&readiness, now).map(|write| write.audited("braked", cause))
}

/// Whether an earlier attempt may have removed the cluster, but was interrupted before it could record that.
pub(crate) fn removal_was_interrupted(cluster: &Cluster) -> bool {
    cluster.is_being_removed() && cluster.status.reason() != Reason::DriverFailed
}
