//! Uses a Berth installation from a Rust program. The `berth` command line is built on it.
//!
//! A [`Client`] acts as one user, through the bus or through a plane's API server. It publishes manifests, requests
//! clusters and access, and approves others' requests. [`Platform`] has what only an admin may do.
//!
//! Dropping a call's future only stops the waiting. What the call has stored by then stays.
//!
//! This is `examples/request.rs`:
//!
//! ```no_run
#![doc = include_str!("../examples/request.rs")]
//! ```

mod access;
mod approval;
mod break_glass;
mod changes;
mod client;
mod cluster;
mod deprecated;
mod identity;
mod logs;
mod manifests;
mod operation;
mod platform;
mod progress;
mod snapshot;
mod ttl;

pub use access::Grant;
pub use approval::Review;
pub use berth_bus::{
    Context as BusContext,
    events::{Action, ObjectReport, Report},
    fetch::{FetchError, Fetched},
};
pub use break_glass::AccessOptions;
pub use client::Client;
pub use cluster::{ClusterOptions, GrantedCluster};
#[allow(deprecated)]
pub use deprecated::Miss;
pub use platform::{BundleChange, GrantFilter, ImportOptions, Offboarded, Platform};
pub use progress::Progress;
pub use ttl::{Expiry, Extension};
