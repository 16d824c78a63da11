//! Gets an installation working again after something has gone wrong.
//!
//! | Module | Implements |
//! |---|---|
//! | [`doctor`] | `berth doctor` |
//! | [`logs`] | `berth logs` |
//! | [`backup`], [`restore`] | `berth backup`, `berth restore` |
//! | [`cluster_data`] | `berth backup --clusters`, and that part of a restore |
//! | [`unmanaged`] | The real clusters and the namespaces that `berth get orphans` lists |
//! | [`repair`] | `berth adopt`, `berth destroy`, `berth force-delete`, `berth confirm` |

mod audit_archive;
pub mod backup;
pub mod cluster_data;
pub mod doctor;
pub mod logs;
mod objects;
pub mod repair;
pub mod restore;
mod stored;
pub mod unmanaged;
