//! Starts, stops and reconfigures the NATS server on this host.

use std::{path::Path, process::Stdio, time::Duration};

use anyhow::Context as _;
use berth_bus::{Bus, Context};
use berth_host::{check_free, find_program};
use berth_model::version;
use tokio::process::Command;

use super::{
    daemons::{STOP_GRACE, await_ready, daemon},
    supervisor::control,
};
use crate::{
    bus::{self, Addresses},
    state::{Settings, StateFolder},
};

/// The oldest NATS release that still gets fixes upstream, as in `deploy/install-tools.sh`.
const OLDEST_MAINTAINED: [u32; 2] = [2, 14];

/// Stops the server if it runs a different release from the installed one, so that [`start`] upgrades it.
pub async fn stop_if_replaced(state: &StateFolder) -> anyhow::Result<()> {
    let program = find_program("nats-server")?;
    let installed = release_of(&program).await?;
    if installed[..] < OLDEST_MAINTAINED[..] {
        berth_terminal::waiting("this release of NATS gets no fixes. `berth install-tools` installs one that does");
    }
    if let Some(pid) = daemon(state, bus::SERVER).pid()
        && release_of(Path::new(&format!("/proc/{pid}/exe"))).await.is_ok_and(|running| running != installed)
    {
        berth_terminal::acting(format!("upgrading {}", bus::SERVER));
        stop(state).await?;
    }
    Ok(())
}

async fn release_of(program: &Path) -> anyhow::Result<Vec<u32>> {
    let output = Command::new(program).arg("--version").stdin(Stdio::null()).output().await;
    let printed = output.with_context(|| format!("cannot run {}", program.display()))?.stdout;
    let printed = String::from_utf8_lossy(&printed);
    let numbers = printed.split_whitespace().find_map(version::numbers);
    numbers.with_context(|| format!("{} does not print its version", program.display()))
}

/// Starts the bus unless it is already running or is external, and waits until it accepts connections.
pub async fn start(state: &StateFolder, settings: &Settings) -> anyhow::Result<()> {
    let context = Context::read(&state.bus_context())?;
    if settings.external_bus.is_some() {
        return Bus::connect(&context).await.map(drop);
    }
    let server = daemon(state, bus::SERVER);
    if server.pid().is_none() {
        // A server that was just killed may still hold its port. Stopping it waits until it is gone.
        server.stop(Duration::ZERO).await?;
        check_free(settings.listen.address, settings.ports.get(bus::SERVER).copied().unwrap_or_default())?;
    }
    spawn(state).await?;
    await_ready(&server, async || Bus::connect(&context).await.map(drop)).await
}

/// Starts the server unless it runs, and does not wait for it.
pub(super) async fn spawn(state: &StateFolder) -> anyhow::Result<()> {
    let mut command = Command::new(find_program("nats-server")?);
    daemon(state, bus::SERVER).start(command.args(["--config", bus::CONFIG]).current_dir(&state.path)).await.map(drop)
}

/// Stops the bus, if it runs on this host.
pub async fn stop(state: &StateFolder) -> anyhow::Result<()> {
    daemon(state, bus::SERVER).stop(STOP_GRACE).await
}

/// Saves the settings, rewrites the bus' files from them, and restarts a running server if those have changed.
pub async fn reconfigure(state: &StateFolder, settings: &mut Settings) -> anyhow::Result<()> {
    let _paused = control::is_on(state).then(|| control::pause(state)).transpose()?;
    let addresses = Addresses::of(settings)?;
    let has_changed = bus::configure(state, settings, &addresses)?;
    // A reload is not enough: NATS would add a new user's account, but not connect that account's imports.
    if settings.external_bus.is_some() {
        stop(state).await?;
        if has_changed {
            let accounts = state.path.join("bus/accounts.conf");
            berth_terminal::waiting(format!(
                "have your NATS servers include {}, and restart them one by one",
                accounts.display()
            ));
        }
    } else if has_changed && daemon(state, bus::SERVER).pid().is_some() {
        stop(state).await?;
        start(state, settings).await?;
    }
    Ok(())
}
