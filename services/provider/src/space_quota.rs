//! Keeps everyone out of a space until its cluster enforces the space's quotas.
//!
//! The tenancy service gives access to a new space only once its quotas are enforced. That does not cover an existing
//! space whose namespace is recreated, after it was deleted in the cluster or the cluster lost its data. Its
//! RoleBindings could come back before its ResourceQuotas, and pods would have no limit in between. So a worker checks
//! before it creates any binding there.

use berth_kube::{Api, Error, ObjectExt};
use berth_model::kinds::{Cluster, DeliverySpec};
use k8s_openapi::api::core::v1::ResourceQuota;
use serde_json::Value;

use crate::{plan::Term, worker::Worker};

/// The name of a ResourceQuota that a space should have, and that its cluster does not enforce yet.
#[derive(Debug)]
pub(crate) struct AwaitedQuota(String);

impl std::fmt::Display for AwaitedQuota {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the ResourceQuota {} is not in force yet", self.0)
    }
}

impl std::error::Error for AwaitedQuota {}

impl Worker {
    /// The quota that a new binding in this space has to wait for, if there is one.
    pub(crate) async fn awaited_quota(
        &self,
        api: &Api,
        cluster: &Cluster,
        space: &str,
    ) -> Result<Option<AwaitedQuota>, Error> {
        let quotas: Vec<Value> = self.controller.read(|view| {
            let shares = view.find::<DeliverySpec>(Term::SharesIn(cluster.meta.uid.clone(), space.into()));
            shares.flat_map(|share| share.spec.objects.iter().cloned().map(Value::from)).collect()
        });
        for quota in quotas {
            if !api.get_as::<ResourceQuota>(space, quota.name()).await?.is_some_and(is_in_force) {
                return Ok(Some(AwaitedQuota(quota.name().into())));
            }
        }
        Ok(None)
    }
}

/// Whether the cluster enforces a ResourceQuota. Admission checks only `status.hard`, which the quota controller copies
/// from the spec. A quota whose spec has no limits never gets that field, and has nothing to enforce.
fn is_in_force(ResourceQuota { spec, status, .. }: ResourceQuota) -> bool {
    status.and_then(|status| status.hard).is_some() || spec.and_then(|spec| spec.hard).is_none()
}
