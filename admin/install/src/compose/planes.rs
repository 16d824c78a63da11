//! Tenant planes' servers and watchers. They run in the container `plane`, since the Compose file cannot list them.

use std::{
    convert::Infallible,
    fs::File,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::Context as _;
use berth_bus::Role;
use berth_host::{Daemon, Kubernetes, Listen, free_port};
use berth_model::DnsLabel;
use futures::future::try_join_all;
use tokio::{process::Command, time::sleep};

use super::{router, wait};
use crate::{Home, Hosting, Settings, plane, processes};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Long enough that commands get the state folder's lock while a plane keeps failing.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// Docker kills a container that takes ten seconds to stop.
const GRACE: Duration = Duration::from_secs(3);

fn tenant_planes(settings: &Settings) -> impl Iterator<Item = &DnsLabel> {
    settings.planes.keys().filter(|name| !name.is_platform())
}

fn is_own(settings: &Settings, name: &DnsLabel) -> bool {
    settings.planes.get(name) == Some(&Hosting::Own)
}

fn watcher(home: &Home, name: &DnsLabel) -> Daemon {
    processes::daemon(home, &Role::Watcher(name.clone()).to_string())
}

/// [`Home::open`] on another thread. This one routes the host's connections, and may itself hold the lock.
pub async fn open(home: &Home) -> anyhow::Result<(File, Settings)> {
    let home = Home { folder: home.folder.clone() };
    tokio::task::spawn_blocking(move || home.open()).await?
}

/// Writes an own tenant plane's kubeconfigs, for use inside the container.
pub fn write_kubeconfigs(home: &Home, name: &DnsLabel) -> anyhow::Result<()> {
    let url = home.control_plane(name).admin()?.server;
    plane::write_kubeconfigs(home, name, &url, &url)
}

/// Starts what does not run of a tenant plane, and returns its watcher's health address. The caller holds the lock.
async fn start(home: &Home, settings: &mut Settings, name: &DnsLabel) -> anyhow::Result<SocketAddr> {
    let (loopback, watcher) = (Ipv4Addr::LOCALHOST.into(), watcher(home, name));
    if is_own(settings, name) {
        let listen = Listen { address: loopback, advertise: Some(router::server_name(name)) };
        plane::start(home, name, settings, &Kubernetes::standard()?, &listen, None).await?;
        write_kubeconfigs(home, name)?;
    }
    let port = settings.ports.get(&watcher.name).map_or_else(|| free_port(loopback), |port| Ok(*port))?;
    settings.ports.insert(watcher.name.clone(), port);
    home.save(settings)?;
    let (health, mut command) = (SocketAddr::new(loopback, port), Command::new(std::env::current_exe()?));
    command.args(["watcher", &format!("--plane={name}"), &format!("--health={health}")]);
    watcher.start(&mut command).await?;
    Ok(health)
}

/// Starts a tenant plane, and waits until it is served. The caller holds the lock.
pub async fn serve(home: &Home, settings: &mut Settings, name: &DnsLabel) -> anyhow::Result<()> {
    let health = start(home, settings, name).await?;
    wait(async || processes::ask_ready(health).await).await.with_context(|| {
        format!("the watcher of plane {name} is not ready. See `docker compose exec plane berth logs watcher-{name}`")
    })
}

/// The tenant planes with a process that does not run, or a certificate that is due.
fn out_of_order(home: &Home, settings: &Settings) -> Vec<DnsLabel> {
    let needs_start = |name: &&DnsLabel| {
        let servers = home.control_plane(name);
        watcher(home, name).pid().is_none() || is_own(settings, name) && (!servers.is_running() || servers.is_due())
    };
    tenant_planes(settings).filter(needs_start).cloned().collect()
}

/// Starts each of those, and returns whether all have started. The caller holds the lock.
pub async fn start_all(home: &Home, settings: &mut Settings) -> bool {
    let mut have_started = true;
    for name in out_of_order(home, settings) {
        if let Err(error) = start(home, settings, &name).await {
            berth_terminal::failed(format!("cannot start plane {name}: {error:#}"));
            have_started = false;
        }
    }
    have_started
}

/// Restarts what stops, and renews the servers' certificates.
pub async fn supervise(home: &Home) -> Infallible {
    loop {
        sleep(CHECK_INTERVAL).await;
        // Settings that cannot be read now are being replaced by the set-up.
        let has_work = home.read_settings().ok().flatten().is_some_and(|own| !out_of_order(home, &own).is_empty());
        // Whoever holds the lock may have stopped a plane on purpose, so the settings are read again under it.
        if has_work
            && let Some(lock) = home.try_lock()
            && let Ok(Some(mut settings)) = home.read_settings()
            && !start_all(home, &mut settings).await
        {
            drop(lock);
            sleep(RETRY_INTERVAL).await;
        }
    }
}

pub async fn stop_all(home: &Home) -> anyhow::Result<()> {
    let Some(settings) = home.read_settings()? else { return Ok(()) };
    let stop = async |name| {
        watcher(home, name).stop(GRACE).await?;
        home.control_plane(name).stop().await
    };
    try_join_all(tenant_planes(&settings).map(stop)).await.map(drop)
}
