//! Records inside a warm cluster that it has served a request.
//!
//! After a restore from a backup, the plane may list a used cluster as unused and hand it out again, with the first
//! user's data in it. The marker is a ConfigMap in the cluster itself, so restoring the plane does not remove it.

use berth_kube::{Api, Error};
use berth_model::{Time, kinds::Cluster, well_known};
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use super::objects::CLUSTER_LABEL;

const NAMESPACE: &str = "kube-system";
const HOLDER: &str = "holder";

fn name(identity: &str) -> String {
    format!("berth-used-{identity}")
}

/// Reads the marker ConfigMap; `None` if the cluster has not served a request.
pub(super) async fn read(api: &Api, identity: &str) -> Result<Option<ConfigMap>, Error> {
    api.get_as(NAMESPACE, &name(identity)).await
}

/// Marks a cluster from a warm pool as used. Returns false if the marker shows that it has already served a request
/// other than its current holder (see [`well_known::HOLDER`]).
pub(super) async fn write(api: &Api, cluster: &Cluster, identity: &str) -> anyhow::Result<bool> {
    if cluster.meta.label(well_known::WARM).is_none() {
        return Ok(true);
    }
    let holder = cluster.meta.annotation(well_known::HOLDER).unwrap_or("shared");
    let metadata = ObjectMeta {
        namespace: Some(NAMESPACE.into()),
        name: Some(name(identity)),
        labels: Some([(CLUSTER_LABEL.into(), identity.into())].into()),
        ..ObjectMeta::default()
    };
    let marker = ConfigMap { metadata, data: Some([(HOLDER.into(), holder.into())].into()), ..ConfigMap::default() };
    match api.create_as(&marker).await {
        Err(error) if error.code() == Some(409) => {
            let first_holder = read(api, identity).await?.and_then(|old| old.data?.remove(HOLDER));
            Ok(first_holder.is_some_and(|first| first == holder))
        }
        created => Ok(created.map(|_| true)?),
    }
}

/// When a warm cluster first served a request; `None` if it has not, or cannot be read.
pub(crate) async fn first_use(api: &Api, identity: &str) -> Option<Time> {
    Time::from_timestamp(read(api, identity).await.ok()??.metadata.creation_timestamp?.0.as_second(), 0)
}
