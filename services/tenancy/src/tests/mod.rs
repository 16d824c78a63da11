//! Tests the planners in isolation: objects in, writes out. The scenarios in `tests/` cover them with a real plane and
//! cluster.

mod account;
mod bundle;
mod cluster;
mod instance;
mod plane;
mod quota;
mod space;
mod stored_forms;
