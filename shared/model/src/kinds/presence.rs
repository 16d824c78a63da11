//! Two kinds that no plane stores: they say who is there.

use serde::{Deserialize, Serialize};

/// A watcher's word on its plane. Services act only on a synced plane.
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
    /// Whether it has said goodbye or fallen silent.
    pub gone: bool,
    /// For the listening worker itself: it has listened for a whole timeout, so whoever it has not heard is dead.
    pub settled: bool,
}
