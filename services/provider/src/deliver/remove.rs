//! Removes a Delivery's objects. If it has a chart, the pre-delete hooks run before that, and the post-delete hooks
//! after.

use std::collections::BTreeSet;

use berth_kube::{ObjectExt, Resource};
use berth_model::kinds::Placed;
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
        if let Some(placed) = self.remove_all(&self.delivery.status.detail.objects).await?.first() {
            let namespace = if placed.kind == "Namespace" {
                self.api.get(&Resource::NAMESPACES.object("", &placed.name)).await?
            } else {
                None
            };
            return Err(match namespace.as_ref().and_then(termination::obstacle) {
                Some(obstacle) => PassError::Blocked(obstacle),
                None => PassError::Terminating(format!("waiting until {} is gone", describe(placed))),
            });
        }
        self.await_late_creates()?;
        self.run_delete_hooks(release.as_mut(), "post-delete").await?;
        if release.is_some() {
            self.delete_release().await?;
        }
        Ok(())
    }

    /// Asks for one more pass if a call that creates one of the objects may still be in flight: the cluster may have
    /// hung, or the call may be that of the cluster's previous worker. Nothing would delete an object that appears
    /// after the Delivery is gone.
    fn await_late_creates(&self) -> Result<(), PassError> {
        let status = &self.delivery.status;
        // An object is listed before it is created, and gets its uid once the cluster has answered. A stalled
        // Delivery has had its answer too, which was a refusal.
        if status.is_ready() || status.is_stalled() || status.detail.objects.iter().all(|placed| placed.uid.is_some()) {
            return Ok(());
        }
        let first_look = self.with_state(|state| *state.found_gone.get_or_insert_with(Instant::now));
        match CALL_TIMEOUT.checked_sub(self.started.saturating_duration_since(first_look)) {
            Some(left) => Err(PassError::RetryAfter(left)),
            None => Ok(()),
        }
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
    pub(super) async fn remove_all<'p>(&self, objects: &'p [Placed]) -> Result<Vec<&'p Placed>, PassError> {
        let mut terminating = Vec::new();
        let rank = |placed: &Placed| item::removal_rank(placed, self.delivery.spec.helm.is_some());
        for current in objects.iter().map(rank).collect::<BTreeSet<_>>() {
            let removals = objects.iter().filter(|placed| rank(placed) == current).map(async |placed| {
                self.remove(placed)
                    .await
                    .map(|is_there| is_there.then_some(placed))
                    .map_err(|error| error.about(placed))
            });
            let results: Vec<_> = stream::iter(removals).buffered(IN_FLIGHT).collect().await;
            terminating.extend(results.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten());
        }
        Ok(terminating)
    }
}
