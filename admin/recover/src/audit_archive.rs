//! Makes sure that a backup has the newest entries of the audit log, which reach the platform plane a moment late.

use std::time::Duration;

use berth_bus::Bus;
use berth_install::{StateFolder, compose::bus::read_context};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(10);

/// Waits until the archive has all that the bus has now, and warns if it does not get there. With the bus stopped there
/// is nothing to wait for: a watcher archives the log as it stops.
pub async fn await_current(state: &StateFolder) {
    let current = async {
        let Ok(bus) = async { Bus::connect(&read_context(&state.bus_context())?).await }.await else { return Ok(()) };
        let log = bus.audit_log_as_admin().await?;
        let extent = log.extent().await?;
        while extent.first <= extent.last && log.archived().await?.is_none_or(|own| own.sequence < extent.last) {
            sleep(Duration::from_millis(100)).await;
        }
        anyhow::Ok(())
    };
    if !matches!(timeout(PATIENCE, current).await, Ok(Ok(()))) {
        berth_terminal::waiting("the backup may lack the audit log's newest entries. `berth doctor` says why");
    }
}
