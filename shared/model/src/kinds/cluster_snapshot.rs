use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterRequest, ClusterSnapshot, Ref};
use crate::{Key, Kind, Time, duration, well_known};

/// A cluster's saved state, from which new clusters can start. The data is stored by the cluster's worker.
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
    /// The cluster to save. It is set once the scheduler has verified that the snapshot's owner may save it.
    pub source: Option<SnapshotSource>,
    /// The size of the saved data, in bytes.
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
    /// The scheduler has not yet found the request's cluster and verified that the snapshot's owner may save it.
    pub const PENDING: &str = "Pending";
    /// The cluster's worker is saving it, or is about to.
    pub const SAVING: &str = "Saving";
    /// Clusters can start from it.
    pub const READY: &str = "Ready";
    /// Saving failed. It is not retried, because the cluster's state may have changed since the snapshot was requested.
    pub const FAILED: &str = "Failed";
}

impl ClusterSnapshot {
    /// The key of its ClusterRequest; `None` if the name is not valid.
    pub fn request_key(&self) -> Option<Key> {
        Key::platform(Kind::ClusterRequest, self.key.namespace(), &self.spec.request).ok()
    }

    /// Whether a worker has yet to save it.
    pub fn is_being_saved(&self) -> bool {
        self.status.phase == snapshot_phase::SAVING && !self.meta.is_deleting()
    }

    /// When its time to live expires; `None` if `spec.ttl` does not parse, or is too long to represent.
    pub fn end(&self) -> Option<Time> {
        self.meta.creation_timestamp.checked_add_signed(duration::parse(&self.spec.ttl).ok()?)
    }
}

impl ClusterRequest {
    /// The key of the snapshot that the request asks to start from; `None` if it asks for none. `Some(None)` means that
    /// the snapshot cannot exist: the name is not valid, or the request is in a tenant plane.
    pub fn snapshot_key(&self) -> Option<Option<Key>> {
        let name = self.meta.annotation(well_known::SNAPSHOT).filter(|name| !name.is_empty())?;
        Some(
            Key::platform(Kind::ClusterSnapshot, self.key.namespace(), name)
                .ok()
                .filter(|_| self.key.plane().is_platform()),
        )
    }
}
