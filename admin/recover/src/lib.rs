//! Gets an installation working again after something has gone wrong.
//!
//! | Module | Behind |
//! |---|---|
//! | [`doctor`] | `berth doctor` |
//! | [`logs`] | `berth logs` |
//! | [`backup`], [`restore`] | `berth backup`, `berth restore` |
//! | [`unmanaged`] | The real clusters that `berth get orphans` lists |
//! | [`repair`] | `berth adopt`, `berth destroy`, `berth force-delete`, `berth confirm` |

mod audit_archive;
pub mod backup;
pub mod doctor;
pub mod logs;
mod objects;
pub mod repair;
pub mod restore;
pub mod unmanaged;
