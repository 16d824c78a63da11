//! Reaches an installation's running bus and services, whether this host or Compose runs them.

use anyhow::Context as _;
use berth_bus::{Bus, Context, Role};
use berth_model::DnsLabel;

pub use crate::host::{
    daemons::{ask_ready, daemon},
    nats::{start as start_bus, stop as stop_bus},
    services::{Process, stop_others, wanted},
    supervisor::control::{pause as pause_supervisor, stop as stop_supervisor},
};
use crate::{
    compose,
    host::{self, supervisor::control},
    state::{Settings, StateFolder, location::is_plane_container},
};

/// Saves the settings, rewrites the bus' files from them, and restarts a running server if those have changed.
pub async fn reconfigure_bus(state: &StateFolder, settings: &mut Settings) -> anyhow::Result<()> {
    if is_plane_container() {
        compose::bus::reconfigure(state, settings).await
    } else {
        host::nats::reconfigure(state, settings).await
    }
}

/// Connects to the bus with the credentials of a plane's watcher, which may manage that plane's queues.
pub async fn as_watcher(state: &StateFolder, plane: &DnsLabel) -> anyhow::Result<Bus> {
    if is_plane_container() {
        return compose::bus::as_watcher(&state.read_settings()?.context("the set-up has not run")?, plane).await;
    }
    Bus::connect(&Context::read(&state.role_folder(&Role::Watcher(plane.clone())).join("bus.json"))?).await
}

/// Whether any service runs, as opposed to an installation that is down or was only initialized.
pub fn is_up(state: &StateFolder, settings: &Settings) -> bool {
    let mut daemons = wanted(state, settings).into_iter().map(|process| process.daemon).chain(control::daemons(state));
    is_plane_container() || daemons.any(|daemon| daemon.pid().is_some())
}
