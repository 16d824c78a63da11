//! Runs the tenant planes' servers and watchers as processes in the container `plane`. They cannot have containers of
//! their own, because planes are added at run time and the Compose file is fixed.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::Context as _;
use berth_bus::Role;
use berth_host::{Daemon, Kubernetes, Listen, free_port};
use berth_model::DnsLabel;
use futures::future::try_join_all;
use tokio::{process::Command, time::sleep};

use super::{router, wait::wait};
use crate::{
    host::daemons::{ask_ready, daemon},
    plane,
    state::{Hosting, Settings, StateFolder},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after a failed start. Without it, a plane that keeps failing would hog the state folder's lock.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// How long a watcher has to exit. It is short, because Docker kills the whole container after ten seconds.
const GRACE: Duration = Duration::from_secs(3);

fn tenant_planes(settings: &Settings) -> impl Iterator<Item = &DnsLabel> {
    settings.planes.keys().filter(|name| !name.is_platform())
}

fn is_run_by_berth(settings: &Settings, name: &DnsLabel) -> bool {
    settings.planes.get(name) == Some(&Hosting::Own)
}

fn watcher(state: &StateFolder, name: &DnsLabel) -> Daemon {
    daemon(state, &Role::Watcher(name.clone()).to_string())
}

/// Writes the kubeconfigs of a tenant plane that Berth runs, with the URL that works inside the container.
pub fn write_kubeconfigs(state: &StateFolder, name: &DnsLabel) -> anyhow::Result<()> {
    let url = state.control_plane(name).admin()?.server;
    plane::write_kubeconfigs(state, name, &url, &url)
}

/// Starts a tenant plane's stopped processes, and returns its watcher's health address. The caller holds the lock.
async fn start(state: &StateFolder, settings: &mut Settings, name: &DnsLabel) -> anyhow::Result<SocketAddr> {
    let (loopback, watcher) = (Ipv4Addr::LOCALHOST.into(), watcher(state, name));
    if is_run_by_berth(settings, name) {
        let listen = Listen { address: loopback, advertise: Some(router::server_name(name)) };
        plane::start(state, name, settings, &Kubernetes::standard()?, &listen, None).await?;
        write_kubeconfigs(state, name)?;
    }
    let port = settings.ports.get(&watcher.name).map_or_else(|| free_port(loopback), |port| Ok(*port))?;
    settings.ports.insert(watcher.name.clone(), port);
    state.save(settings)?;
    let (health, mut command) = (SocketAddr::new(loopback, port), Command::new(std::env::current_exe()?));
    command.args(["watcher", &format!("--plane={name}"), &format!("--health={health}")]);
    watcher.start(&mut command).await?;
    Ok(health)
}

/// Starts a tenant plane, and waits until its watcher is ready. The caller holds the lock.
pub async fn serve(state: &StateFolder, settings: &mut Settings, name: &DnsLabel) -> anyhow::Result<()> {
    let health = start(state, settings, name).await?;
    wait(async || ask_ready(health).await).await.with_context(|| {
        format!("the watcher of plane {name} is not ready. See `docker compose exec plane berth logs watcher-{name}`")
    })
}

/// The tenant planes with a stopped process, or a certificate that is due for renewal.
fn needing_start(state: &StateFolder, settings: &Settings) -> Vec<DnsLabel> {
    let needs_start = |name: &&DnsLabel| {
        let servers = state.control_plane(name);
        watcher(state, name).pid().is_none()
            || is_run_by_berth(settings, name) && (!servers.is_running() || servers.is_due())
    };
    tenant_planes(settings).filter(needs_start).cloned().collect()
}

/// Starts every tenant plane that needs it, and returns whether all have started. The caller holds the lock.
pub async fn start_all(state: &StateFolder, settings: &mut Settings) -> bool {
    let mut have_started = true;
    for name in needing_start(state, settings) {
        if let Err(error) = start(state, settings, &name).await {
            berth_terminal::failed(format!("cannot start plane {name}: {error:#}"));
            have_started = false;
        }
    }
    have_started
}

/// Restarts the processes that stop, and renews the servers' certificates.
pub async fn supervise(state: &StateFolder) -> Infallible {
    loop {
        sleep(CHECK_INTERVAL).await;
        // Ignore settings that cannot be read. The container `setup` rewrites them as root, and they are unreadable
        // until it has changed their owner back.
        let has_work =
            state.read_settings().ok().flatten().is_some_and(|settings| !needing_start(state, &settings).is_empty());
        // Read the settings again under the lock. A command may have stopped the plane because it is removing it.
        if has_work
            && let Some(lock) = state.try_lock()
            && let Ok(Some(mut settings)) = state.read_settings()
            && !start_all(state, &mut settings).await
        {
            drop(lock);
            sleep(RETRY_INTERVAL).await;
        }
    }
}

/// Stops every tenant plane's watcher and servers.
pub async fn stop_all(state: &StateFolder) -> anyhow::Result<()> {
    let Some(settings) = state.read_settings()? else { return Ok(()) };
    let stop = async |name| {
        watcher(state, name).stop(GRACE).await?;
        state.control_plane(name).stop().await
    };
    try_join_all(tenant_planes(&settings).map(stop)).await.map(drop)
}
