//! Checks that a worker's container can use Docker.

use std::os::unix::net::UnixStream;

/// Logs why a worker's container cannot use Docker, if it cannot. That is not fatal, since the other drivers still
/// work.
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
