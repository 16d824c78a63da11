//! Prepares a plane: the API server that holds Berth's objects.
//!
//! A plane is either Berth's *own*, whose etcd and kube-apiserver Berth runs, or *external*. `setup.rs` installs the
//! same CRDs and policies in both. The policies that are the same everywhere are YAML files in `deploy/policies`, which
//! `policies.rs` embeds. `rbac.rs` builds the roles and bindings that depend on the installation.

pub mod defaults;
pub(crate) mod issuers;
mod namespaces;
mod own;
pub(crate) mod policies;
pub(crate) mod rbac;
mod routing;
pub(crate) mod service_accounts;
pub(crate) mod setup;
pub mod views;

pub use namespaces::{ensure_namespace, ensure_not_a_space};
pub(crate) use own::{start, write_kubeconfigs};
pub use rbac::team_account;
