//! Finds the installation's background processes by name, and waits for them to be ready.

use std::{net::SocketAddr, time::Duration};

use anyhow::bail;
use berth_host::Daemon;
use tokio::time::{Instant, sleep};

use crate::state::StateFolder;

/// How long a process has to exit before it is killed.
pub(super) const STOP_GRACE: Duration = Duration::from_secs(10);
const START_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);

/// The process of this name, running or not. Its pid file and its log are in the state folder.
pub fn daemon(state: &StateFolder, name: &str) -> Daemon {
    Daemon::new(name, &state.path.join("run"), &state.logs())
}

/// Repeats a check until it passes. It fails at once if the process exits.
pub(super) async fn await_ready(daemon: &Daemon, check: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let deadline = Instant::now() + START_TIMEOUT;
    while let Err(error) = check().await {
        daemon.check_running()?;
        if Instant::now() > deadline {
            bail!("{} is not ready after {}s: {error:#}", daemon.name, START_TIMEOUT.as_secs());
        }
        sleep(POLL).await;
    }
    Ok(())
}

/// Asks a service's `/readyz`.
pub async fn ask_ready(address: SocketAddr) -> anyhow::Result<()> {
    berth_host::ask_health(address, "/readyz").await
}
