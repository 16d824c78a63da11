//! Removes an orphan with its data.

use anyhow::ensure;
use berth_model::{
    Key, Kind,
    kinds::{Cluster, Tenancy, Tenant},
    well_known,
};

use super::{
    admin::Admin,
    object_name::ObjectName,
    orphan::{Orphan, unbind_patch},
};

/// The planned removal of an orphan. Nothing is removed until [`Self::execute`].
pub struct Destruction {
    /// What would be removed, in words.
    pub description: String,
    /// The object that the audit log names.
    key: Key,
    orphan: Orphan,
}

impl Destruction {
    /// Changes nothing. Fails if the object has an owner, or is protected.
    pub async fn plan(admin: &Admin<'_>, name: &ObjectName) -> anyhow::Result<Self> {
        let orphan = Orphan::find(admin, name).await?;
        let (key, description) = match &orphan {
            Orphan::Unmanaged(cluster) => {
                ensure!(
                    cluster.driver != "other",
                    "only a worker can run {}. Run `berth adopt stray/{}`, and delete its Cluster",
                    cluster.place,
                    cluster.identity
                );
                let object = cluster.object.as_deref().and_then(|object| object.split_once('/'));
                let (namespace, name) = object.unwrap_or(("clusters", &cluster.identity));
                (Key::platform(Kind::Cluster, namespace, name)?, format!("the unmanaged cluster in {}", cluster.place))
            }
            Orphan::Cluster(cluster, missing) if is_still_needed(cluster, missing) => {
                let key = &cluster.key;
                (key.clone(), format!("the bindings of {} missing requests to {key}, which stays", missing.len()))
            }
            Orphan::Cluster(cluster, _) => {
                let (key, protected) = (&cluster.key, well_known::PROTECTED);
                ensure!(!cluster.meta.flag(protected), "{key} is protected. Remove {protected} from it first");
                (key.clone(), format!("{key} and its real cluster"))
            }
            Orphan::TenantNamespace(access) => {
                let namespace = access.spec.home_namespace.as_deref().unwrap_or_default();
                (access.key.clone(), format!("the namespace {namespace} in {}", access.spec.cluster))
            }
            Orphan::Delivery(delivery) => {
                (delivery.key.clone(), format!("the objects of {} in {}", delivery.key, delivery.spec.cluster))
            }
            Orphan::Space(space) => (space.key.clone(), format!("the space {} with its workloads", space.key.name())),
            Orphan::StrayNamespace(cluster, stray) => {
                (cluster.key.clone(), format!("the namespace {} in {}, with its workloads", stray.name, cluster.key))
            }
        };
        Ok(Self { description, key, orphan })
    }

    /// Returns `true` if the orphan is gone already, and `false` if its deletion is now up to the services.
    pub async fn execute(self, admin: &Admin<'_>) -> anyhow::Result<bool> {
        admin.audit("discarded", &self.key, &format!("an admin removes {}", self.description)).await?;
        berth_terminal::acting(format!("removing {}", self.description));
        match &self.orphan {
            Orphan::Unmanaged(cluster) => cluster.destroy(&admin.state.path).await?,
            Orphan::Cluster(cluster, missing) => {
                if !is_still_needed(cluster, missing) {
                    admin.delete(cluster).await?;
                }
                admin.patch(cluster, |latest| unbind_patch(latest, missing)).await?;
            }
            Orphan::TenantNamespace(access) => admin.delete(access).await?,
            Orphan::Delivery(delivery) => admin.delete(delivery).await?,
            Orphan::Space(space) => admin.delete(space).await?,
            Orphan::StrayNamespace(cluster, stray) => {
                admin.decide(Some(cluster.key.clone()), &stray.name, &stray.deletion_annotation()).await?
            }
        }
        admin.audit_done().await?;
        Ok(matches!(self.orphan, Orphan::Unmanaged(_)))
    }
}

/// Whether a Cluster must stay once its missing tenants are unbound: it has other tenants or spaces, or is a Shared one
/// that is meant to outlive its requests.
fn is_still_needed(cluster: &Cluster, missing: &[Tenant]) -> bool {
    let ends_with_its_requests = cluster.spec.tenancy == Tenancy::Exclusive
        || cluster.is_warm()
        || cluster.meta.label(well_known::DELETE_WITHOUT_REQUESTS) == Some("true");
    cluster.tenants().count() > missing.len()
        || cluster.meta.has_finalizer(well_known::SPACES_FINALIZER)
        || !ends_with_its_requests
}

#[cfg(test)]
mod tests {
    use berth_model::{DnsLabel, kinds::ClusterSpec};

    use super::*;

    #[test]
    fn a_cluster_that_others_use_is_not_destroyed_with_its_missing_tenant() {
        let tenant = |uid: &str| Tenant { plane: DnsLabel::platform(), uid: uid.into() };
        let is_needed = |tenancy, is_disposable: bool, other_finalizer: Option<String>| {
            let key = Key::platform(Kind::Cluster, "clusters", "a").unwrap();
            let mut cluster = Cluster::local(key, ClusterSpec { tenancy, ..ClusterSpec::default() });
            cluster.meta.finalizers = other_finalizer.into_iter().chain([tenant("gone").finalizer()]).collect();
            cluster.meta.labels.insert(well_known::DELETE_WITHOUT_REQUESTS.into(), is_disposable.to_string());
            is_still_needed(&cluster, &[tenant("gone")])
        };
        assert!(!is_needed(Tenancy::Exclusive, false, None));
        assert!(!is_needed(Tenancy::Shared, true, None));
        assert!(is_needed(Tenancy::Shared, false, None));
        assert!(is_needed(Tenancy::Shared, true, Some(tenant("other").finalizer())));
        assert!(is_needed(Tenancy::Shared, true, Some(well_known::SPACES_FINALIZER.into())));
    }
}
