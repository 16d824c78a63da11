//! Finishes the deletion of a Cluster whose real cluster will not come back. Only the planes are changed.

use anyhow::{bail, ensure};
use berth_kube::Resource;
use berth_model::{Key, kinds::*, well_known};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde_json::json;

use super::{
    admin::{Admin, has_uid},
    object_name::ObjectName,
};

/// A planned forced deletion: a Cluster and all that depends on it. Nothing is removed until [`Self::execute`].
pub struct ForcedDeletion {
    /// The Cluster.
    pub cluster: Cluster,
    /// The ClusterRequests that are bound to the Cluster, with their uids. They are deleted too, or the scheduler would
    /// give them a new, empty cluster of the old name.
    requests: Vec<(Key, String)>,
    /// The tenants whose plane cannot be reached.
    unreachable: Vec<Tenant>,
    spaces: Vec<Space>,
    accesses: Vec<Access>,
    deliveries: Vec<Delivery>,
}

impl ForcedDeletion {
    /// Changes nothing. Fails if the Cluster is not being deleted, or is protected.
    pub async fn plan(admin: &Admin<'_>, name: &ObjectName) -> anyhow::Result<Self> {
        let cluster: Cluster = admin.find(name).await?;
        let (key, meta, protected) = (&cluster.key, &cluster.meta, well_known::PROTECTED);
        ensure!(meta.is_deleting(), "{key} is not being deleted. Delete it first, and force only if that does not end");
        ensure!(!meta.flag(protected), "{key} is protected. Remove {protected} from it first");

        let mut spaces: Vec<Space> = admin.list("").await?;
        spaces.retain(|space| space.is_space() && space.cluster_key().as_ref() == Some(key));
        let mut accesses: Vec<Access> = admin.list(key.namespace()).await?;
        accesses.retain(|access| access.spec.cluster_uid == meta.uid);
        let mut deliveries: Vec<Delivery> = admin.list(key.namespace()).await?;
        deliveries.retain(|delivery| delivery.spec.cluster_uid == meta.uid);
        let (mut requests, mut unreachable) = (Vec::new(), Vec::new());
        for tenant in cluster.tenants() {
            match admin.request_of(&tenant).await {
                Ok(request) => requests.extend(request.map(|request| (request, tenant.uid))),
                Err(_) => unreachable.push(tenant),
            }
        }
        Ok(Self { cluster, requests, unreachable, spaces, accesses, deliveries })
    }

    /// Describes each thing that is removed from the planes together with the Cluster.
    pub fn removed(&self) -> Vec<String> {
        let requests = self.requests.iter().map(|(key, _)| format!("{key} in plane {}", key.plane()));
        let spaces = self.spaces.iter().map(|space| format!("the space {}", space.key.name()));
        let rest = format!("{} grants, {} Deliveries and its credential", self.accesses.len(), self.deliveries.len());
        requests.chain(spaces).chain([rest]).collect()
    }

    /// Describes each thing that Berth will not clean up.
    pub fn left_behind(&self) -> Vec<String> {
        let cluster = &self.cluster;
        let server = cluster.status.detail.api_server.as_ref().map(|url| format!(" at {url}")).unwrap_or_default();
        let identity = cluster.meta.annotation(well_known::IDENTITY).unwrap_or(cluster.key.name());
        let mut left = vec![format!("the real cluster {identity}{server}, if it still exists")];
        left.extend(self.spaces.iter().map(|space| format!("the namespace {}, of a space", space.key.name())));
        for access in &self.accesses {
            let (Requester { plane, namespace, name, .. }, spec) = (&access.spec.request, &access.spec);
            let request = format!("{namespace}/{name} in plane {plane}");
            left.push(match (&spec.home_namespace, access.status.detail.token_expires_at) {
                (Some(home_namespace), _) if spec.is_namespace_only() => {
                    format!("the namespace {home_namespace}, of the request {request}")
                }
                (_, Some(end)) => {
                    format!("the account and roles of {request}, whose token works until {}", end.format("%FT%TZ"))
                }
                _ => format!("the roles of {request}, which were not revoked"),
            });
        }
        for DeliveredObject { kind, namespace, name, .. } in
            self.deliveries.iter().flat_map(|delivery| &delivery.status.detail.objects)
        {
            let name = if namespace.is_empty() { name.clone() } else { format!("{namespace}/{name}") };
            left.push(format!("{kind} {name}, which was delivered"));
        }
        left.extend(self.unreachable.iter().map(|Tenant { plane, uid }| {
            format!("the ClusterRequest with uid {uid} in plane {plane}, which cannot be asked. Delete it there")
        }));
        left
    }

    /// Removes the Cluster. If this is interrupted, it can be planned and run again.
    pub async fn execute(&self, admin: &Admin<'_>) -> anyhow::Result<()> {
        let (cluster, key, uid) = (&self.cluster, &self.cluster.key, &self.cluster.meta.uid);
        // The list is truncated, so that the entry fits into a message on the bus.
        let cause =
            format!("an admin ends its deletion by force. Left behind: {:.60000}", self.left_behind().join("; "));
        admin.audit("forced", key, &cause).await?;
        // Suspend the Cluster first. Otherwise a worker that can still reach the real cluster would carry out the
        // deletions below, and destroy data in it.
        admin.patch(cluster, |_| json!({"metadata": {"annotations": {well_known::OPERATION: "ignore"}}})).await?;
        for (request, uid) in &self.requests {
            admin.plane(request.plane()).await?.delete_if(&request.into(), has_uid(uid)).await?;
        }
        for space in &self.spaces {
            admin.delete(space).await?;
        }
        let credential =
            Resource::SECRETS.object(well_known::SYSTEM_NAMESPACE, &berth_watcher::credential_name(key, uid));
        admin.platform.delete_if(&credential, Preconditions::default()).await?;
        // Remove the finalizers last, so that a second attempt after an interruption still finds the Cluster. Once it
        // is gone, the services remove its Accesses and Deliveries.
        admin.remove_finalizers(cluster).await?;
        admin.audit_done().await?;
        if let Some(held) = admin.get::<ClusterSpec>(key).await?.filter(|held| held.meta.uid == *uid) {
            bail!(
                "Berth has let go of {key}, and others' finalizers still hold it: {}",
                held.meta.finalizers.join(", ")
            );
        }
        Ok(())
    }
}
