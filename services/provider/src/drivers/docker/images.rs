//! Takes a node's images through a backup. They travel as containerd's export, because its unpacked layers depend on
//! extended attributes that Docker's copying drops.

use anyhow::Context as _;
use bollard::Docker;

/// Where [`export`] writes, within the node's `/var`. Put back at the top of `/var`, the file is what [`import`] reads.
pub(super) const EXPORTED: &str = "tmp/saved-images.tar";
const RESTORED: &str = "/var/saved-images.tar";
const CTR: &str = "ctr --namespace=k8s.io images";

async fn run(docker: &Docker, container: &str, script: String) -> anyhow::Result<()> {
    super::engine::exec(docker, container, &["bash", "-ec", &script]).await.map(drop)
}

/// Writes a running node's images to [`EXPORTED`], except those that it does not hold whole. When containerd pulls an
/// image, it skips the layers that it has unpacked for another, and that image can be pulled again.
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
