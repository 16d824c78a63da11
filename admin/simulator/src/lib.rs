//! Runs all of Berth's planners on planes in memory, with simulated drivers and clusters.
//!
//! The scheduler, the access-granter, the tenancy service and the provider's workers decide with the code that they run
//! in production. Only what reaches beyond the planes is simulated: `jobs.rs` assumes that drivers and clusters carry
//! out every operation, and Helm charts are not rendered. `berth diff` uses this crate for its previews.
//!
//! The planes themselves are in `berth-memory-plane`, where one service's tests can use them without the others.

pub mod growth;
mod jobs;
mod simulator;
#[cfg(test)]
mod tests;
mod workers;

pub use berth_memory_plane::{Counts, NotSettled, Planes, Store};
pub use simulator::{ServiceCounts, Simulator};
