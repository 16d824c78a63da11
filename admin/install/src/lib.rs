//! Sets up and runs an installation of Berth, on a host or under Docker Compose.
//!
//! Start reading at [`operations`], which has one function for each command. Each part below uses only those that are
//! listed after it.
//!
//! | Part | Job |
//! |---|---|
//! | [`operations`] | `up`, `down`, `status`, and adding or removing planes, teams and worker groups |
//! | [`generate`] | Writes the CRDs, the computed RBAC and the kinds' reference pages into a checkout |
//! | [`processes`] | Reaches the running bus and services, whichever of the next two parts runs them |
//! | [`compose`] | Runs an installation as containers |
//! | [`host`] | Runs an installation as processes on this host |
//! | [`plane`] | Prepares a plane: CRDs, RBAC, admission policies, service accounts and the first purposes |
//! | [`bus`] | Writes the NATS server's configuration, and a bus context for each service and user |
//! | [`state`] | The state folder, and the settings in it |
//!
//! The planes' RBAC and admission policies can be read as YAML in `deploy/policies`.

pub mod bus;
pub mod compose;
pub mod generate;
pub mod host;
pub mod operations;
pub mod plane;
pub mod processes;
pub mod state;

pub use host::renewal;
pub use plane::views;
pub use state::{ExternalBus, Hosting, NodeSettings, Settings, StateFolder, User};
