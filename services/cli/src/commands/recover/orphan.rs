//! Checks, by live reads, that something has lost its owner.

use anyhow::{bail, ensure};
use berth_model::{Kind, kinds::*};
use berth_provider::drivers::Found;

use super::{
    operator::{Named, Operator},
    strays,
};

pub enum Orphan {
    Stray(Found),
    /// With the tenants whose requests are missing. It has none if it is a used cluster in a pool.
    Cluster(Box<Cluster>, Vec<Tenant>),
    /// A tenant's namespace on a Shared cluster.
    Home(Box<Access>),
    Delivery(Box<Delivery>),
    Space(Box<Space>),
}

impl Orphan {
    pub async fn find(operator: &Operator<'_>, named: &Named) -> anyhow::Result<Self> {
        Ok(match named.kind {
            None => Self::Stray(strays::named(operator.home, &operator.api, &named.name).await?),
            Some(Kind::Cluster) => {
                let (cluster, mut missing): (Cluster, _) = (operator.find(named).await?, Vec::new());
                for tenant in cluster.tenants() {
                    if !exists(operator, &tenant).await? {
                        missing.push(tenant);
                    }
                }
                let is_used = cluster.is_already_used();
                ensure!(
                    is_used || !missing.is_empty(),
                    "{} is no orphan: none of its requests is missing",
                    cluster.key
                );
                Self::Cluster(cluster.into(), missing)
            }
            Some(Kind::Access) => {
                let access: Access = operator.find(named).await?;
                ensure!(access.spec.is_home(), "{} is a grant, which ends by itself with its request", access.key);
                let Requester { plane, uid, name, .. } = &access.spec.request;
                let tenant = Tenant { plane: plane.parse()?, uid: uid.clone() };
                ensure!(!exists(operator, &tenant).await?, "{} is no orphan: its request {name} exists", access.key);
                Self::Home(access.into())
            }
            Some(Kind::Delivery) => {
                let delivery: Delivery = operator.find(named).await?;
                if let Some(source) = delivery.source_key()
                    && operator.api.get(&(&source).into()).await?.is_some()
                {
                    bail!("{} is no orphan: {source} exists", delivery.key);
                }
                Self::Delivery(delivery.into())
            }
            Some(_) => {
                let space: Space = operator.find(named).await?;
                ensure!(space.is_space(), "{} is not a space", space.key);
                if operator.list::<AccountSpec>("").await?.iter().any(|account| space.belongs_to(account)) {
                    bail!("the space {} is no orphan: its Account {} exists", named.name, space.account());
                }
                Self::Space(space.into())
            }
        })
    }
}

async fn exists(operator: &Operator<'_>, tenant: &Tenant) -> anyhow::Result<bool> {
    Ok(operator.requests(&tenant.plane).await?.iter().any(|request| request["metadata"]["uid"] == tenant.uid))
}

/// The patch that takes these tenants off a Cluster.
pub fn unbound(cluster: &Cluster, tenants: &[Tenant]) -> serde_json::Value {
    let mut finalizers = cluster.meta.finalizers.clone();
    finalizers.retain(|name| tenants.iter().all(|tenant| tenant.finalizer() != *name));
    let mut patch = serde_json::json!({"metadata": {"finalizers": finalizers, "annotations": {}}});
    for tenant in tenants {
        patch["metadata"]["annotations"][tenant.plane_annotation()] = serde_json::Value::Null;
    }
    patch
}
