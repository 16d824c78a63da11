//! Snapshots, forks, sleep, and the runs that use them.

mod forks;
mod nodes;
mod runs;
mod sleep;
