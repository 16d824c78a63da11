//! `berth up --foreground`, for a service manager such as systemd.

use std::{
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    time::Duration,
};

use anyhow::Context as _;

use super::{
    down::down,
    up::{UpOptions, up},
};
use crate::{host::supervisor::control, processes, state::StateFolder};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Starts the installation, and stops it at SIGTERM or SIGINT. This also returns once `berth down` has stopped the
/// installation.
pub async fn up_in_foreground(state: &StateFolder, options: UpOptions) -> anyhow::Result<()> {
    let stop = berth_runtime::stop_signal()?;
    let was_up = state.read_settings()?.is_some_and(|settings| processes::is_up(state, &settings));
    let serve = async {
        up(state, options).await?;
        notify_ready()?;
        await_down(state).await;
        anyhow::Ok(())
    };
    let served = tokio::select! {
        served = serve => Some(served),
        _ = stop => None,
    };
    match served {
        None => down(state, false).await,
        // If the start has failed, stop whatever it has started. But leave an installation that was already running
        // alone, because the error may be only a mistyped flag.
        Some(Err(error)) if !was_up && state.was_saved() => down(state, false).await.and(Err(error)),
        Some(served) => served,
    }
}

/// Tells systemd that a unit with `Type=notify` has started.
fn notify_ready() -> anyhow::Result<()> {
    let Some(name) = std::env::var("NOTIFY_SOCKET").ok().filter(|name| !name.is_empty()) else { return Ok(()) };
    let address = match name.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&name),
    };
    let sent = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address));
    sent.map(drop).with_context(|| format!("cannot reach the service manager at NOTIFY_SOCKET, {name}"))
}

/// Returns once the installation has been stopped. Until then, it restarts the supervisor if both the supervisor and
/// its guard have died, because neither is left to restart the other.
async fn await_down(state: &StateFolder) {
    // Require two checks in a row. `berth restore` stops the installation too, and releases the lock for a moment
    // before starting it again.
    let mut checks_while_down = 0;
    while checks_while_down < 2 {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let is_started = control::is_on(state) || control::is_off(state);
        let is_in_use = || state.was_saved() && state.try_lock().is_none();
        checks_while_down = if is_started || is_in_use() { 0 } else { checks_while_down + 1 };
        if control::daemons(state).iter().all(|daemon| daemon.pid().is_none())
            && let Some(_lock) = control::unless_paused(state)
            && control::is_on(state)
            && let [supervisor, _] = control::daemons(state)
            && let Err(error) = supervisor.start(&mut control::command(state, &supervisor.name)).await
        {
            berth_terminal::failed(format!("{error:#}"));
        }
    }
}
