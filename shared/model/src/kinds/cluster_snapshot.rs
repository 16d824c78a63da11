use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterRequest, ClusterSnapshot, Ref};
use crate::{Key, Kind, Time, duration, well_known};

/// A saved cluster, from which others can start. Its data stays with the cluster's worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterSnapshotSpec {
    /// The ClusterRequest, in the same namespace, whose cluster is saved.
    #[schemars(length(min = 1, max = 253), extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "request is immutable"}]))]
    pub request: String,
    /// How long after its creation it is deleted.
    #[serde(default = "ClusterSnapshotSpec::default_ttl")]
    #[schemars(pattern(r"^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$"))]
    pub ttl: String,
}

impl ClusterSnapshotSpec {
    /// The time to live of a snapshot that names none.
    pub fn default_ttl() -> String {
        "7d".into()
    }
}

/// What was saved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterSnapshotStatus {
    /// The cluster. It is set once its owner is known to be allowed to save it.
    pub source: Option<SnapshotSource>,
    /// The bytes that it takes.
    pub size: Option<i64>,
    /// When it will be deleted.
    pub expires_at: Option<Time>,
}

/// The cluster of which a snapshot is made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SnapshotSource {
    /// The Cluster.
    pub cluster: Ref,
    /// Its uid.
    pub cluster_uid: String,
    /// The real cluster's name.
    pub identity: String,
    /// The provider group whose workers have the data.
    pub provider: String,
    /// The driver: local or docker.
    pub driver: String,
    /// For the local driver, the host that has the data.
    pub host: Option<String>,
    /// How many nodes it has, real or simulated.
    pub nodes: u32,
    /// The Kubernetes version that it runs.
    pub kubernetes_version: String,
}

/// The phases of a ClusterSnapshot.
pub mod snapshot_phase {
    /// The scheduler has not found a cluster that it may save.
    pub const PENDING: &str = "Pending";
    /// It is with the cluster's worker.
    pub const SAVING: &str = "Saving";
    /// Clusters can start from it.
    pub const READY: &str = "Ready";
    /// It was not saved. That is not tried again, since the cluster has moved on.
    pub const FAILED: &str = "Failed";
}

impl ClusterSnapshot {
    /// The key of its ClusterRequest; `None` if no object can have that name.
    pub fn request_key(&self) -> Option<Key> {
        Key::platform(Kind::ClusterRequest, self.key.namespace(), &self.spec.request).ok()
    }

    /// Whether a worker has yet to save it.
    pub fn is_being_saved(&self) -> bool {
        self.status.phase == snapshot_phase::SAVING && !self.meta.is_deleting()
    }

    /// When its time to live ends; `None` if that is centuries away.
    pub fn end(&self) -> Option<Time> {
        self.meta.creation_timestamp.checked_add_signed(duration::parse(&self.spec.ttl).ok()?)
    }
}

impl ClusterRequest {
    /// The snapshot that it asks to start from, if it asks. The inner `None` is for a name that no snapshot in its
    /// namespace and plane can have.
    pub fn snapshot_key(&self) -> Option<Option<Key>> {
        let name = self.meta.annotation(well_known::SNAPSHOT).filter(|name| !name.is_empty())?;
        Some(
            Key::platform(Kind::ClusterSnapshot, self.key.namespace(), name)
                .ok()
                .filter(|_| self.key.plane().is_platform()),
        )
    }
}
