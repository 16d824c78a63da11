//! What only an admin of the platform plane may do. These calls go straight to its API server: the bus would store an
//! imported cluster's credential, and would make a revocation wait behind other events.

mod bundle;
mod connection;
mod cordon;
mod drain;
mod grants;
mod import;
mod offboard;
mod own_account;

pub use bundle::BundleChange;
pub use connection::Platform;
pub use grants::GrantFilter;
pub use import::ImportOptions;
pub use offboard::Offboarded;
