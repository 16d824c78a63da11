//! Has a cluster's grants issued again when its address changes, since their kubeconfigs hold the old one.

use berth_model::{Failure, Key, Readiness, Reason, kinds::*};
use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};

use super::Reconcile;
use crate::plan::Term;

/// How many Accesses are written at once.
const CONCURRENCY: usize = 8;
/// How many times a write that conflicts is tried.
const ATTEMPTS: usize = 5;

impl Reconcile<'_> {
    /// Marks the cluster's Accesses for reissue if its URL has changed.
    ///
    /// Call it after the new address is in use and stored, but before the Cluster's status shows it. If the worker dies
    /// in between, the status still has the old address, so the next worker sees the change and repeats this step.
    pub(super) async fn readdress_grants(&self, url: &str) -> Result<(), Failure> {
        if self.cluster.status.detail.api_server.as_ref().is_none_or(|old| old == url) {
            return Ok(());
        }
        let term = Term::AccessesTo(self.cluster.meta.uid.clone());
        let keys: Vec<Key> = self.worker.controller.read(|view| view.keys(term).cloned().collect());
        let message = format!("its cluster has moved to {url}, and its kubeconfig is being made again");
        let status = &Readiness::reconciling(phase::PENDING, Reason::Repairing, message);
        stream::iter(&keys).map(Ok).try_for_each_concurrent(CONCURRENCY, |key| self.mark_for_reissue(key, status)).await
    }

    /// Sets an Access back to pending, so that it is issued again. This includes one that is not Ready yet: a job may
    /// be issuing it with the old address right now, and this write makes that job's final status write conflict.
    async fn mark_for_reissue(&self, key: &Key, status: &Readiness) -> Result<(), Failure> {
        for _ in 0..ATTEMPTS {
            let write = self.worker.controller.read(|view| {
                let access = view.last_seen::<AccessSpec>(key)?;
                let has_ended = access.meta.is_deleting() || access.spec.expires_at.is_some_and(|end| end <= view.now);
                access.set_conditions(status, Utc::now()).filter(|_| !has_ended && !access.spec.is_namespace_only())
            });
            match self.worker.controller.write(write).await {
                Err(Failure::Conflict) => {}
                result => return result.map(drop),
            }
        }
        Err(Failure::Conflict)
    }
}
