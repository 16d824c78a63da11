//! `berth install-tools`.

use std::process::Command;

use anyhow::{Context as _, ensure};

const SCRIPT: &str = include_str!("../../../../deploy/install-tools.sh");

/// Install NATS, etcd, Kubernetes' servers and kubectl into BERTH_TOOLS or a cache folder, without root
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth install-tools\n  berth install-tools kubernetes-1.33")]
pub struct InstallTools {
    /// Only these programs. kubernetes-1.NN adds a further release for local clusters
    programs: Vec<String>,
}

impl InstallTools {
    pub fn run(self) -> anyhow::Result<()> {
        let status = Command::new("bash")
            .args(["-c", SCRIPT, "install-tools"])
            .args(self.programs)
            .status()
            .context("cannot run bash")?;
        ensure!(status.success(), "not everything is installed");
        Ok(())
    }
}
