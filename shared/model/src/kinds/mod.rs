//! The kinds that watchers publish and services cache. `table.rs` lists them, and each has a file with its spec and
//! status.
//!
//! The doc comments on those types become the descriptions in the CRDs: run `make generate` after changing one.

mod access;
mod access_policy;
mod access_request;
mod account;
mod account_quota;
mod any;
mod cluster;
mod cluster_request;
pub mod crd;
mod delivery;
pub(crate) mod key;
mod kind;
pub(crate) mod object;
mod presence;
mod provider_config;
mod refs;
mod requester;
mod scheduler_config;
mod space;
mod table;
mod template;

pub use access::*;
pub use access_policy::*;
pub use access_request::*;
pub use account::*;
pub use account_quota::*;
pub use any::*;
pub use cluster::*;
pub use cluster_request::*;
pub use delivery::*;
pub use kind::*;
pub use presence::*;
pub use provider_config::*;
pub use refs::*;
pub use requester::*;
pub use scheduler_config::*;
pub use space::*;
pub use template::*;

pub use crate::deprecated::kinds::*;

/// The phases of both kinds of request.
pub mod phase {
    /// Not decided, or not served yet.
    pub const PENDING: &str = "Pending";
    /// A ClusterRequest is assigned; an AccessRequest's kubeconfig works.
    pub const GRANTED: &str = "Granted";
    /// Not allowed.
    pub const DENIED: &str = "Denied";
}
