//! The planners alone: objects in, writes out. The scenarios cover what a real plane and cluster add.

mod account;
mod bundle;
mod cluster;
mod instance;
mod plane;
mod quota;
mod space;
mod stored_forms;
