//! Releases the brake, which holds deleted clusters back from destruction when unusually many are deleted at once.

use anyhow::ensure;
use berth_model::{Reason, brake, kinds::Cluster};
use serde_json::json;

use super::{admin::Admin, object_name::ObjectName};

/// The clusters that the brake holds.
pub async fn held_clusters(admin: &Admin<'_>) -> anyhow::Result<Vec<Cluster>> {
    let mut clusters: Vec<Cluster> = admin.list(admin.namespace()).await?;
    clusters.retain(|cluster| cluster.status.reason() == Reason::Braked);
    Ok(clusters)
}

/// The Cluster of this name. Fails unless it is being deleted.
pub async fn deleted_cluster(admin: &Admin<'_>, name: &ObjectName) -> anyhow::Result<Cluster> {
    let cluster: Cluster = admin.find(name).await?;
    ensure!(cluster.meta.is_deleting(), "{} is not being deleted, so there is nothing to confirm", cluster.key);
    Ok(cluster)
}

/// Lets a deleted cluster's worker destroy it.
pub async fn confirm(admin: &Admin<'_>, cluster: &Cluster) -> anyhow::Result<()> {
    admin.audit("confirmed", &cluster.key, "an admin lets its destruction go ahead").await?;
    admin.patch(cluster, |_| json!({"metadata": {"annotations": {brake::CONFIRMED: cluster.meta.uid}}})).await?;
    admin.audit_done().await
}
