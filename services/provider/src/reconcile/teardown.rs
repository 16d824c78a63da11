//! Destroys a deleted cluster once nothing needs it any more.

use berth_kube::{Api, Resource};
use std::time::Duration;

use anyhow::Context as _;
use berth_model::{Failure, Op, Readiness, Reason, Write, kinds::cluster_phase::TERMINATING, well_known};

use super::{PROBE_EVERY, Reconcile};
use crate::{
    drivers::{Progress, Removal},
    plan::{
        progress::{Stage, Work, describe},
        status::with_deletion_advice,
    },
};

impl Reconcile<'_> {
    pub(super) async fn tear_down(&self) -> Result<Duration, Failure> {
        // Connect to the cluster first, so that its grants can still be revoked if the driver keeps failing to remove
        // it.
        self.load_credential().await?;
        if let Some(delay) = self.brake().await?.or_else(|| self.remaining_backoff("teardown")) {
            return Ok(delay);
        }
        self.fence((!self.is_retry()).then(|| describe(self.cluster, Work::Remove, Stage::Running, None))).await?;
        let (readiness, delay) = match self.with_progress_reports(Work::Remove, self.remove()).await {
            Ok(Progress::Done(())) => {
                crate::drivers::record(&self.worker.options.folder, &self.target.identity, None);
                let (action, cause) = match (self.driver.is_imported(), self.target.memory().was_found) {
                    (true, _) => ("detached", "its Cluster was deleted; only Berth's own objects were taken out"),
                    (_, true) => ("destroyed", "its Cluster was deleted"),
                    _ => ("forgotten", "its Cluster was deleted, and its driver found nothing of it to remove"),
                };
                let remove_finalizer = self
                    .latest()?
                    .remove_finalizer(well_known::PROVIDER_FINALIZER)
                    .map(|write| write.audited(action, cause));
                let credential = Write::new(&self.cluster.key, Op::DropCredential(self.cluster.meta.uid.clone()));
                return self
                    .worker
                    .controller
                    .write([credential].into_iter().chain(remove_finalizer))
                    .await
                    .map(|_| PROBE_EVERY);
            }
            Ok(Progress::Waiting(cause)) => (
                Readiness::reconciling(TERMINATING, Reason::WaitingForDriver, cause),
                self.target.memory().waits.fail(),
            ),
            Err(error) => (
                Readiness::stalled(
                    TERMINATING,
                    Reason::DriverFailed,
                    with_deletion_advice(self.cluster, format!("{error:#}")),
                ),
                self.target.memory().failures.fail(),
            ),
        };
        self.report(readiness).await.map(|_| delay)
    }

    async fn remove(&self) -> anyhow::Result<Progress<()>> {
        if !self.driver.is_imported() {
            let progress = self.run_operation(Work::Remove, self.driver.delete(&self.driver_input().await?)).await?;
            self.target.memory().was_found |= !matches!(progress, Progress::Done(Removal::NothingFound));
            return Ok(match progress {
                Progress::Done(_) => Progress::Done(()),
                Progress::Waiting(cause) => Progress::Waiting(cause),
            });
        }
        if self.has_been_ready() {
            if self.probe().await.is_err() {
                self.ensure(Work::Repair).await?;
            }
            let connection = self.target.await_connection().await?;
            let failure = "cannot take Berth's objects out of the cluster";
            crate::access::remove_all_grants(&connection.api, &self.target.identity).await.context(failure)?;
            self.worker.remove_bundles(self.cluster, &self.target, &connection.api).await.context(failure)?;
            remove_own_account(&connection.api).await.context(failure)?;
        }
        Ok(Progress::Done(()))
    }
}

/// Deletes the ClusterRoleBinding that `berth import` created, if it created one. This must be the last step, because
/// it removes the worker's own rights in the cluster. The binding owns the service account, so the cluster's garbage
/// collector then deletes that too.
async fn remove_own_account(api: &Api) -> anyhow::Result<()> {
    let user = api.user().await.unwrap_or_default();
    if let Some(name) = user
        .strip_prefix("system:serviceaccount:kube-system:")
        .filter(|name| name.starts_with(well_known::IMPORT_ACCOUNT_PREFIX))
    {
        api.delete_if(&Resource::CLUSTER_ROLE_BINDINGS.object("", name), Default::default()).await?;
    }
    Ok(())
}
