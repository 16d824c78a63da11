//! Runs an installation as background processes on this host, which is what `berth up` does.

pub(crate) mod daemons;
pub(crate) mod local_clusters;
pub(crate) mod nats;
pub(crate) mod node_image;
pub mod renewal;
pub(crate) mod services;
pub mod supervisor;
pub mod tools;
