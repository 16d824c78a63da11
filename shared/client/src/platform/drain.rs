//! Retiring a cluster without evicting anyone.

use anyhow::{Context as _, ensure};
use berth_kube::ObjectExt;
use berth_model::{
    Key, Kind,
    kinds::{Cluster, ClusterRequest, Ref, Space},
    well_known,
};
use serde_json::json;

use super::connection::Platform;

impl Platform {
    /// Cordons a Cluster, and has the scheduler delete it once it is empty. Returns its key, and a description of each
    /// request and space that is still on it.
    pub async fn drain(&self, cluster: &str) -> anyhow::Result<(Key, Vec<String>)> {
        let key = self.set_cordoned(cluster, true).await?;
        let cluster = Cluster::from_platform(&self.api.get(&(&key).into()).await?.context("it is gone")?)?;
        ensure!(
            !cluster.meta.flag(well_known::PROTECTED),
            "{key} is cordoned, and will not be removed while it has {}",
            well_known::PROTECTED
        );
        self.api.merge(&(&key).into(), &json!({"metadata": {"annotations": {well_known::DRAINING: "true"}}})).await?;
        let requests = self.list(Kind::ClusterRequest, "").await?;
        let describe = |tenant: berth_model::kinds::Tenant| {
            let request = requests
                .iter()
                .find(|request| request.uid() == Some(&tenant.uid))
                .and_then(|request| ClusterRequest::from_platform(request).ok());
            request.map_or(format!("the request {} in plane {}", tenant.uid, tenant.plane), |request| {
                let owner = request.meta.owner().map(|owner| format!(" of {owner}")).unwrap_or_default();
                let end = request
                    .status
                    .detail
                    .expires_at
                    .map_or("with no end".into(), |end| format!("until {}", end.format("%F %H:%M UTC")));
                format!("{}{owner}, {end}", request.key)
            })
        };
        let spaces = self.list(Kind::Namespace, "").await?;
        let spaces = spaces
            .iter()
            .filter_map(|space| Space::from_platform(space).ok())
            .filter(|space| space.is_space() && space.request().is_none() && space.cluster() == Some(Ref::from(&key)));
        let left = cluster
            .tenants()
            .map(describe)
            .chain(spaces.map(|space| format!("Space {} of the account {}", space.key.name(), space.account())))
            .collect();
        Ok((key, left))
    }
}
