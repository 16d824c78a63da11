//! Repairs that need an admin's decision, because the services never destroy or take over anything on a guess.
//!
//! An orphan is something whose owner is missing, as after a restore. It can be kept with [`adopt()`] or removed with
//! [`Destruction`]. A deletion that does not finish is either held by the [`brake`], or needs a [`ForcedDeletion`].
//! Each repair is written to the audit log as attempted before it is made, and as done after that.

mod admin;
mod adopt;
pub mod brake;
mod destroy;
mod force_delete;
mod object_name;
mod orphan;

pub use admin::{Admin, AdminOptions};
pub use adopt::{AdoptOptions, adopt};
pub use destroy::Destruction;
pub use force_delete::ForcedDeletion;
pub use object_name::ObjectName;
