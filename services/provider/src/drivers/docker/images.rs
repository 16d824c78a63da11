//! Saves and restores a node's images for a backup. It uses `ctr images export` and does not copy containerd's folders,
//! because unpacked layers depend on extended attributes that Docker's copy API drops.

use anyhow::Context as _;
use bollard::Docker;

/// The file that [`export`] writes, relative to the node's `/var`. A restore puts it directly in `/var`, where
/// [`import`] reads it.
pub(super) const EXPORTED: &str = "tmp/saved-images.tar";
const RESTORED: &str = "/var/saved-images.tar";
const CTR: &str = "ctr --namespace=k8s.io images";

async fn run(docker: &Docker, container: &str, script: String) -> anyhow::Result<()> {
    super::engine::exec(docker, container, &["bash", "-ec", &script]).await.map(drop)
}

/// Writes a running node's images to [`EXPORTED`], except those for which containerd lacks some layer's archive. That
/// happens when a pull skips layers that were already unpacked for another image. Such an image came from a registry,
/// so it can be pulled again.
pub(super) async fn export(docker: &Docker, container: &str) -> anyhow::Result<()> {
    run(docker, container, format!("{CTR} export /var/{EXPORTED} $({CTR} check --quiet)")).await
}

/// Removes what [`export`] has written.
pub(super) async fn discard(docker: &Docker, container: &str) -> anyhow::Result<()> {
    run(docker, container, format!("rm -f /var/{EXPORTED}")).await
}

/// Loads the images that a restore has left in a node, if it has left any.
pub(super) async fn import(docker: &Docker, container: &str) -> anyhow::Result<()> {
    let script = format!("if [[ -e {RESTORED} ]]; then {CTR} import {RESTORED}; rm {RESTORED}; fi");
    run(docker, container, script).await.with_context(|| format!("cannot load the backup's images into {container}"))
}
