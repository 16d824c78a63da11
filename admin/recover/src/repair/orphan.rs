//! Confirms that something has lost its owner, by reading the planes and not a cache.

use anyhow::{bail, ensure};
use berth_kube::ObjectExt;
use berth_model::{
    Any, Key, Kind,
    kinds::*,
    references::{Reference, Target, Tie, references},
};
use berth_provider::drivers::Found;
use serde_json::{Value, json};

use super::{admin::Admin, object_name::ObjectName};
use crate::unmanaged;

/// Something whose owner is missing.
pub enum Orphan {
    /// A real cluster without a Cluster object.
    Unmanaged(Found),
    /// A Cluster, with the tenants whose requests are missing. That list is empty for a cluster that is an orphan
    /// because it is in a warm pool although it has been used.
    Cluster(Box<Cluster>, Vec<Tenant>),
    /// The Access that stands for a tenant's namespace on a Shared cluster, without its ClusterRequest.
    TenantNamespace(Box<Access>),
    /// A Delivery without the object that it was made for.
    Delivery(Box<Delivery>),
    /// A space without its Account.
    Space(Box<Space>),
}

impl Orphan {
    /// Like [`Self::find`], and also accepts a space that was made without an account, since it can be given one.
    pub async fn find_adoptable(admin: &Admin<'_>, name: &ObjectName) -> anyhow::Result<Self> {
        if name.kind == Some(Kind::Namespace) {
            let space: Space = admin.find(name).await?;
            if space.is_space() && space.account().is_empty() {
                return Ok(Self::Space(space.into()));
            }
        }
        Self::find(admin, name).await
    }

    /// Fails if the object does not exist, or has its owner.
    pub async fn find(admin: &Admin<'_>, name: &ObjectName) -> anyhow::Result<Self> {
        Ok(match name.kind {
            None => Self::Unmanaged(unmanaged::get(admin.state, &admin.platform, &name.name).await?),
            Some(Kind::Cluster) => {
                let cluster: Cluster = admin.find(name).await?;
                let missing = Owners::read(admin, Any::Cluster(cluster.clone().into())).await?.missing;
                ensure!(
                    cluster.is_already_used() || !missing.is_empty(),
                    "{} is no orphan: none of its requests is missing",
                    cluster.key
                );
                let tenants =
                    cluster.tenants().filter(|tenant| missing.contains(&Target::Tenant(tenant.clone()))).collect();
                Self::Cluster(cluster.into(), tenants)
            }
            Some(Kind::Access) => {
                let access: Access = admin.find(name).await?;
                ensure!(access.spec.is_home(), "{} is a grant, which ends by itself with its request", access.key);
                ensure_orphaned(admin, Any::Access(access.clone().into())).await?;
                Self::TenantNamespace(access.into())
            }
            Some(Kind::Delivery) => {
                let delivery: Delivery = admin.find(name).await?;
                ensure_orphaned(admin, Any::Delivery(delivery.clone().into())).await?;
                Self::Delivery(delivery.into())
            }
            // A space is the only other kind that an `ObjectName` can have.
            Some(_) => {
                let space: Space = admin.find(name).await?;
                ensure!(space.is_space(), "{} is not a space", space.key);
                ensure_orphaned(admin, Any::Namespace(space.clone().into())).await?;
                Self::Space(space.into())
            }
        })
    }
}

/// The owners that an object names. They come from [`references`], as for `berth get orphans`, so the two agree on what
/// an orphan is.
#[derive(Default)]
struct Owners {
    present: Vec<Target>,
    missing: Vec<Target>,
}

impl Owners {
    async fn read(admin: &Admin<'_>, object: Any) -> anyhow::Result<Self> {
        let mut owners = Self::default();
        for Reference { target, .. } in references(&object).into_iter().filter(|to| to.tie == Tie::Owner) {
            let read = async |key: &Key| anyhow::Ok(admin.plane(key.plane()).await?.get(&key.into()).await?);
            let exists = match &target {
                Target::Tenant(tenant) => admin.request_of(tenant).await?.is_some(),
                Target::Named(key) => read(key).await?.is_some(),
                Target::Exactly(key, uid) => read(key).await?.is_some_and(|owner| owner.uid() == Some(uid.as_str())),
            };
            if exists { &mut owners.present } else { &mut owners.missing }.push(target);
        }
        Ok(owners)
    }
}

/// Fails unless the object names an owner that is missing. One that names none, such as a space that was made without
/// an account, has lost nothing.
async fn ensure_orphaned(admin: &Admin<'_>, object: Any) -> anyhow::Result<()> {
    let key = object.key().clone();
    let Owners { present, missing } = Owners::read(admin, object).await?;
    if let Some(owner) = present.first() {
        bail!("{key} is no orphan: its {owner} exists");
    }
    ensure!(!missing.is_empty(), "{key} is no orphan: it has never had an owner");
    Ok(())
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
