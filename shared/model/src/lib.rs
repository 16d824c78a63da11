//! What Berth talks about, with no I/O.
//!
//! A [`Planner`] reads [`Object`]s through a [`View`] and returns a [`Plan`] of conditional
//! [`Write`]s. The [`Engine`] remembers what each plan read, and asks for a new one when that changes.

pub mod audit;
pub mod brake;
pub mod coverage;
pub mod crd;
mod deprecated;
pub mod duration;
mod key;
pub mod kinds;
pub mod manifest;
pub mod marks;
pub mod names;
pub mod node_access;
mod object;
mod quantity;
pub mod references;
pub mod seating;
mod selector;
mod state;
mod status;
pub mod trace;
pub mod version;
mod write;

pub use key::{BadName, Key, Label};
pub use kinds::{Any, Kind, Spec};
pub use object::{Meta, Object};
pub use quantity::{Amounts, Quantity, parse_amounts};
pub use selector::Selector;
pub use state::{Change, Engine, Fate, Known, Plan, Planner, Unknown, View};
pub use status::{Condition, Status, Verdict};
pub use write::{Audit, Failure, Op, Secret, Version, Write, Written};

/// A moment. Planners are given the time and never read a clock.
pub type Time = chrono::DateTime<chrono::Utc>;
