//! Lists, explains and bulk-edits the objects of all planes.
//!
//! A [`Source`] reads the bus's `state` stream into a [`Fleet`], so an admin sees exactly what the services see, with
//! no connection to each plane. The other modules compute their answers from that snapshot.
//!
//! | Command | Modules |
//! |---|---|
//! | `berth get` | [`select`] finds the objects, [`list`] collects them, [`table`] makes rows of them |
//! | `berth tree` | [`tree`] |
//! | `berth explain` | [`explain`] |
//! | `berth events` | [`events`] |
//! | `berth label`, `annotate` and `delete` | [`bulk`], the only module that writes to a plane |

pub mod bulk;
mod crds;
pub mod events;
pub mod explain;
#[cfg(test)]
mod fixtures;
mod fleet;
mod heartbeats;
pub mod list;
pub mod names;
mod printable;
pub mod redact;
pub mod select;
mod source;
mod status;
pub mod table;
pub mod tree;
mod warnings;

pub use fleet::{Fleet, Worker, is_listed};
pub use printable::Printable;
pub use source::{Source, Update};
pub use status::{Health, ObjectStatus};
pub use warnings::SyncWarnings;
