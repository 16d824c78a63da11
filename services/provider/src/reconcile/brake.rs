//! The worker's part in the deletion brake, which stops a mass deletion of long-lived clusters until an admin confirms
//! it. The rule itself is in `berth_model::brake`.

use std::time::Duration;

use berth_model::{
    Failure,
    brake::{self, LONG_LIVED},
    duration, well_known,
};
use chrono::Utc;

use super::{PROBE_EVERY, Reconcile};
use crate::{
    plan::teardown::{self, Teardown},
    target::Connection,
};

impl Reconcile<'_> {
    /// Whether the cluster should now get the annotation [`LONG_LIVED`], which puts it under the brake.
    pub(super) async fn has_become_long_lived(&self, connection: &Connection) -> bool {
        let (cluster, meta) = (self.cluster, &self.cluster.meta);
        if meta.annotation(LONG_LIVED).or(meta.label(LONG_LIVED)).is_some() {
            return false;
        }
        let configured_age =
            self.config.meta.annotation(brake::LONG_LIVED_AFTER).and_then(|text| duration::parse(text).ok());
        let cutoff = Utc::now() - configured_age.unwrap_or(brake::LONG_LIFE);
        if meta.flag(well_known::PROTECTED) {
            true
        } else if meta.creation_timestamp > cutoff || meta.is_deleting() || cluster.is_warm() {
            false
        } else if meta.label(well_known::WARM).is_none() {
            true
        } else {
            // Count a warm cluster's age from its first use. It may have waited in its pool for days, and then served
            // one job for a few minutes.
            crate::access::first_use(&connection.api, &self.target.identity).await.is_some_and(|used| used <= cutoff)
        }
    }

    /// Applies the brake. Returns `None` if the teardown may go ahead, or else how long to wait before the next
    /// reconcile.
    pub(super) async fn brake(&self) -> Result<Option<Duration>, Failure> {
        match self.worker.controller.read(|view| teardown::decide(view, self.cluster)) {
            Teardown::Proceed => Ok(None),
            Teardown::Wait(until) => Ok(Some((until - Utc::now()).to_std().unwrap_or_default())),
            Teardown::Hold(cause) => {
                let write = teardown::hold(&*self.latest()?, &cause, Utc::now());
                self.worker.controller.write(write).await.map(|_| Some(PROBE_EVERY))
            }
            Teardown::AlreadyHeld => Ok(Some(PROBE_EVERY)),
        }
    }
}
