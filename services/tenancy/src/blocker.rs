//! Why an object is not Ready yet.

use berth_model::{Explanation, Key, Readiness, Reason, kinds::*};

use crate::index::View;

/// One thing that keeps an object from being Ready. A plan collects these, and reports the worst as a condition.
#[derive(Clone)]
pub(crate) struct Blocker {
    /// Whether a person has to act. If not, the blocker resolves by itself.
    pub is_stalled: bool,
    pub reason: Reason,
    pub message: Explanation,
}

impl Blocker {
    pub fn reconciling(reason: Reason, message: impl Into<Explanation>) -> Self {
        Self { is_stalled: false, reason, message: message.into() }
    }

    pub fn stalled(reason: Reason, message: impl Into<Explanation>) -> Self {
        Self { is_stalled: true, ..Self::reconciling(reason, message) }
    }

    /// The blocker for a cluster to which nothing can be delivered at the moment.
    pub fn unreachable(cluster: &Cluster) -> Self {
        let cause = match cluster.status.message() {
            "" => "it has no worker yet".into(),
            _ => cluster.status.explanation(),
        };
        Self::reconciling(Reason::ClusterNotReady, cause.about(format!("pending until {} is ready", cluster.key)))
    }

    /// Why a Delivery's current spec is not applied in the cluster; `None` if it is.
    pub fn of(cluster: &Cluster, delivery: &Delivery) -> Option<Self> {
        let status = &delivery.status;
        match delivery {
            _ if delivery.is_applied() => None,
            _ if !cluster.takes_deliveries() => Some(Self::unreachable(cluster)),
            // The worker's message starts with the path of the immutable field. Keep that first, and put the cluster's
            // name after it.
            _ if delivery.is_refused() && status.reason() == Reason::Immutable => {
                Some(Self::stalled(Reason::Immutable, format!("{} ({})", status.message(), cluster.key)))
            }
            _ if delivery.is_refused() => {
                Some(Self::stalled(status.reason().into(), status.explanation().about(&cluster.key)))
            }
            _ if delivery.meta.is_deleting() => Some(Self::reconciling(
                Reason::Removing,
                match delivery.is_observed() {
                    true => format!("waiting until {} has removed its objects: {}", cluster.key, status.message()),
                    false => format!("waiting until {} has removed its objects", cluster.key),
                },
            )),
            _ if delivery.is_observed() && status.reason() == Reason::Waiting => {
                Some(Self::reconciling(Reason::Waiting, status.explanation().about(&cluster.key)))
            }
            _ => Some(Self::in_progress(cluster)),
        }
    }

    /// The blocker for a change that has not been applied in the cluster yet.
    pub fn in_progress(cluster: &Cluster) -> Self {
        if cluster.takes_deliveries() {
            Self::reconciling(Reason::Delivering, format!("on its way to {}", cluster.key))
        } else {
            Self::unreachable(cluster)
        }
    }

    /// Why the platform plane refused the last write made on this object's behalf, if it did.
    pub fn write_refused(view: &View, source: &Key) -> Option<Self> {
        let refusal = view.refusal(source)?;
        Some(Self::stalled(Reason::WriteRefused, format!("the platform plane refuses a write for it: {refusal}")))
    }

    /// The blocker to report among several: the first that is stalled, or else the first.
    pub fn worst(blockers: impl IntoIterator<Item = Self>) -> Option<Self> {
        blockers.into_iter().min_by_key(|blocker| !blocker.is_stalled)
    }

    /// Prefixes the message with `subject`, for use in another object's status.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: self.message.about(subject), ..self }
    }

    /// The status to report, under this phase.
    pub fn in_phase(&self, phase: &'static str) -> Readiness {
        if self.is_stalled {
            Readiness::stalled(phase, self.reason.clone(), self.message.clone())
        } else {
            Readiness::reconciling(phase, self.reason.clone(), self.message.clone())
        }
    }
}
