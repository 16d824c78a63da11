//! Installs the servers and tools that Berth runs.

use std::process::Command;

use anyhow::{Context as _, ensure};

/// The script is embedded, so that it is available without a checkout.
pub(super) const SCRIPT: &str = include_str!("../../../../deploy/install-tools.sh");

/// Installs the named programs or, if none is named, those that `berth up` needs.
pub fn install(programs: &[String]) -> anyhow::Result<()> {
    let status = Command::new("bash")
        .args(["-c", SCRIPT, "install-tools"])
        .args(programs)
        .status()
        .context("cannot run bash")?;
    ensure!(status.success(), "not everything is installed");
    Ok(())
}
