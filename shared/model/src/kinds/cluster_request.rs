use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cluster, ClusterRequest, Endpoint, Ref, Tenancy, Tenant};
use crate::{Key, Time, well_known};

/// Asks for a cluster by purpose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "spec is immutable"}]))]
pub struct ClusterRequestSpec {
    /// One of the purposes in the SchedulerConfig.
    #[schemars(length(min = 1))]
    pub purpose: String,
    /// If true, a deleted request stays until the cluster deleted with it is gone. Default: true only if Exclusive.
    pub wait_for_cluster_deletion: Option<bool>,
}

/// What the scheduler decided.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRequestStatus {
    /// The assigned Cluster, in the platform plane. It never changes.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "cluster is immutable"}]))]
    pub cluster: Option<Ref>,
    /// When the request will be deleted.
    pub expires_at: Option<Time>,
    /// When the request's time to live expires. It is set only while a lease makes expiresAt earlier than that.
    pub ttl_ends_at: Option<Time>,
    /// Its position, from 1, in the queue of a purpose that has reached maxClusters. Only the first 50 get one.
    pub queue_position: Option<i64>,
    /// The URLs of its Exclusive cluster's published ports. They are set before access is granted.
    pub endpoints: Option<Vec<Endpoint>>,
}

impl ClusterRequestStatus {
    /// The latest time at which the request can expire, assuming that its lease, if any, is always renewed.
    pub fn latest_end(&self) -> Option<Time> {
        self.ttl_ends_at.or(self.expires_at)
    }

    /// The endpoints to show in the status of a request for this cluster. There are none for a Shared cluster, whose
    /// ports belong to no single tenant.
    pub fn endpoints_of(cluster: &Cluster) -> Option<Vec<Endpoint>> {
        let ports: Vec<Endpoint> = cluster.published_ports().cloned().collect();
        (cluster.spec.tenancy == Tenancy::Exclusive && !ports.is_empty()).then_some(ports)
    }
}

impl ClusterRequest {
    /// The name of the Account that it is made for.
    pub fn account(&self) -> Option<&str> {
        self.meta.annotation(well_known::FOR_ACCOUNT).filter(|account| !account.is_empty())
    }

    /// Whether its owner has named this user as one who may ask for access to its cluster.
    pub fn is_shared_with(&self, user: &str) -> bool {
        let mut shared_with =
            self.meta.annotation(well_known::SHARED_WITH).into_iter().flat_map(|users| users.split(','));
        shared_with.any(|listed| well_known::is_same_user(listed.trim(), user))
    }

    /// The request's plane and uid, by which a Cluster's finalizer binds it.
    pub fn tenant(&self) -> Tenant {
        Tenant { plane: self.key.plane().clone(), uid: self.meta.uid.clone() }
    }

    /// The Cluster that the scheduler has assigned, as recorded in `status.cluster`. That field can be set only once,
    /// so writing it commits the assignment. A tenant plane can write anything there, so check
    /// [`Cluster::binds`](super::Cluster::binds) before granting access to the cluster.
    pub fn assigned_cluster(&self) -> Option<Key> {
        self.status.detail.cluster.as_ref()?.cluster()
    }
}
