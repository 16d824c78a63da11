//! What an admin can do to an installation, as one function for each command.
//!
//! A function that changes the state folder takes its lock, so the caller must not hold it. Under Compose, wrap those
//! that add or remove something in [`compose::administer`](crate::compose::administer).

mod down;
mod foreground;
mod groups;
mod planes;
mod ports;
mod status;
mod teams;
mod up;

pub use down::down;
pub use foreground::up_in_foreground;
pub use groups::{add_group, remove_group};
pub use planes::{add_external_plane, add_own_plane, remove_plane};
pub use ports::PortOptions;
pub use status::{ProcessStatus, Status, status};
pub use teams::{TeamFiles, add_team, audit_user, remove_team};
pub use up::{BusOptions, UpOptions, init, scale, up};
