//! Servers as processes on one Linux host. Planes and `local` clusters are both made of these.

pub mod activity;
mod archive;
mod commands;
pub mod container;
mod control_plane;
mod daemon;
mod deprecated;
mod etcd;
pub mod files;
mod health;
pub mod lifetime;
mod listen;
mod liveness;
pub mod logs;
mod pki;
mod ports;
mod server_options;
mod sleep;
pub mod snapshot;
mod store;
mod supervise;
mod tools;
pub mod wake_proxy;

pub use archive::{Archive, SavedPlane};
pub use commands::{Flags, Flavour, UserValidationRule, authentication};
pub use control_plane::ControlPlane;
pub use daemon::Daemon;
pub use etcd::Entry;
pub use health::ask_health;
pub use listen::Listen;
pub use pki::{Authority, Pair};
pub use ports::{PortRange, check_free, free_port, random_port};
pub use server_options::ServerOptions;
pub use tools::{Kubernetes, find_program};

/// A random secret of 122 bits. It starts with a letter, so that a configuration parser cannot read it as a number.
pub fn random_secret() -> String {
    format!("s{}", uuid::Uuid::new_v4().simple())
}
