//! Closing a cluster to new tenants, and opening it again.

use anyhow::{Context as _, ensure};
use berth_kube::ObjectExt;
use berth_model::{Key, Kind, well_known};
use serde_json::json;

use super::connection::Platform;

impl Platform {
    /// Cordons or uncordons a Cluster, and returns its key. A cordoned cluster keeps its tenants and gets no new ones.
    ///
    /// `cluster` is `NAMESPACE/NAME`, or a `NAME` that only one namespace has.
    pub async fn set_cordoned(&self, cluster: &str, is_cordoned: bool) -> anyhow::Result<Key> {
        let (namespace, name) = cluster.split_once('/').unwrap_or(("", cluster));
        let clusters = self.list(Kind::Cluster, namespace).await?;
        let namespaces: Vec<&str> =
            clusters.iter().filter(|item| item.name() == name).map(|item| item.namespace()).collect();
        ensure!(
            namespaces.len() <= 1,
            "a Cluster named {name} is in each of {}. Name one as NAMESPACE/NAME",
            namespaces.join(", ")
        );
        let namespace = namespaces.first().with_context(|| format!("there is no Cluster named {cluster}"))?;
        let key = Key::platform(Kind::Cluster, namespace, name)?;
        // An annotation with the label's key cordons a cluster too. Remove any that was set by hand, or the cluster
        // could not be uncordoned. Also cancel any drain.
        let patch = json!({"metadata": {
            "labels": {well_known::CORDONED: is_cordoned.then_some("true")},
            "annotations": {well_known::CORDONED: null, well_known::DRAINING: null},
        }});
        self.api.merge(&(&key).into(), &patch).await?;
        Ok(key)
    }
}
