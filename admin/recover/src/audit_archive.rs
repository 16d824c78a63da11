//! Makes sure that a backup has the newest entries of the audit log. They are written to the bus first, and archived in
//! the platform plane a moment later.

use std::time::Duration;

use berth_bus::Bus;
use berth_install::{StateFolder, compose::bus::read_context};
use tokio::time::{sleep, timeout};

const ARCHIVE_TIMEOUT: Duration = Duration::from_secs(10);

/// Waits until the archive has every entry that is on the bus now, and warns on a timeout. If the bus is stopped there
/// is nothing to wait for, because the watcher archives the log when it shuts down.
pub async fn await_current(state: &StateFolder) {
    let current = async {
        let Ok(bus) = async { Bus::connect(&read_context(&state.bus_context())?).await }.await else { return Ok(()) };
        let log = bus.audit_log_as_admin().await?;
        let extent = log.extent().await?;
        while extent.first <= extent.last
            && log.archived().await?.is_none_or(|archived| archived.sequence < extent.last)
        {
            sleep(Duration::from_millis(100)).await;
        }
        anyhow::Ok(())
    };
    if !matches!(timeout(ARCHIVE_TIMEOUT, current).await, Ok(Ok(()))) {
        berth_terminal::waiting("the backup may lack the audit log's newest entries. `berth doctor` says why");
    }
}
