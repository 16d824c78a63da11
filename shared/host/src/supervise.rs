//! Keeps a control plane running in a container, where no worker can restart its processes.

use std::time::{Duration, Instant};

use crate::{ControlPlane, lifetime};

impl ControlPlane {
    /// Calls `start` whenever one of the servers is down, rotates their logs, and renews the certificates before they
    /// expire. `renew_more` renews the caller's own certificates at the same time. It returns only if `start` fails.
    pub async fn supervise(
        &self,
        start: impl AsyncFn() -> anyhow::Result<()>,
        renew_more: impl Fn() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        loop {
            start().await?;
            eprintln!("✔ the control plane is ready");
            let (mut renewed, has_scheduler) = (Instant::now(), self.scheduler.pid().is_some());
            while self.is_running() && has_scheduler == self.scheduler.pid().is_some() {
                if renewed.elapsed() > lifetime::check_interval() {
                    renewed = Instant::now();
                    if let Err(error) = self.renew().and_then(|()| renew_more()) {
                        eprintln!("✗ cannot renew the certificates: {error:#}");
                    }
                }
                self.etcd.rotate_logs();
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            eprintln!("✗ a server has stopped; starting it again");
        }
    }
}
