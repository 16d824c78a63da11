//! Third-party add-ons in their unmodified upstream form, from the folder in `BERTH_OUTSIDE`.

use std::path::{Path, PathBuf};

use crate::*;

/// The folder with the add-ons' files. If `BERTH_OUTSIDE` is not set, the calling test is reported as skipped.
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

impl Plane {
    /// Adds a profile of the local driver with a simulated node, and an Exclusive purpose of the same name.
    pub async fn simulated_purpose(&self, name: &str) {
        let spec = json!({"local": {}, "profiles": [{"name": name, "parameters": {"simulatedNodes": 1}}]});
        self.apply(object(Kind::ProviderConfig, name, spec)).await;
        self.purposes(json!({name: purpose(name, "Exclusive", json!({}))})).await;
    }
}
