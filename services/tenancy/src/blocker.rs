//! Why an object is not Ready yet.

use berth_model::{Key, Readiness, kinds::*};

use crate::index::View;

/// One thing that keeps an object from being Ready. A plan collects these, and reports the worst as a condition.
#[derive(Clone)]
pub(crate) struct Blocker {
    /// Whether someone has to act. Otherwise it ends by itself.
    pub is_stalled: bool,
    pub reason: String,
    pub message: String,
}

impl Blocker {
    pub fn reconciling(reason: &str, message: impl Into<String>) -> Self {
        Self { is_stalled: false, reason: reason.into(), message: message.into() }
    }

    pub fn stalled(reason: &str, message: impl Into<String>) -> Self {
        Self { is_stalled: true, ..Self::reconciling(reason, message) }
    }

    /// The cluster cannot take objects at the moment.
    pub fn unreachable(cluster: &Cluster) -> Self {
        let cause = Some(cluster.status.message()).filter(|cause| !cause.is_empty()).unwrap_or("it has no worker yet");
        Self::reconciling("ClusterNotReady", format!("pending until {} is ready: {cause}", cluster.key))
    }

    /// Why the cluster does not hold a Delivery's present spec; `None` if it does.
    pub fn of(cluster: &Cluster, delivery: &Delivery) -> Option<Self> {
        let status = &delivery.status;
        match delivery {
            _ if delivery.is_applied() => None,
            _ if !cluster.takes_deliveries() => Some(Self::unreachable(cluster)),
            _ if delivery.is_refused() => {
                Some(Self::stalled(status.reason(), format!("{}: {}", cluster.key, status.message())))
            }
            _ if delivery.meta.is_deleting() => {
                Some(Self::reconciling("Removing", format!("waiting until {} has removed its objects", cluster.key)))
            }
            _ if delivery.is_observed() && status.reason() == DELIVERY_WAITING => {
                Some(Self::reconciling(DELIVERY_WAITING, format!("{}: {}", cluster.key, status.message())))
            }
            _ => Some(Self::in_progress(cluster)),
        }
    }

    /// A change has not been applied in the cluster yet.
    pub fn in_progress(cluster: &Cluster) -> Self {
        if cluster.takes_deliveries() {
            Self::reconciling("Delivering", format!("on its way to {}", cluster.key))
        } else {
            Self::unreachable(cluster)
        }
    }

    /// Why the platform plane refused the last write made on this object's behalf, if it did.
    pub fn write_refused(view: &View, source: &Key) -> Option<Self> {
        let refusal = view.refusal(source)?;
        Some(Self::stalled("WriteRefused", format!("the platform plane refuses a write for it: {refusal}")))
    }

    /// The one to report among several: the first that is stalled, or else the first.
    pub fn worst(blockers: impl IntoIterator<Item = Self>) -> Option<Self> {
        blockers.into_iter().min_by_key(|blocker| !blocker.is_stalled)
    }

    /// Starts the message with what it is about, for use in another object's status.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// The status to report, under this phase.
    pub fn in_phase(&self, phase: &'static str) -> Readiness {
        if self.is_stalled {
            Readiness::stalled(phase, &self.reason, &self.message)
        } else {
            Readiness::reconciling(phase, &self.reason, &self.message)
        }
    }
}
