//! Waits for another container. The containers share only files and the network, so waiting is done by polling.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How often a container looks for changes in the state folder.
pub const POLL: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(120);

/// Repeats a check until it passes. After the timeout, it fails with the check's last error.
pub async fn wait(check: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match check().await {
            Err(_) if Instant::now() < deadline => sleep(POLL / 4).await,
            result => return result,
        }
    }
}
