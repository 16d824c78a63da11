//! Speeds up `berth up` by filling the new platform plane's etcd with the built-in objects and the CRDs of an earlier
//! installation.
//!
//! Writing those objects takes two fifths of the processor time of `berth up`, which most scenarios begin with. The
//! `local` driver uses the same shortcut for its clusters. `berth up` still applies everything, and finds it unchanged.

use std::sync::OnceLock;

use berth_host::{ControlPlane, Entry, files};

use crate::Berth;

const CRDS: &[u8] = b"/registry/apiextensions.k8s.io/customresourcedefinitions/";

/// What the first installation of this test program stored, before its scenario changed anything.
static OBJECTS: OnceLock<Vec<Entry>> = OnceLock::new();

/// Fills the etcd of a cluster that a scenario starts itself with the built-in objects that the first installation has
/// stored.
pub(crate) async fn prepare_cluster(servers: &ControlPlane) {
    let Some(objects) = OBJECTS.get() else { return };
    let built_in: Vec<Entry> = objects.iter().filter(|entry| !entry.key.starts_with(CRDS)).cloned().collect();
    servers.prepare_store(&built_in).await.unwrap();
}

impl Berth {
    /// Runs this installation's first `berth up`, with a prepared etcd if one is available. A scenario that tests a
    /// start from nothing must run `berth up` itself instead.
    pub async fn first_up(&self, flags: &str) {
        let servers =
            ControlPlane::new(&self.folder.join("planes/platform/server"), &self.folder.join("logs"), "platform-");
        if let Some(objects) = OBJECTS.get() {
            // `berth up` refuses a folder that has a plane but no settings. These are the defaults.
            files::write_json(&self.folder.join("settings.json"), &berth_install::Settings::default()).unwrap();
            servers.prepare_store(objects).await.unwrap();
        }
        self.ok(&format!("up {flags}")).await;
        // Save the objects only from an installation without flags, because flags can add objects that other scenarios
        // must not find. Do not save them if `BERTH_PROGRAM` is set: it may be an earlier release, which refuses a
        // prepared folder.
        if OBJECTS.get().is_none() && flags.is_empty() && std::env::var_os("BERTH_PROGRAM").is_none() {
            let crds = servers.read_store().await.unwrap().into_iter().filter(|entry| entry.key.starts_with(CRDS));
            let _ = OBJECTS.set(crds.chain(servers.read_defaults().await.unwrap()).collect());
        }
    }
}
