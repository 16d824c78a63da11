//! Confirms that something has lost its owner, by reading the planes and not a cache.

use anyhow::{Context as _, ensure};
use berth_kube::ObjectExt;
use berth_model::{
    Any, Key, Kind,
    kinds::*,
    references::{self, Target},
};
use berth_provider::drivers::Found;
use serde_json::{Value, json};

use super::{admin::Admin, object_name::ObjectName};
use crate::unmanaged;

/// Something whose owner is missing.
pub enum Orphan {
    /// A real cluster without a Cluster object.
    Unmanaged(Found),
    /// A Cluster, with the tenants whose requests are missing. A Cluster is also an orphan if it is in a warm pool
    /// although it has been used, and the list is then empty.
    Cluster(Box<Cluster>, Vec<Tenant>),
    /// The Access that represents a tenant's namespace on a Shared cluster, without its ClusterRequest.
    TenantNamespace(Box<Access>),
    /// A Delivery without the object that it was made for.
    Delivery(Box<Delivery>),
    /// A space without its Account.
    Space(Box<Space>),
    /// A namespace in a cluster, created for a space or a request that no plane has a record of any more.
    StrayNamespace(Box<Cluster>, StrayNamespace),
}

impl Orphan {
    /// Like [`Self::find`], and also accepts a space that was made without an account, since it can be given one.
    pub async fn find_adoptable(admin: &Admin<'_>, name: &ObjectName) -> anyhow::Result<Self> {
        if let Some(space) = space_named(admin, name).await?.filter(|space| space.account().is_empty()) {
            return Ok(Self::Space(space.into()));
        }
        Self::find(admin, name).await
    }

    /// Fails if the object does not exist, or has its owner.
    pub async fn find(admin: &Admin<'_>, name: &ObjectName) -> anyhow::Result<Self> {
        Ok(match name.kind {
            None => Self::Unmanaged(unmanaged::get(admin.state, &admin.platform, &name.name).await?),
            Some(Kind::Cluster) => {
                let cluster: Cluster = admin.find(name).await?;
                let missing = missing_owners(admin, Any::Cluster(cluster.clone().into())).await?;
                let tenants =
                    cluster.tenants().filter(|tenant| missing.contains(&Target::Tenant(tenant.clone()))).collect();
                Self::Cluster(cluster.into(), tenants)
            }
            Some(Kind::Access) => {
                let access: Access = admin.find(name).await?;
                ensure!(
                    access.spec.is_namespace_only(),
                    "{} is a grant, which ends by itself with its request",
                    access.key
                );
                missing_owners(admin, Any::Access(access.clone().into())).await?;
                Self::TenantNamespace(access.into())
            }
            Some(Kind::Delivery) => {
                let delivery: Delivery = admin.find(name).await?;
                missing_owners(admin, Any::Delivery(delivery.clone().into())).await?;
                Self::Delivery(delivery.into())
            }
            // A space is the only other kind that an `ObjectName` can have.
            Some(_) => match space_named(admin, name).await? {
                Some(space) => {
                    missing_owners(admin, Any::Namespace(space.clone().into())).await?;
                    Self::Space(space.into())
                }
                None => stray_namespace(admin, name).await?,
            },
        })
    }
}

/// The space of this name in the platform plane. `None` for a name that includes a cluster, because that form refers to
/// a stray namespace.
async fn space_named(admin: &Admin<'_>, name: &ObjectName) -> anyhow::Result<Option<Space>> {
    let key = SpaceSpec::key(&name.name).filter(|_| name.kind == Some(Kind::Namespace) && name.namespace.is_none());
    let Some(key) = key else { return Ok(None) };
    Ok(admin.get::<SpaceSpec>(&key).await?.filter(Space::is_space))
}

async fn stray_namespace(admin: &Admin<'_>, wanted: &ObjectName) -> anyhow::Result<Orphan> {
    let (name, mut strays) = (&wanted.name, unmanaged::namespaces(&admin.platform).await?);
    strays.retain(|(cluster, stray)| {
        stray.name == *name
            && wanted.namespace.as_ref().is_none_or(|cluster_name| cluster_name == cluster.key.name())
            && ["", cluster.key.namespace()].contains(&admin.namespace())
    });
    let clusters: Vec<String> = strays.iter().map(|(cluster, _)| cluster.key.to_string()).collect();
    ensure!(
        clusters.len() < 2,
        "a stray namespace named {name} is in each of {}. Name one as namespace/CLUSTER/{name}, or with --namespace",
        clusters.join(", ")
    );
    let missing = || format!("{name} is not a space, nor a stray namespace. `berth get orphans` lists those");
    strays.pop().map(|(cluster, stray)| Orphan::StrayNamespace(cluster.into(), stray)).with_context(missing)
}

/// The owners that an object has lost. Fails, saying why, unless [`references::Orphan`] calls it an orphan.
async fn missing_owners(admin: &Admin<'_>, object: Any) -> anyhow::Result<Vec<Target>> {
    let (key, mut present) = (object.key(), Vec::new());
    for owner in references::Orphan::owners(&object) {
        let read = async |key: &Key| anyhow::Ok(admin.plane(key.plane()).await?.get(&key.into()).await?);
        let exists = match &owner {
            Target::Tenant(tenant) => admin.request_of(tenant).await?.is_some(),
            Target::Named(key) => read(key).await?.is_some(),
            Target::Exactly(key, uid) => read(key).await?.is_some_and(|owner| owner.uid() == Some(uid.as_str())),
        };
        present.extend(exists.then_some(owner));
    }
    let orphan = references::Orphan::of(&object, |owner| !present.contains(owner));
    orphan.map(|orphan| orphan.missing).with_context(|| match present.first() {
        Some(owner) => format!("{key} is no orphan: its {owner} exists"),
        None if object.meta().is_deleting() => format!("{key} is no orphan: it is being deleted"),
        None => format!("{key} is no orphan: it has lost no owner"),
    })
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
