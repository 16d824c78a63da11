//! Why a pass (one attempt to apply or remove a Delivery) has not finished.

use std::time::Duration;

use berth_model::{Failure, Reason, kinds::DeliveredObject};

use super::item;

/// How soon a pass is repeated after a conflict.
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(20);

pub(super) enum PassError {
    /// Nothing is wrong, and the pass should be repeated after this delay. The status is not changed.
    RetryAfter(Duration),
    /// The cluster has to do something first, or does not answer.
    Waiting(String),
    /// The cluster is still deleting an object.
    Terminating(String),
    /// The cluster cannot finish deleting a namespace.
    Blocked(berth_model::Explanation),
    /// An error that a person has to fix. This holds the condition's reason and message.
    Refused(Reason, String),
}

impl From<berth_kube::Error> for PassError {
    fn from(error: berth_kube::Error) -> Self {
        match error.code() {
            Some(409) => Self::RetryAfter(RETRY_DELAY),
            // Server-side apply returns status 500 for a manifest with an invalid field, which would otherwise be taken
            // for an outage.
            Some(500) => Self::Refused(Reason::ApplyManifests, error.to_string()),
            _ if error.is_outage() => Self::Waiting(error.to_string()),
            _ => Self::Refused(Reason::ApplyManifests, error.to_string()),
        }
    }
}

impl From<Failure> for PassError {
    fn from(failure: Failure) -> Self {
        if failure == Failure::Conflict { Self::RetryAfter(RETRY_DELAY) } else { Self::Waiting(failure.to_string()) }
    }
}

impl PassError {
    /// Adds the object's name to an error from the API server, whose own message may not include it.
    pub fn about(self, reference: &DeliveredObject) -> Self {
        match self {
            Self::Refused(reason @ Reason::ApplyManifests, cause) => {
                Self::Refused(reason, format!("{}: {cause}", item::describe(reference)))
            }
            other => other,
        }
    }
}
