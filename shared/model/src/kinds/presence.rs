//! The kinds that no plane stores. They tell a planner which planes are synced, which workers are alive, and what those
//! hold.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// What a watcher reports about its plane. Services act only on a synced plane.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlaneSpec {
    /// Whether the state stream holds all of the plane's objects.
    pub synced: bool,
    /// Why not.
    #[serde(default)]
    pub message: String,
}

/// A provider worker, as its heartbeats describe it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerSpec {
    /// Workers with the same host share the `local` driver's folder.
    pub host: String,
    /// Whether it has shut down, or missed too many heartbeats.
    pub gone: bool,
    /// Set only on a worker's entry for itself: it has listened for a whole timeout, so any worker that it has not
    /// heard from is dead.
    pub settled: bool,
}

/// What one worker has claimed, as the platform plane's watcher counts it. A worker caches only its own Clusters, and
/// knows the others' from this. Its namespace is the provider group, and its name the worker's id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct WorkerLoadSpec {
    /// How many Clusters.
    pub clusters: usize,
    /// How many of them take a slot, or wait for one, for their first driver operation.
    pub starting: usize,
    /// How many of them are under the brake.
    pub long_lived: usize,
    /// Only in the one named [`Self::GROUP`]: the profiles of all clusters that the group has claimed.
    pub profiles: BTreeSet<String>,
}

impl WorkerLoadSpec {
    /// The name of the one that is for a whole group, which no worker can have. If each worker's listed its own profiles,
    /// a profile could seem unused while its last cluster is handed over.
    pub const GROUP: &str = "all.workers";
}
