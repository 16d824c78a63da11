//! Confirms that something has lost its owner, by reading the planes and not a cache.

use anyhow::{bail, ensure};
use berth_model::{Kind, kinds::*};
use berth_provider::drivers::Found;
use serde_json::{Value, json};

use super::{admin::Admin, object_name::ObjectName};
use crate::unmanaged;

/// Something whose owner is missing.
pub enum Orphan {
    /// A real cluster without a Cluster object.
    Unmanaged(Found),
    /// A Cluster, with the tenants whose requests are missing. There are none if it is in a warm pool although it has
    /// been used.
    Cluster(Box<Cluster>, Vec<Tenant>),
    /// The Access that stands for a tenant's namespace on a Shared cluster, without its ClusterRequest.
    TenantNamespace(Box<Access>),
    /// A Delivery without the object that it was made for.
    Delivery(Box<Delivery>),
    /// A space without its Account.
    Space(Box<Space>),
}

impl Orphan {
    /// Fails if the object does not exist, or has its owner.
    pub async fn find(admin: &Admin<'_>, name: &ObjectName) -> anyhow::Result<Self> {
        Ok(match name.kind {
            None => Self::Unmanaged(unmanaged::get(admin.home, &admin.platform, &name.name).await?),
            Some(Kind::Cluster) => {
                let (cluster, mut missing): (Cluster, _) = (admin.find(name).await?, Vec::new());
                for tenant in cluster.tenants() {
                    if admin.request_of(&tenant).await?.is_none() {
                        missing.push(tenant);
                    }
                }
                ensure!(
                    cluster.is_already_used() || !missing.is_empty(),
                    "{} is no orphan: none of its requests is missing",
                    cluster.key
                );
                Self::Cluster(cluster.into(), missing)
            }
            Some(Kind::Access) => {
                let access: Access = admin.find(name).await?;
                ensure!(access.spec.is_home(), "{} is a grant, which ends by itself with its request", access.key);
                let Requester { plane, uid, name, .. } = &access.spec.request;
                let request = admin.request_of(&Tenant { plane: plane.parse()?, uid: uid.clone() }).await?;
                ensure!(request.is_none(), "{} is no orphan: its request {name} exists", access.key);
                Self::TenantNamespace(access.into())
            }
            Some(Kind::Delivery) => {
                let delivery: Delivery = admin.find(name).await?;
                if let Some(source) = delivery.source_key()
                    && admin.platform.get(&(&source).into()).await?.is_some()
                {
                    bail!("{} is no orphan: {source} exists", delivery.key);
                }
                Self::Delivery(delivery.into())
            }
            // A space is the only other kind that an `ObjectName` can have.
            Some(_) => {
                let space: Space = admin.find(name).await?;
                ensure!(space.is_space(), "{} is not a space", space.key);
                if admin.list::<AccountSpec>("").await?.iter().any(|account| space.belongs_to(account)) {
                    bail!("the space {} is no orphan: its Account {} exists", name.name, space.account());
                }
                Self::Space(space.into())
            }
        })
    }
}

/// The merge patch that removes these tenants' bindings from a Cluster.
pub fn unbind_patch(cluster: &Cluster, tenants: &[Tenant]) -> Value {
    let mut finalizers = cluster.meta.finalizers.clone();
    finalizers.retain(|name| tenants.iter().all(|tenant| tenant.finalizer() != *name));
    let mut patch = json!({"metadata": {"finalizers": finalizers, "annotations": {}}});
    for tenant in tenants {
        patch["metadata"]["annotations"][tenant.plane_annotation()] = Value::Null;
    }
    patch
}
