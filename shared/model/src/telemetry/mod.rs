//! What Berth records about its own work.

pub mod audit;
pub mod history;
pub mod trace;
