//! Previews what publishing manifests would do, and changes nothing. This crate implements `berth diff`.
//!
//! 1. [`DryRun`] asks the real plane what it would store for each manifest. Each answer is a [`Proposal`].
//! 2. [`Preview::simulate`] copies the fleet into `berth-simulator`, applies the proposals there, and lets the services
//!    run until they have converged.
//! 3. The differences between the copy before and after are the [`Effect`]s.

mod compare;
mod dry_run;
mod effect;
mod fields;
mod preview;
mod proposal;
#[cfg(test)]
mod tests;

pub use dry_run::DryRun;
pub use effect::{Effect, ObjectRef, Verb};
pub use fields::FieldChange;
pub use preview::Preview;
pub use proposal::{Action, Proposal};
