//! A worker's decisions. They are pure, so that `berth-simulator` can run them with simulated drivers and clusters.
//!
//! Start at `planner.rs`, which hands each task to its own file. What needs I/O is returned as a [`Job`]. [`status`],
//! `progress` and [`teardown`] have the decisions that are taken while a job runs.

mod accesses;
mod claims;
mod clusters;
mod deliveries;
mod index;
mod job;
mod planner;
mod profiles;
pub(crate) mod progress;
mod provider;
pub(crate) mod sleep;
mod snapshots;
pub mod status;
pub mod teardown;
#[cfg(test)]
mod tests;
pub(crate) mod versions;

pub(crate) use accesses::is_narrowed;
pub(crate) use claims::identity;
pub use index::{Term, View};
pub use job::{DeliveryJob, Job, Offer};
pub use planner::Task;
pub use provider::Provider;
