//! Old public names, which programs that were written against an earlier release still use.

use std::{path::Path, time::Duration};

use berth_kube::Login;

use crate::{Authority, ControlPlane, Daemon, Pair};

/// The old name of [`cpu_time`](crate::activity::cpu_time).
#[deprecated(note = "renamed to `cpu_time`")]
pub fn computed(pid: i32) -> Duration {
    crate::activity::cpu_time(pid)
}

impl Authority {
    /// The old name of [`Self::long_lived_client`].
    #[deprecated(note = "renamed to `long_lived_client`")]
    pub fn lasting_client(&self, user: &str, group: Option<&str>) -> anyhow::Result<Pair> {
        self.long_lived_client(user, group)
    }
}

impl ControlPlane {
    /// The old name of [`Self::long_lived_login`].
    #[deprecated(note = "renamed to `long_lived_login`")]
    pub fn lasting_login(&self, user: &str, group: Option<&str>) -> anyhow::Result<Login> {
        self.long_lived_login(user, group)
    }

    /// The old name of [`Self::probe_liveness`].
    #[deprecated(note = "renamed to `probe_liveness`")]
    pub async fn ask_live(&self) -> anyhow::Result<()> {
        self.probe_liveness().await
    }
}

impl Daemon {
    /// The old name of [`Self::kill_orphans`].
    #[deprecated(note = "renamed to `kill_orphans`")]
    pub async fn kill_lost(folder: &Path) {
        Self::kill_orphans(folder).await
    }
}
