//! Notices that a cluster has lost its data, and records that on the Cluster, from where its owners are told.
//!
//! The `local` and `docker` drivers can see it before they make the cluster again. For every driver, it shows
//! afterwards in a new uid of the namespace `kube-system`.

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

/// The value for the annotation [`ID`]; `None` if it cannot be read, as with a credential that may not.
pub(super) async fn read_id(api: &Api) -> Option<String> {
    api.get_as::<Namespace>("", "kube-system").await.ok()??.metadata.uid
}

fn loss(cluster: &Cluster, cause: &str, id: &str) -> Write {
    cluster.patch(Cluster::data_loss_patch(cause, id, Utc::now())).audited("lost", format!("its data is lost: {cause}"))
}

impl Reconcile<'_> {
    /// Records a loss that the driver can see. That comes before the repair, which leaves no trace of it.
    pub(super) async fn record_missing_data(&self, input: &DriverInput<'_>) -> anyhow::Result<()> {
        if self.cluster.may_hold_data()
            && self.cluster.meta.annotation(ID) != Some(AWAITS_EMPTY)
            && let Some(cause) = self.driver.missing_data(input).await?
        {
            self.worker.controller.write([loss(&*self.latest()?, &cause, AWAITS_EMPTY)]).await?;
        }
        Ok(())
    }

    /// Records it if the cluster answers with other data than the Cluster says.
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
            loss(&cluster, "a new cluster answered in its place", &seen)
        };
        // Its grants have to be made again.
        self.target.memory().swept = None;
        self.worker.controller.write([write]).await.map(drop)
    }
}
