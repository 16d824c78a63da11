//! Two kinds that no plane stores. They tell a planner which planes are synced and which workers are alive.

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
