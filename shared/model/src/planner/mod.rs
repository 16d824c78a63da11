//! The contract between a pure planner and the cache of the `state` stream.
//!
//! Start at `plan.rs`, which a service implements. `view.rs` is what it reads and `write.rs` what it returns.
//! `engine.rs` decides when it is called, and `priority.rs` when its plan may start.

pub(crate) mod change;
pub(crate) mod engine;
mod object_writes;
mod objects;
pub(crate) mod plan;
pub(crate) mod priority;
mod sets;
mod store;
#[cfg(test)]
mod tests;
pub(crate) mod view;
pub(crate) mod write;
