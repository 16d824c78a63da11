//! Berth's client for Kubernetes API servers.
//!
//! [`Api`] makes the calls, with `k8s-openapi`'s types for Kubernetes' own kinds and JSON for users' manifests.
//! [`Login`] reads and writes kubeconfigs.

mod api;
mod common;
mod connector;
mod deprecated;
mod discovery;
mod identity;
mod json;
mod list;
mod login;
#[cfg(test)]
mod mock;
pub mod node_agent;
mod own_kubeconfig;
mod path;
mod secret;
mod submission;
mod tls;
mod typed;
mod versioned;
mod watch;
pub mod web;

pub use api::{Api, Error};
pub use berth_model::json::{ObjectExt, ObjectMutExt};
pub use discovery::Discovery;
pub use identity::User;
pub use kube::config::{ExecConfig as ExecPlugin, ExecInteractiveMode};
pub use list::{Page, Pages};
pub use login::Login;
pub use own_kubeconfig::{Resolved, token_expiry};
pub use path::{Path, Resource};
pub use secret::{opaque_secret, secret_entries, secret_object, secret_value};
pub use submission::Submission;
pub use typed::{Scope, Typed, Watched};
pub use watch::WatchEvent;
