//! Starts, stops and reconfigures the NATS server on this host.

use std::time::Duration;

use berth_bus::{Bus, Context};
use berth_host::{check_free, find_program};
use tokio::process::Command;

use super::daemons::{STOP_GRACE, await_ready, daemon};
use crate::{
    bus::{self, Addresses},
    state::{Settings, StateFolder},
};

/// Starts the bus unless it runs or is external, and waits until it accepts connections.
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
    server
        .start(Command::new(find_program("nats-server")?).args(["--config", bus::CONFIG]).current_dir(&state.path))
        .await?;
    await_ready(&server, async || Bus::connect(&context).await.map(drop)).await
}

/// Stops the bus, if it runs on this host.
pub async fn stop(state: &StateFolder) -> anyhow::Result<()> {
    daemon(state, bus::SERVER).stop(STOP_GRACE).await
}

/// Saves the settings, rewrites the bus' files from them, and restarts a running server if those have changed.
pub async fn reconfigure(state: &StateFolder, settings: &mut Settings) -> anyhow::Result<()> {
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
