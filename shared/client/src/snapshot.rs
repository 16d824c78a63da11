//! Saving a request's cluster.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use berth_bus::events::Action;
use berth_model::{
    Kind,
    kinds::{ClusterSnapshot, ClusterSnapshotSpec},
};

use crate::{
    client::Client,
    manifests::manifest,
    operation::{Operation, format_duration},
    progress::Progress,
};

impl Client {
    /// Saves the cluster of a ClusterRequest as a new ClusterSnapshot, and waits until clusters can start from it. A
    /// ClusterSnapshot that is refused, or fails, is deleted again.
    pub async fn snapshot(&self, request: &str, name: &str, ttl: Option<Duration>) -> anyhow::Result<ClusterSnapshot> {
        ensure!(self.plane().is_platform(), "snapshots exist only in the platform plane");
        let mut operation = Operation::start(self);
        while let Some(old) = operation.read::<ClusterSnapshotSpec>(name).await? {
            ensure!(
                old.object.meta.is_deleting(),
                "a snapshot named {name} exists. Choose another name, or run `berth snapshot --delete --name {name}`"
            );
            operation.pause("the last snapshot of that name is being deleted").await?;
        }
        let spec = ClusterSnapshotSpec {
            request: request.into(),
            ttl: ttl.map_or_else(ClusterSnapshotSpec::default_ttl, format_duration),
        };
        self.report(Progress::Step(format!("saving {request} as {name}")));
        operation
            .submit(
                Action::Apply,
                &[manifest(&self.key(Kind::ClusterSnapshot, name)?, self.own_metadata().await?, spec)?],
            )
            .await?;
        loop {
            let stored = operation
                .read::<ClusterSnapshotSpec>(name)
                .await?
                .context("the snapshot was deleted before it was saved")?;
            let status = &stored.object.status;
            if status.is_ready() {
                return Ok(stored.object);
            }
            if status.is_stalled() {
                self.delete_snapshot(name).await?;
                bail!("{}", status.message());
            }
            operation.pause(status.message()).await?;
        }
    }

    /// Deletes a ClusterSnapshot, and waits until its data is removed. Returns whether it existed. The clusters that
    /// started from it keep running.
    pub async fn delete_snapshot(&self, name: &str) -> anyhow::Result<bool> {
        let mut operation = Operation::start(self);
        let Some(stored) = operation.read::<ClusterSnapshotSpec>(name).await? else { return Ok(false) };
        self.check_owner(name, &stored.object.meta, "Only they, or the admin with kubectl, can delete it").await?;
        operation.submit(Action::Delete, &[stored.json]).await?;
        while operation
            .read::<ClusterSnapshotSpec>(name)
            .await?
            .is_some_and(|now| now.object.meta.uid == stored.object.meta.uid)
        {
            operation.pause("").await?;
        }
        Ok(true)
    }
}
