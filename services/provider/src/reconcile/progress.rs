//! Keeps a Cluster's status up to date while its driver runs or waits for a slot, which may take minutes.

use std::convert::Infallible;

use super::{PROBE_EVERY, Reconcile};
use crate::plan::progress::{self, Stage, Work};

impl Reconcile<'_> {
    /// Records how far the driver operation has come.
    pub(super) fn set_stage(&self, stage: Stage) {
        self.stage.send_if_modified(|current| std::mem::replace(current, stage) != stage);
    }

    /// Runs a driver operation, and meanwhile reports its stage and goes on probing the cluster.
    pub(super) async fn with_progress_reports<T>(&self, work: Work, operation: impl Future<Output = T>) -> T {
        tokio::select! {
            result = operation => result,
            never = self.keep_reporting(work) => match never {},
        }
    }

    async fn keep_reporting(&self, work: Work) -> Infallible {
        let mut stages = self.stage.subscribe();
        loop {
            let _ = tokio::time::timeout(PROBE_EVERY, stages.changed()).await;
            let error = match work {
                Work::Update | Work::Repair => self.probe().await.err(),
                Work::Create | Work::Remove => None,
            };
            let stage = *stages.borrow_and_update();
            let correction =
                self.latest().ok().and_then(|latest| progress::correction(&latest, work, stage, error.as_ref()));
            if let Some(readiness) = correction {
                // Ignore a failed write. The next iteration retries it.
                let _ = self.report(readiness).await;
            }
        }
    }
}
