//! Notices that a cluster has lost its data, and records that on the Cluster, so that its owners are told.
//!
//! The `local` and `docker` drivers can detect the loss before they recreate the cluster. With any driver, it can be
//! detected afterwards, because the namespace `kube-system` has a new uid.

use berth_kube::Api;
use berth_model::{
    Failure, Write,
    kinds::{
        Cluster,
        cluster_data::{AWAITS_EMPTY, AWAITS_RESTORED, ID, RESTORED},
    },
};
use chrono::Utc;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;

use super::Reconcile;
use crate::drivers::DriverInput;

/// The uid of `kube-system`, which is the value for the annotation [`ID`]; `None` if it cannot be read, for example
/// because the credential is not allowed to.
pub(super) async fn read_id(api: &Api) -> Option<String> {
    api.get_as::<Namespace>("", "kube-system").await.ok()??.metadata.uid
}

fn data_loss_write(cluster: &Cluster, cause: &str, id: &str) -> Write {
    cluster.patch(Cluster::data_loss_patch(cause, id, Utc::now())).audited("lost", format!("its data is lost: {cause}"))
}

impl Reconcile<'_> {
    /// Records a data loss that the driver can detect. Call it before `ensure`, which recreates the cluster empty.
    /// After that, the driver can no longer detect the loss.
    pub(super) async fn record_missing_data(&self, input: &mut DriverInput<'_>) -> anyhow::Result<()> {
        if self.cluster.may_hold_data()
            && !input.has_lost_data
            && let Some(cause) = self.driver.missing_data(input).await?
        {
            self.worker.controller.write([data_loss_write(&*self.latest()?, &cause, AWAITS_EMPTY)]).await?;
            input.has_lost_data = true;
        }
        Ok(())
    }

    /// Compares the uid of `kube-system` with the one recorded on the Cluster. If they differ, it stores the new one,
    /// and records the change as a completed restore or as a data loss where one of those applies.
    pub(super) async fn record_replaced_data(&self) -> Result<(), Failure> {
        let (cluster, seen) = (self.latest()?, self.target.memory().data_id.clone());
        let Some((known, seen)) = cluster.meta.annotation(ID).zip(seen).filter(|(known, seen)| known != seen) else {
            return Ok(());
        };
        let update = cluster.patch(json!({"metadata": {"annotations": {ID: seen}}}));
        let write = if known == AWAITS_RESTORED {
            let time = cluster.meta.annotation(RESTORED).unwrap_or_default();
            update.audited("restored", format!("it runs with its data from the backup of {time}"))
        } else if known == AWAITS_EMPTY || !cluster.may_hold_data() {
            update
        } else {
            data_loss_write(&cluster, "a new cluster answered in its place", &seen)
        };
        // The grants' objects may be missing from the new data. Force a sweep, which has them issued again.
        self.target.memory().swept = None;
        self.worker.controller.write([write]).await.map(drop)
    }
}
