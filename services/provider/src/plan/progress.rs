//! What a Cluster's status says while its driver waits for a slot, or runs.

use berth_model::{
    Readiness, Reason,
    kinds::{Cluster, cluster_phase::*},
};

use super::status::{unreachable, updating, with_deletion_advice};

/// One ProviderConfig may have this many times as many driver operations running as the worker has slots (see
/// `slots.rs`). That includes slow operations, which release their slots and keep running.
pub(crate) const OPERATIONS_PER_SLOT: usize = 3;

/// What a driver is called for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Work {
    /// The cluster has never been ready.
    Create,
    /// The cluster's API server responds, and its spec or its worker's address has changed.
    Update,
    /// The cluster has been ready before, and now fails its probe.
    Repair,
    /// The Cluster is deleted.
    Remove,
}

/// How far a driver operation has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// It has waited for a slot for some seconds.
    Queued,
    /// It has a slot, or is expected to get one in a moment.
    Running,
    /// It has run for so long that it has given up its slot.
    Slow,
}

/// Whether no driver has started for a cluster, so that nothing of it exists on any host.
pub(crate) fn is_untouched(cluster: &Cluster) -> bool {
    cluster.status.phase.is_empty() || cluster.status.reason() == Reason::WaitingForWorker
}

/// The status of a cluster at a stage of its operation. `error` is why it has failed its probe.
pub(crate) fn describe(cluster: &Cluster, work: Work, stage: Stage, error: Option<&anyhow::Error>) -> Readiness {
    let in_progress = |phase, running: Reason, verb: &str| match stage {
        Stage::Queued => Readiness::reconciling(
            phase,
            Reason::WaitingForSlot,
            format!("waiting until its worker has a free slot for {verb} it"),
        ),
        Stage::Running => Readiness::reconciling(phase, running, format!("its driver is {verb} it")),
        Stage::Slow => Readiness::reconciling(
            phase,
            Reason::DriverSlow,
            format!("its driver is {verb} it, and is taking long. It may go on until the ProviderConfig's timeout"),
        ),
    };
    match (work, error) {
        (Work::Create, _) => in_progress(PROGRESSING, Reason::Provisioning, "making"),
        (Work::Remove, _) => in_progress(TERMINATING, Reason::Deleting, "removing"),
        (_, Some(error)) if stage == Stage::Queued => {
            let cause = format!("the cluster cannot be used, and its repair waits for a free slot: {error:#}");
            Readiness::stalled(NOT_READY, Reason::WaitingForSlot, with_deletion_advice(cluster, cause))
        }
        (_, Some(error)) => unreachable(cluster, error),
        (_, None) if stage == Stage::Running => updating(),
        (_, None) => in_progress(PROGRESSING, Reason::Updating, "changing").still_ready(),
    }
}

/// Returns the status from [`describe`] if the stored status is out of date, and otherwise `None`. The message of an
/// earlier failure is kept while the driver is retried. Otherwise each retry would hide the cause, and cost two status
/// writes.
pub(crate) fn correction(
    cluster: &Cluster,
    work: Work,
    stage: Stage,
    error: Option<&anyhow::Error>,
) -> Option<Readiness> {
    let (wanted, reason) = (describe(cluster, work, stage, error), Reason::from(cluster.status.reason()));
    let readiness_changed = matches!(work, Work::Update | Work::Repair) && cluster.status.is_ready() != error.is_none();
    let is_outdated = match reason {
        Reason::NoWorker | Reason::WaitingForSlot => true,
        Reason::DriverFailed | Reason::SnapshotUnusable | Reason::InvalidParameters => false,
        Reason::Unreachable if work == Work::Create => false,
        _ => stage != Stage::Running,
    };
    (readiness_changed || is_outdated && wanted.reason() != reason).then_some(wanted)
}
