//! Runs the bus in the container `nats`, and lets commands in the container `plane` change its accounts.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail, ensure};
use berth_bus::{Bus, Context, Role};
use berth_host::{files, find_program};
use berth_model::{DnsLabel, names};
use berth_runtime::stop_signal;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{net::TcpStream, process::Command, time::sleep};

use super::wait::{POLL, wait};
use crate::{
    bus::{self, Addresses},
    state::{Settings, StateFolder, location::is_plane_container},
};

/// The server's address on Compose's network.
const SERVER: (&str, u16) = ("nats", 4222);
/// The environment variable that tells the container `plane` the bus' port on the host.
const HOST_PORT: &str = "BERTH_COMPOSE_BUS_PORT";

fn url() -> String {
    format!("nats://{}:{}", SERVER.0, SERVER.1)
}

/// The bus' addresses, given the port on which Compose publishes it on the host.
pub fn addresses(host_port: u16) -> Addresses {
    let outside = format!("nats://127.0.0.1:{host_port}");
    Addresses { bind: (Ipv4Addr::UNSPECIFIED.into(), SERVER.1), inside: url(), admin: outside.clone(), outside }
}

/// Whether a service runs in a container of its own. Its credentials are then in a volume that the container `plane`
/// does not mount, and so cannot rewrite.
pub fn has_own_container(role: &Role) -> bool {
    match role {
        Role::Watcher(plane) => plane.is_platform(),
        Role::Provider(group) => &**group == "default",
        _ => true,
    }
}

/// Reads a user's bus context. Inside the container `plane` this replaces the URL, because the file names a port of the
/// host, which a container cannot reach.
pub fn read_context(file: &Path) -> anyhow::Result<Context> {
    let context = Context::read(file)?;
    Ok(if is_plane_container() { Context { url: url(), ..context } } else { context })
}

/// Connects as a plane's watcher, from the container `plane`.
pub async fn as_watcher(settings: &Settings, plane: &DnsLabel) -> anyhow::Result<Bus> {
    let role = Role::Watcher(plane.clone());
    let (user, password, inbox_prefix) = (role.user(), settings.password(&role).into(), role.inbox_prefix());
    Bus::connect(&Context { url: url(), user, password, inbox_prefix, ..Context::default() }).await
}

/// A hash of the server's configuration, as it is on disk.
fn revision(state: &StateFolder) -> std::io::Result<String> {
    let read = |name| std::fs::read_to_string(state.path.join(name));
    Ok(names::long_hash(&[&read(bus::CONFIG)?, &read("bus/accounts.conf")?]))
}

/// The file with the revision that the server was last started with. Commands wait for it to change.
fn loaded_file(state: &StateFolder) -> PathBuf {
    state.path.join("bus/loaded")
}

/// Runs the server, and restarts it whenever its configuration changes. A reload is not enough: NATS would add a new
/// user's account, but not connect that account's imports.
pub async fn run(state: &StateFolder) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(stop_signal()?);
    loop {
        let loaded = revision(state).context("cannot read the bus' configuration. See `docker compose logs setup`")?;
        files::write(&loaded_file(state), &loaded)?;
        let mut command = Command::new(find_program("nats-server")?);
        command.args(["--config", bus::CONFIG]).current_dir(&state.path);
        let mut server = command.spawn().context("cannot start nats-server")?;
        let changed = async {
            while !revision(state).is_ok_and(|wanted| wanted != loaded) {
                sleep(POLL).await;
            }
        };
        let is_stopping = tokio::select! {
            status = server.wait() => bail!("nats-server has ended ({})", status?),
            _ = &mut stop => true,
            () = changed => false,
            () = await_recoverable_store_error(state) => false,
        };
        if let Some(pid) = server.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process(pid, Signal::TERM)?;
        }
        server.wait().await?;
        if is_stopping {
            return Ok(());
        }
    }
}

/// Returns once the server has stopped storing messages, as it does on a full disk, and the disk has free space again.
async fn await_recoverable_store_error(state: &StateFolder) {
    loop {
        sleep(std::time::Duration::from_secs(10)).await;
        if let Ok(bus) = bus::as_health_user(state).await
            && let Ok(Some(error)) = bus.storage_error().await
            && files::has_room(&state.path.join("nats"))
        {
            return berth_terminal::failed(format!("NATS refuses writes, and is restarted: {error}"));
        }
    }
}

/// Saves the settings, and waits until the server has restarted with their accounts. If the server is not running, this
/// does not wait, since it will read the new accounts when it starts.
pub async fn reconfigure(state: &StateFolder, settings: &mut Settings) -> anyhow::Result<()> {
    let port = std::env::var(HOST_PORT).ok().and_then(|port| port.parse().ok());
    let addresses = addresses(port.with_context(|| format!("{HOST_PORT} must be a port"))?);
    let was_running = TcpStream::connect(SERVER).await.is_ok();
    bus::configure_roles(state, settings, &addresses, |role| !has_own_container(role))?;
    if !was_running {
        return Ok(());
    }
    let has_restarted = async || {
        ensure!(std::fs::read_to_string(loaded_file(state))? == revision(state)?, "it still has the old ones");
        as_watcher(settings, &DnsLabel::platform()).await.map(drop)
    };
    wait(has_restarted).await.context("the bus has not loaded its new accounts. See `docker compose logs nats`")
}
