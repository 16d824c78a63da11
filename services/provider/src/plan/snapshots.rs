//! Decides which worker saves a ClusterSnapshot, and which removes its data.

use berth_model::{Key, Known, Plan, kinds::*, well_known};
use serde_json::json;

use super::{
    index::{Term, View},
    job::Job,
    provider::Provider,
};

impl Provider {
    pub(super) fn plan_snapshot(&self, view: &View, key: &Key) -> Known<Plan<Job>> {
        let Some(snapshot) = view.get::<ClusterSnapshotSpec>(key)? else { return Ok(Plan::idle()) };
        let Some(source) = snapshot.status.detail.source.as_ref().filter(|source| source.provider == *self.group)
        else {
            return Ok(Plan::idle());
        };
        let (meta, has_our_finalizer) = (&snapshot.meta, snapshot.meta.has_finalizer(well_known::PROVIDER_FINALIZER));
        let saver = meta.annotation(well_known::WORKER);
        if has_our_finalizer && (meta.is_deleting() || snapshot.status.phase == snapshot_phase::FAILED) {
            // Prefer the worker that was saving the snapshot. If a different worker removed the data, the saving worker
            // could still write more of it afterwards.
            let eligible = view
                .find::<WorkerSpec>(Term::Workers)
                .filter(|worker| source.host.as_ref().is_none_or(|host| *host == worker.spec.host));
            let is_own = eligible
                .min_by_key(|worker| Some(worker.key.name()) != saver)
                .is_some_and(|worker| worker.key.name() == &*self.id);
            return Ok(if is_own { Plan::job(Job::Discard(snapshot.clone())) } else { Plan::idle() });
        }
        if !snapshot.is_being_saved() {
            return Ok(Plan::idle());
        }
        let cluster = view.follow::<ClusterSpec>(source.cluster.cluster())?;
        let is_source = |cluster: &Cluster| cluster.meta.uid == source.cluster_uid && self.owns(cluster);
        let Some(cluster) = cluster.filter(|cluster| is_source(cluster) && !cluster.is_asleep()) else {
            return Ok(Plan::idle());
        };
        // Do not wait for the cluster to be Ready here. An interrupted attempt may have left it paused, and the next
        // attempt is what unpauses it.
        if has_our_finalizer && saver == Some(&self.id) {
            return Ok(Plan::job(Job::Save(snapshot.clone(), cluster.clone())));
        }
        let finalizers = snapshot.finalizers_with(well_known::PROVIDER_FINALIZER);
        let claim = json!({"metadata": {"finalizers": finalizers, "annotations": {well_known::WORKER: self.id}}});
        Ok(Plan::of((has_our_finalizer || cluster.status.is_ready()).then(|| snapshot.patch(claim))))
    }
}
