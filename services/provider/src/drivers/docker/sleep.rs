//! Finds the wake proxy of a cluster that can sleep. The worker needs nothing else to put a `docker` cluster to sleep:
//! its containers stop and start their own programs when the proxy changes state.

use anyhow::Context as _;
use berth_host::{
    Listen,
    container::{PROXY_KEY, PROXY_PORT},
    wake_proxy::Remote,
};
use bollard::Docker;

use super::{containers::host_ports, engine};

/// The address and key of the cluster's wake proxy; `None` if it was created without one. `shares_network` says that
/// this worker is on the same Docker network as the cluster.
pub(super) async fn wake_proxy(
    docker: &Docker,
    identity: &str,
    listen: &Listen,
    shares_network: bool,
) -> anyhow::Result<Option<Remote>> {
    let name = engine::name_of(identity);
    let container = engine::inspect(docker, identity, &name).await?.context("its container is gone")?;
    let Some(&on_host) = host_ports(&container).get(&PROXY_PORT) else { return Ok(None) };
    let address = if shares_network { format!("{name}:{PROXY_PORT}") } else { listen.local(on_host) };
    Ok(Some(Remote { address, key: String::from_utf8(engine::download(docker, identity, PROXY_KEY).await?)? }))
}
