//! Removes a Delivery's objects. If it has a chart, the pre-delete hooks run before that, and the post-delete hooks
//! after.

use std::{collections::BTreeSet, time::Duration};

use berth_kube::{ObjectExt, Resource};
use berth_model::kinds::DeliveredObject;
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    apply::IN_FLIGHT,
    error::PassError,
    item::{self, describe},
    pass::Pass,
    release::Release,
    termination,
};
use crate::target::CALL_TIMEOUT;

impl Pass<'_> {
    /// Removes the Delivery's objects, and succeeds only once they are gone from the cluster.
    pub(super) async fn remove_objects(&self) -> Result<(), PassError> {
        let spec = &self.delivery.spec;
        if spec.keep {
            return Ok(());
        }
        let mut release = if self.may_have_release() { self.read_release().await? } else { None };
        self.run_delete_hooks(release.as_mut(), "pre-delete").await?;
        let objects = &self.delivery.status.detail.objects;
        let terminating = self.remove_all(objects).await?;
        let recheck_delay = self.removal_recheck_delay(objects);
        if let Some(reference) = terminating.first() {
            let namespace = if reference.kind == "Namespace" {
                self.api.get(&Resource::NAMESPACES.object("", &reference.name)).await?
            } else {
                None
            };
            return Err(match namespace.as_ref().and_then(termination::obstacle) {
                Some(obstacle) => PassError::Blocked(obstacle),
                None => PassError::Terminating(format!("waiting until {} is gone", describe(reference))),
            });
        }
        if let Some(delay) = recheck_delay {
            return Err(PassError::RetryAfter(delay));
        }
        self.run_delete_hooks(release.as_mut(), "post-delete").await?;
        if release.is_some() {
            self.delete_release().await?;
        }
        Ok(())
    }

    /// How long to wait before removing these objects once more, if a call that creates one of them may still be in
    /// flight. A hung cluster can carry out such a call after [`Self::remove_all`] has found nothing, and nothing would
    /// delete the object once the Delivery no longer lists it. Call this only after `remove_all` has succeeded, because
    /// the wait must start when the cluster is responsive.
    pub(super) fn removal_recheck_delay(&self, removed: &[DeliveredObject]) -> Option<Duration> {
        // The cluster's previous worker may have sent such a call, and only the Delivery's status shows that. An object
        // is listed in the status before it is created, and its uid is added afterwards, so an entry without a uid may
        // be an unfinished create.
        let was_interrupted =
            self.delivery.status.is_reconciling() && removed.iter().any(|reference| reference.uid.is_none());
        self.with_state(|state| {
            if removed.is_empty() || !(state.has_unanswered_create || was_interrupted) {
                return None;
            }
            let first_removed_at = *state.first_removed_at.get_or_insert_with(Instant::now);
            CALL_TIMEOUT.checked_sub(self.started.saturating_duration_since(first_removed_at))
        })
    }

    /// Runs a chart's pre-delete or post-delete hooks, unless their namespace is gone or terminating. They could not be
    /// created there, and would have nothing left to clean up.
    async fn run_delete_hooks(&self, release: Option<&mut Release>, event: &str) -> Result<(), PassError> {
        let Some(release) = release.filter(|release| release.is_installed && self.delivery.spec.helm.is_some()) else {
            return Ok(());
        };
        if self.api.get(&Resource::NAMESPACES.object("", self.namespace())).await?.is_none_or(|live| live.is_deleting())
        {
            return Ok(());
        }
        let name = self.release_name();
        let with_remedy = |cause| {
            format!("{cause}. To go on without the chart's hooks, delete the Secret kube-system/{name} in the cluster")
        };
        self.run_hooks(release, event).await.map_err(|error| match error {
            PassError::Waiting(cause) => PassError::Waiting(with_remedy(cause)),
            PassError::Refused(reason, cause) => PassError::Refused(reason, with_remedy(cause)),
            other => other,
        })
    }

    /// Removes these objects, and returns those that are still terminating.
    pub(super) async fn remove_all<'p>(
        &self,
        objects: &'p [DeliveredObject],
    ) -> Result<Vec<&'p DeliveredObject>, PassError> {
        let mut terminating = Vec::new();
        let rank = |reference: &DeliveredObject| item::removal_rank(reference, self.delivery.spec.helm.is_some());
        for current in objects.iter().map(rank).collect::<BTreeSet<_>>() {
            let removals = objects.iter().filter(|reference| rank(reference) == current).map(async |reference| {
                self.remove(reference)
                    .await
                    .map(|is_terminating| is_terminating.then_some(reference))
                    .map_err(|error| error.about(reference))
            });
            let results: Vec<_> = stream::iter(removals).buffered(IN_FLIGHT).collect().await;
            terminating.extend(results.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten());
        }
        Ok(terminating)
    }
}
