//! Runs an installation as the containers of `docker-compose.yml`.
//!
//! The state folder is a Docker volume, which the host cannot read. The host's BERTH_DIR holds only copies of the
//! credentials that people need. A command that changes the state folder, such as `berth user add`, is forwarded from
//! the host to the container `plane`, and the other containers pick the change up from the volume.
//!
//! | Container | Does | File |
//! |---|---|---|
//! | `setup` | Generates the credentials, and exits | `setup.rs` |
//! | `renewer` | Renews certificates, and copies credentials to the host | `setup.rs`, `export.rs` |
//! | `nats` | Runs the bus, and restarts it when its configuration changes | `bus.rs` |
//! | `plane` | Runs the planes' servers, and the tenant planes' watchers | `plane_container.rs`, `tenant_planes.rs` |
//! | `purge` | Removes the project and its clusters | `purge.rs` |

pub mod bus;
mod docker_socket;
pub mod export;
mod forward;
mod network;
mod ownership;
pub mod plane_container;
mod project;
pub mod purge;
mod router;
pub mod setup;
pub(crate) mod tenant_planes;
mod wait;

pub use docker_socket::check_docker_socket;
pub use forward::administer;
pub use project::{Project, Services};

pub use crate::state::location::is_plane_container;
