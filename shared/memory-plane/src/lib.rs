//! Planes in memory, and a way to run planners on them. It does no I/O and reads no clock.
//!
//! | Type | Stands in for |
//! |---|---|
//! | [`Store`] | An API server: JSON objects, with Kubernetes' rules for versions, generations and finalizers |
//! | [`Planes`] | The planes with their watchers: a store, and the `state` stream of its changes |
//! | [`Runner`] | A service: one planner with its cache, work queue and timers |
//! | [`NamespaceController`] | Kubernetes' controller that empties a deleted namespace |
//!
//! [`settle`] runs controllers until they converge. There is no schema validation, defaulting or RBAC, and Secrets are
//! not kept. `berth-simulator` puts all of Berth's services on these planes.

mod controller;
mod namespaces;
mod planes;
mod runner;
mod store;
#[cfg(test)]
mod tests;

pub use controller::{Controller, NotSettled, settle};
pub use namespaces::NamespaceController;
pub use planes::{Planes, key_of};
pub use runner::{Counts, Runner};
pub use store::{Event, Store};
