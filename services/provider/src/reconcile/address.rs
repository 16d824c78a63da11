//! Has a cluster's grants issued again when its address changes, since their kubeconfigs hold the old one.

use berth_model::{Failure, Key, Readiness, Reason, kinds::*};
use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};

use super::Reconcile;
use crate::plan::Term;

/// How many Accesses are written at once.
const CONCURRENCY: usize = 8;
/// How often a write that conflicts is tried.
const ATTEMPTS: usize = 5;

impl Reconcile<'_> {
    /// Call it once the new address is in use and stored, and before the Cluster's status shows it. A worker that dies
    /// in between then leaves the old status, from which the next one sees that this is still to do.
    pub(super) async fn readdress_grants(&self, url: &str) -> Result<(), Failure> {
        if self.cluster.status.detail.api_server.as_ref().is_none_or(|old| old == url) {
            return Ok(());
        }
        let term = Term::AccessesTo(self.cluster.meta.uid.clone());
        let keys: Vec<Key> = self.worker.controller.read(|view| view.keys(term).cloned().collect());
        let message = format!("its cluster has moved to {url}, and its kubeconfig is being made again");
        let status = &Readiness::reconciling(phase::PENDING, Reason::Repairing, message);
        stream::iter(&keys).map(Ok).try_for_each_concurrent(CONCURRENCY, |key| self.reopen(key, status)).await
    }

    /// An Access that is not Ready yet gets the status too. It may be being issued with the old address, and the write
    /// that would finish that then conflicts.
    async fn reopen(&self, key: &Key, status: &Readiness) -> Result<(), Failure> {
        for _ in 0..ATTEMPTS {
            let write = self.worker.controller.read(|view| {
                let access = view.last_seen::<AccessSpec>(key)?;
                let has_ended = access.meta.is_deleting() || access.spec.expires_at.is_some_and(|end| end <= view.now);
                access.set_conditions(status, Utc::now()).filter(|_| !has_ended && !access.spec.is_home())
            });
            match self.worker.controller.write(write).await {
                Err(Failure::Conflict) => {}
                result => return result.map(drop),
            }
        }
        Err(Failure::Conflict)
    }
}
