//! Detects when the servers of a `local` cluster are running but unresponsive, and stops them so that they are
//! restarted.

use std::time::Duration;

use anyhow::bail;
use berth_host::{ControlPlane, Daemon, activity};
use berth_kube::Api;

/// How long servers that have failed a probe get to recover. On a busy host they may only be slow, and a restart would
/// add to the load.
const GRACE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(500);

/// Fails if the controller manager, the scheduler or the node simulator is suspended, as by SIGSTOP. The API server's
/// `/readyz` would not show that.
pub(super) fn check(plane: &ControlPlane) -> anyhow::Result<()> {
    let is_suspended = |daemon: &&Daemon| daemon.pid().is_some_and(activity::is_stopped);
    if let Some(daemon) = [&plane.controllers, &plane.scheduler, &plane.simulator].into_iter().find(is_suspended) {
        bail!("its {} is suspended, and will be restarted", daemon.name);
    }
    Ok(())
}

/// Stops a control plane that has been ready before, is unresponsive, and does not recover within [`GRACE`]. Its data
/// is kept.
pub(super) async fn stop_if_hung(plane: &ControlPlane) -> anyhow::Result<()> {
    if plane.version()?.is_none() {
        return Ok(());
    }
    let api = Api::new(&plane.admin()?).await?;
    let recovered = async {
        // Stop waiting if etcd or the API server has exited, because the caller then starts it again. If the other one
        // hangs too, the next attempt detects that.
        let both_run = || plane.etcd.pid().is_some() && plane.api_server.pid().is_some();
        while both_run() && (check(plane).is_err() || api.probe().await.is_err()) {
            tokio::time::sleep(POLL).await;
        }
    };
    if tokio::time::timeout(GRACE, recovered).await.is_err() {
        tracing::warn!("the servers at {} hang, and are restarted", api.endpoint().server);
        plane.stop().await?;
    }
    Ok(())
}
