//! The main process of the container `plane`.

use crate::plane::issuers::Issuers;
use std::net::{Ipv4Addr, SocketAddr};
use std::{convert::Infallible, time::Duration};

use berth_host::{Kubernetes, Listen};
use berth_model::DnsLabel;
use berth_provider::drivers::CONTAINER_PORT;
use berth_runtime::{Health, stop_signal};

use super::{
    network::{PLANE_HOST, views_address},
    router, tenant_planes,
};
use crate::{
    plane::{self, defaults::Defaults, views},
    state::StateFolder,
};

/// Runs the platform plane and the tenant planes, and restarts what stops, until the process is told to stop.
pub async fn run(state: &StateFolder, health_address: SocketAddr) -> anyhow::Result<()> {
    let (health, platform, release) = (Health::default(), DnsLabel::platform(), Kubernetes::standard()?);
    let listen = Listen { address: Ipv4Addr::UNSPECIFIED.into(), advertise: Some(PLANE_HOST.into()) };
    health.serve(health_address).await?;
    let start = async || {
        health.set_ready(Health::STATE, Err("the servers are starting".into()));
        // Wait for the state folder's lock on another thread. Blocking this one would stop the router, and would
        // deadlock if `tenant_planes::supervise`, which runs on it too, holds the lock.
        let folder = state.clone();
        let (_lock, mut settings) = tokio::task::spawn_blocking(move || folder.open()).await??;
        let api = plane::start(state, &platform, &settings, &release, &listen, Some(CONTAINER_PORT)).await?;
        views::register(state, &api, &views_address()).await?;
        if !settings.has_defaults {
            Defaults::Compose.install(&api).await?;
            settings.has_defaults = true;
            state.save(&settings)?;
        }
        // A tenant plane that fails is tried again, and does not keep the platform plane from serving.
        tenant_planes::start_all(state, &mut settings).await;
        health.set_ready(Health::STATE, Ok(()));
        Ok(())
    };
    let servers = state.control_plane(&platform);
    tokio::select! {
        result = servers.supervise(start, || Ok(())) => result?,
        result = router::serve(state) => match result? {},
        never = tenant_planes::supervise(state) => match never {},
        never = follow_issuers(state) => match never {},
        _ = stop_signal()? => servers.stop().await?,
    }
    tenant_planes::stop_all(state).await
}

/// Stops each API server whose OIDC issuers differ from those that `setup` has copied from the host. It is then
/// restarted with the new ones, like any server that has stopped.
async fn follow_issuers(state: &StateFolder) -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let (Ok(issuers), Ok(Some(settings))) = (Issuers::read(&state.path), state.read_settings()) else { continue };
        for servers in settings
            .own_planes()
            .map(|plane| state.control_plane(plane))
            .filter(|servers| servers.is_running() && issuers.differ_from(servers))
        {
            servers.api_server.kill();
        }
    }
}
