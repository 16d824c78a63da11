//! The worker's part in the deletion brake, which stops a mass deletion of long-lived clusters until an admin confirms
//! it. The rule itself is in `berth_model::brake`.

use std::time::Duration;

use berth_model::{
    Explanation, Failure, Readiness, Reason,
    brake::{self, LONG_LIVED, Ruling},
    duration,
    kinds::{Cluster, ClusterSpec, cluster_phase::TERMINATING},
    well_known,
};
use chrono::Utc;

use super::{PROBE_EVERY, Reconcile};
use crate::{
    plan::{Term, View},
    target::Connection,
};

/// The clusters that this group's workers have claimed, as last seen.
fn fleet<'a>(view: &View<'a>) -> impl Iterator<Item = &'a Cluster> {
    let keys = view.keys(Term::Profiles).flat_map(|profile| view.keys(Term::Using(profile.name().into())));
    keys.filter_map(|key| view.last_seen::<ClusterSpec>(key)).map(|cluster| &**cluster)
}

impl Reconcile<'_> {
    /// Whether the cluster should now get the annotation [`LONG_LIVED`], which puts it under the brake.
    pub(super) async fn has_become_long_lived(&self, connection: &Connection) -> bool {
        let (cluster, meta) = (self.cluster, &self.cluster.meta);
        if meta.annotation(LONG_LIVED).or(meta.label(LONG_LIVED)).is_some() {
            return false;
        }
        let own = self.config.meta.annotation(brake::LONG_LIVED_AFTER).and_then(|text| duration::parse(text).ok());
        let long_ago = Utc::now() - own.unwrap_or(brake::LONG_LIFE);
        if meta.flag(well_known::PROTECTED) {
            true
        } else if meta.creation_timestamp > long_ago || meta.is_deleting() || cluster.is_warm() {
            false
        } else if meta.label(well_known::WARM).is_none() {
            true
        } else {
            // It may have waited in its pool for days, to serve one job for minutes.
            crate::access::first_use(&connection.api, &self.target.identity).await.is_some_and(|used| used <= long_ago)
        }
    }

    /// `None` if the teardown may go ahead, or else when to look again.
    pub(super) async fn brake(&self) -> Result<Option<Duration>, Failure> {
        let (cluster, now) = (self.cluster, Utc::now());
        let (meta, is_held) = (&cluster.meta, cluster.status.reason() == Reason::Braked);
        // Once the driver has begun, nothing is left to save.
        if brake::is_confirmed(meta) || super::teardown::has_begun(cluster) {
            return Ok(None);
        }
        // The reason in the status keeps it held, also for another worker and after the other deletions are too old to
        // count.
        if is_held {
            return Ok(Some(PROBE_EVERY));
        }
        let ruling = self
            .worker
            .controller
            .read(|view| brake::rule(meta, || fleet(view).map(|cluster| &cluster.meta).chain(view.destroyed()), now));
        let cause = match ruling {
            Ruling::Wait(until) => return Ok(Some((until - now).to_std().unwrap_or_default())),
            Ruling::Hold { deleted, of } => {
                format!("{deleted} of {of} protected or long-lived clusters were deleted at once")
            }
            Ruling::Destroy if meta.flag(brake::OVERDUE) && self.has_served() => {
                "its request had run out in a restored backup, and may have been extended since".into()
            }
            Ruling::Destroy => return Ok(None),
        };
        let name = format!("cluster/{}/{}", cluster.key.namespace(), cluster.key.name());
        let message = Explanation::new(
            format!("the brake keeps it running: {cause}"),
            format!(
                "Run `berth confirm {name}` to destroy it, or `berth force-delete {name}` to keep the real cluster"
            ),
        );
        // Still ready, so that its grants are revoked meanwhile.
        let write =
            self.latest()?.set_conditions(&Readiness::stalled(TERMINATING, Reason::Braked, message).still_ready(), now);
        self.worker.controller.write(write.map(|write| write.audited("braked", cause))).await?;
        Ok(Some(PROBE_EVERY))
    }
}
