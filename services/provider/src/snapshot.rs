//! Copies a cluster's data into a ClusterSnapshot, and removes that data when the snapshot is deleted or has failed.

use std::time::Duration;

use berth_model::{
    Explanation, Readiness, Reason,
    kinds::{snapshot_phase::*, *},
    well_known,
};
use chrono::Utc;

use crate::{drivers::snapshots, plan::identity, worker::Worker};

const RETRY: Duration = Duration::from_secs(2);

impl Worker {
    pub(crate) async fn save(&self, snapshot: &ClusterSnapshot, cluster: &Cluster) -> Option<Duration> {
        let source = SnapshotSource { identity: identity(cluster), ..snapshot.status.detail.source.clone()? };
        let target = self.target(cluster);
        let _guard = target.saving.lock().await;
        // Confirm the snapshot with a live read. With a stale cache, this could overwrite a snapshot that is already
        // finished. Also do not read a cluster that is going to sleep, which the cached Cluster may not show yet.
        if self.controller.write([snapshot.confirm()]).await.is_err() || *target.is_asleep.borrow() {
            return Some(RETRY);
        }
        let saved = snapshots::save(&self.options, &snapshot.meta.uid, &source).await;
        // Saving takes a while, and the snapshot may have been edited meanwhile, for example its time to live. Use the
        // latest version, or the status write would conflict.
        let latest = self.controller.read(|view| view.last_seen::<ClusterSnapshotSpec>(&snapshot.key).cloned());
        let latest = latest.filter(|latest| latest.meta.uid == snapshot.meta.uid)?;
        let write = match saved {
            Ok(size) => {
                let status = ClusterSnapshotStatus { size: size.try_into().ok(), ..latest.status.detail.clone() };
                let write = latest.update_status(
                    &Readiness::ready(READY, Reason::Saved, "clusters can start from it"),
                    status,
                    Utc::now(),
                );
                write.map(|write| {
                    write
                        .audited("saved", format!("{size} bytes, from the request {}", snapshot.spec.request))
                        .concerning(source.cluster)
                })
            }
            Err(error) => {
                let message = Explanation::new(
                    format!("the cluster was not saved: {error:#}"),
                    "Mend that, and make the snapshot again",
                );
                latest.set_conditions(&Readiness::stalled(FAILED, Reason::SaveFailed, message), Utc::now())
            }
        };
        self.controller.write(write).await.is_err().then_some(RETRY)
    }

    pub(crate) async fn discard(&self, snapshot: &ClusterSnapshot) -> Option<Duration> {
        let (source, is_unfinished) = (snapshot.status.detail.source.as_ref()?, snapshot.status.phase == SAVING);
        let remove = async {
            snapshots::remove(&self.options, &snapshot.meta.uid, source, is_unfinished).await?;
            let write = snapshot.remove_finalizer(well_known::PROVIDER_FINALIZER);
            anyhow::Ok(
                self.controller.write(write.map(|write| write.audited("discarded", "its data is removed"))).await?,
            )
        };
        remove
            .await
            .inspect_err(|error| tracing::warn!("cannot remove the data of {}: {error:#}", snapshot.key))
            .is_err()
            .then_some(RETRY)
    }
}
