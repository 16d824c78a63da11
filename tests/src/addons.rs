//! Add-ons as their makers ship them, from the folder in `BERTH_OUTSIDE`.

use std::path::{Path, PathBuf};

use crate::*;

/// The folder with their files. Without it, the calling test is reported as skipped.
pub fn addons() -> Option<PathBuf> {
    Some(Path::new(&needs("BERTH_OUTSIDE")?).join("addons"))
}

/// Unpacks kube-prometheus into the scratch folder, and returns the folder of its manifests.
pub async fn kube_prometheus(berth: &Berth, addons: &Path) -> PathBuf {
    succeeds(
        Command::new("tar").arg("-xzf").arg(addons.join("kube-prometheus.tar.gz")).current_dir(berth.scratch.path()),
    )
    .await;
    berth.scratch.path().join("kube-prometheus/manifests")
}
