//! The exec driver `tests/drivers/stand-in`, for tests that need many clusters or a driver that misbehaves.

use std::path::PathBuf;

use berth_host::files;

use crate::*;

/// One installed copy of the driver. Its clusters are folders, so they are made at once.
pub struct StandIn(PathBuf);

impl StandIn {
    /// Installs the driver with a ProviderConfig, a profile and an Exclusive purpose, all of this name. The kubeconfig
    /// that it returns for each cluster points to `plane`.
    pub async fn install(berth: &Berth, plane: &Plane, name: &str) -> Self {
        let driver = Self::link(berth, plane, name);
        plane
            .apply(object(Kind::ProviderConfig, name, json!({"exec": {"program": name}, "profiles": [{"name": name}]})))
            .await;
        plane.phase(Kind::ProviderConfig, name, "Ready").await;
        plane.purposes(json!({name: purpose(name, "Exclusive", json!({}))})).await;
        driver
    }

    /// Only puts the program in the drivers' folder, and creates no objects. The kubeconfig that it returns for each
    /// cluster points to `target`.
    pub fn link(berth: &Berth, target: &Plane, name: &str) -> Self {
        let driver = Self(berth.folder.join("drivers").join(name));
        driver.prints(&target.kubeconfig());
        std::os::unix::fs::symlink(root().join("tests/drivers/stand-in"), &driver.0).unwrap();
        driver
    }

    /// Sets the kubeconfig that the driver returns for each cluster.
    pub fn prints(&self, kubeconfig: &str) {
        files::write(&self.0.with_extension("kubeconfig"), kubeconfig).unwrap();
    }

    /// Sets a Bash script that the driver runs at the start of each call.
    pub fn hook(&self, script: &str) {
        files::write(&self.0.with_extension("hook"), script).unwrap();
    }

    /// Makes `ensure` wait, after it has made its cluster, until [`Self::open_gate`].
    pub fn close_gate(&self) {
        files::write(&self.0.with_extension("gate"), "").unwrap();
        self.hook(r#"if [[ $1 == ensure ]]; then mkdir -p "$0.made/$BERTH_CLUSTER"; while [[ -f $0.gate ]]; do sleep 0.1; done; fi"#);
    }

    /// Lets the waiting calls of `ensure` finish.
    pub fn open_gate(&self) {
        files::remove(&self.0.with_extension("gate")).unwrap();
    }

    /// How many of its clusters exist.
    pub fn cluster_count(&self) -> usize {
        files::entries(&self.0.with_extension("made")).len()
    }

    /// How many times the driver was called with this verb.
    pub fn calls(&self, verb: &str) -> usize {
        std::fs::read_to_string(self.0.with_extension("calls"))
            .unwrap_or_default()
            .lines()
            .filter(|line| line.starts_with(verb))
            .count()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.open_gate();
    }
}
