//! Decides what a restore does about each cluster's data, and does it.
//!
//! | The cluster's data | In the backup | Not in it |
//! |---|---|---|
//! | is still there | It stays, since it is newer. | It stays. |
//! | is gone | It is put back. | It is lost, and the cluster is made again empty. |
//! | was lost, and the cluster made again | It is put back. | Its worker reports the loss. |

use berth_host::Archive;
use berth_install::StateFolder;
use berth_kube::ObjectMutExt;
use berth_model::{
    Op, Readiness, Reason, Time, Write,
    kinds::{cluster_data::*, *},
    well_known,
};
use berth_provider::drivers::saved::{HostedCluster, Staged};
use berth_terminal::{acting, waiting};
use serde_json::{Value, json};

use super::{
    file::{Contents, Part, SavedCluster},
    inventory,
    outcome::Outcome,
};
use crate::stored;

/// The clusters' data, staged for a restore. No existing data is replaced until [`Self::commit`].
#[derive(Default)]
pub struct StagedRestore {
    staged: Vec<(Cluster, Staged<Part>)>,
    outcome: Outcome,
}

impl StagedRestore {
    /// Prepares the data, and edits the archive's Clusters and Accesses to match. With `replace`, saved data also
    /// replaces data that is still there. A cluster that fails does not keep the rest from being restored.
    pub async fn stage(state: &StateFolder, archive: &mut Archive, mut saved: Contents, replace: bool) -> Self {
        let mut put_back = Self::default();
        for (cluster, hosted) in inventory::clusters(state, archive) {
            let Ok(hosted) = hosted else { continue };
            let data = saved.clusters.extract_if(.., |(saved, _)| saved.uid == cluster.meta.uid).next();
            match data {
                Some(data) => put_back.stage_cluster(cluster, &hosted, data, replace).await,
                None => put_back.check_for_lost_data(cluster, &hosted).await,
            }
        }
        let time = Time::from_timestamp_secs(archive.time).unwrap_or_default();
        let is_staged = |uid: &str| put_back.staged.iter().any(|(cluster, _)| cluster.meta.uid == uid);
        stored::edit(archive, |cluster: &Cluster, stored| {
            let is_lost = put_back.outcome.lost.iter().any(|(lost, _)| lost.key == cluster.key);
            if is_staged(&cluster.meta.uid) {
                mark_restored(cluster, stored, time);
            } else if is_lost {
                set_status(
                    cluster,
                    stored,
                    Reason::DataLost,
                    "its data is lost, and it is being made again without it",
                );
            }
            is_lost || is_staged(&cluster.meta.uid)
        });
        // A restored cluster has a new token signing key and trusts no OIDC issuer, so each grant must be issued again.
        stored::edit(archive, |access: &Access, stored| {
            let is_stale =
                is_staged(&access.spec.cluster_uid) && !access.spec.is_namespace_only() && access.status.is_ready();
            let status = Readiness::reconciling(phase::PENDING, Reason::Repairing, "its cluster's data was put back");
            is_stale && apply_status(access.set_conditions(&status, chrono::Utc::now()), stored)
        });
        put_back
    }

    async fn stage_cluster(
        &mut self,
        cluster: Cluster,
        hosted: &HostedCluster,
        (saved, parts): (SavedCluster, Vec<Part>),
        replace: bool,
    ) {
        let key = &cluster.key;
        let stage = async {
            if !replace && hosted.is_intact(&saved.data).await? {
                waiting(format!("{key} keeps its present data. --replace-clusters would put the backup's back"));
                return hosted.resume().await.map(|()| None);
            }
            acting(format!("restoring the data of {key}"));
            hosted.stage(saved.data, parts).await.map(Some)
        };
        match stage.await {
            Ok(staged) => self.staged.extend(staged.map(|staged| (cluster, staged))),
            Err(error) => self.outcome.failed.push(format!("{key}: {error:#}")),
        }
    }

    async fn check_for_lost_data(&mut self, cluster: Cluster, hosted: &HostedCluster) {
        match hosted.missing_data(&cluster).await {
            Ok(cause) => {
                let cause = cause.filter(|_| !cluster.meta.is_deleting());
                self.outcome.lost.extend(cause.map(|cause| (cluster, cause)));
            }
            Err(error) => waiting(format!("cannot tell whether {} still has its data: {error:#}", cluster.key)),
        }
    }

    /// Replaces each cluster's data with the staged data.
    pub async fn commit(self) -> Outcome {
        let mut outcome = self.outcome;
        for (cluster, staged) in self.staged {
            match staged.commit().await {
                Ok(()) => outcome.restored.push(cluster),
                Err(error) => outcome.failed.push(format!("{}: {error:#}", cluster.key)),
            }
        }
        outcome
    }

    /// Leaves every cluster as it was.
    pub async fn abandon(self) {
        for (cluster, staged) in self.staged {
            if let Err(error) = staged.abandon().await {
                berth_terminal::failed(format!("cannot undo what was prepared for {}: {error:#}", cluster.key));
            }
        }
    }
}

fn mark_restored(cluster: &Cluster, stored: &mut Value, time: Time) {
    set_status(cluster, stored, Reason::DataRestored, "its data was put back, and it is being started");
    // Clear the recorded revision, so that the worker runs the driver to completion even if the API server answers
    // before that.
    json_patch::merge(stored, &json!({"status": {"providerStatus": {"revision": ""}}}));
    stored.set_annotation(ID, AWAITS_RESTORED);
    stored.set_annotation(RESTORED, &time.format("%FT%TZ").to_string());
    // Under Compose, a restore does not restart the worker. Request a reconcile, so that it drops its cached state for
    // the cluster.
    if !cluster.meta.is_ignored() {
        stored.set_annotation(well_known::OPERATION, "reconcile");
    }
}

/// Overwrites the `Ready` condition from the backup, which is wrong until a worker has started the cluster. A Cluster
/// that is being deleted keeps its status, because that may record that the mass-deletion brake holds it.
fn set_status(cluster: &Cluster, stored: &mut Value, reason: Reason, message: &str) {
    if !cluster.meta.is_deleting() {
        let status = Readiness::reconciling(cluster_phase::NOT_READY, reason, message);
        apply_status(cluster.set_conditions(&status, chrono::Utc::now()), stored);
    }
}

/// Copies the phase and the conditions from a status write into an object in the backup. Returns `false`, and changes
/// nothing, if `write` is not a status write.
fn apply_status(write: Option<Write>, stored: &mut Value) -> bool {
    let Some(Op::Status(_, patch)) = write.map(|write| write.op) else { return false };
    json_patch::merge(stored, &json!({"status": {"phase": patch["phase"], "conditions": patch["conditions"]}}));
    true
}
