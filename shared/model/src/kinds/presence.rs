//! The kinds that no plane stores. They tell a planner which planes are synced, which workers are alive, and how many
//! clusters each worker has claimed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// What a watcher reports about its plane. Services act only on a synced plane.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlaneSpec {
    /// Whether the state stream holds all of the plane's objects.
    pub synced: bool,
    /// Why the plane is not synced.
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
    /// Set only on a worker's entry for itself. It means that the worker has listened for a full heartbeat timeout, so
    /// it can treat any worker that it has not heard from as dead.
    pub settled: bool,
}

/// A summary of the Clusters that one worker has claimed, computed by the platform plane's watcher. A worker caches
/// only its own Clusters, so this is how it learns the other workers' load. The object's namespace is the provider
/// group, and its name is the worker's id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct WorkerLoadSpec {
    /// How many Clusters.
    pub clusters: usize,
    /// How many of them are being created, or are waiting for a free slot in the worker to be created.
    pub starting: usize,
    /// How many of them are protected or long-lived, so that the mass-deletion brake counts them.
    pub long_lived: usize,
    /// Set only in the WorkerLoad named [`Self::GROUP`]: the profiles of all clusters that the group has claimed.
    pub profiles: BTreeSet<String>,
}

impl WorkerLoadSpec {
    /// The name of the WorkerLoad that describes a whole provider group. It has a dot, so no worker can have this id.
    /// The profiles are listed for the group, because with one list per worker a profile could appear unused while its
    /// last cluster moves from one worker to another.
    pub const GROUP: &str = "all.workers";
}
