//! The data of the clusters that Berth runs, in a backup and in a restore. How each driver's data is read and written
//! is in `berth_provider::drivers::saved`.

pub(crate) mod file;
mod inventory;
mod outcome;
mod put_back;
mod save;

pub(crate) use put_back::StagedRestore;
pub use save::{Summary, save, save_as};
