//! An installation that Docker Compose runs.
//!
//! Its state folder is a volume, and commands that change it run in the container `plane`. The other containers
//! follow: `nats` restarts its server when the configuration changes, and `renewer` copies the files that people need
//! to the host's BERTH_DIR. On the host, `berth` finds the project and passes such commands on.

pub mod bus;
pub mod export;
mod forward;
pub mod planes;
mod project;
pub mod purge;
pub mod router;
pub mod setup;

use std::{
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::Duration,
};

pub use project::{Project, Services};
use tokio::time::{Instant, sleep};

use crate::Home;

/// The platform plane's name on Compose's network.
pub const PLANE_HOST: &str = "plane";
/// Set in the container `plane` alone: BERTH_DIR, as the host knows it.
const HOST_FOLDER: &str = "BERTH_COMPOSE_DIR";
const POLL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(120);

/// Whether this process runs in the container `plane`.
pub fn is_plane_container() -> bool {
    std::env::var_os(HOST_FOLDER).is_some()
}

/// Where the user finds a file of the state folder.
pub fn path_on_host(home: &Home, path: &Path) -> PathBuf {
    match (std::env::var_os(HOST_FOLDER), path.strip_prefix(&home.folder)) {
        (Some(folder), Ok(relative)) => Path::new(&folder).join(relative),
        _ => path.into(),
    }
}

/// Runs a command that changes the state folder in the place where that folder is.
pub async fn administer(home: &Home, command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    if Project::is_exported_to(home) {
        return forward::this_command(home).await;
    }
    command.await?;
    if is_plane_container() { export::refresh(home).await } else { Ok(()) }
}

/// Tells why a worker's container cannot use Docker, if so. It can still serve the other drivers.
pub fn check_docker_socket() {
    if std::env::var_os("DOCKER_HOST").is_none()
        && let Err(error) = UnixStream::connect("/var/run/docker.sock")
    {
        tracing::error!(
            "the docker driver cannot use Docker's socket: {error}. Set BERTH_DOCKER_SOCKET to its path where the \
             engine runs, and run `docker compose up --wait`. Rootless Docker has $XDG_RUNTIME_DIR/docker.sock; \
             Colima and Docker Desktop have /var/run/docker.sock"
        );
    }
}

/// Waits for another container to catch up, and fails with the check's last error if it does not.
async fn wait(check: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match check().await {
            Err(_) if Instant::now() < deadline => sleep(POLL / 4).await,
            result => return result,
        }
    }
}
