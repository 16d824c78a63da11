//! Adds and removes groups of provider workers. A group's workers share one bus user, and may run on other hosts.

use std::path::PathBuf;

use anyhow::ensure;
use berth_bus::Role;
use berth_host::files;
use berth_model::DnsLabel;

use crate::{processes, state::StateFolder};

/// Gives a group a bus user, and returns the path of its bus context.
pub async fn add_group(state: &StateFolder, name: &DnsLabel) -> anyhow::Result<PathBuf> {
    let (_lock, mut settings) = state.open()?;
    settings.groups.insert(name.clone());
    processes::reconfigure_bus(state, &mut settings).await?;
    Ok(state.path_on_host(&state.role_folder(&Role::Provider(name.clone())).join("bus.json")))
}

/// Revokes a group's bus context. Its clusters stay.
pub async fn remove_group(state: &StateFolder, name: &DnsLabel) -> anyhow::Result<()> {
    let (_lock, mut settings) = state.open()?;
    ensure!(
        &**name != "default",
        "the group default is the installation's own. `berth scale provider=0` stops its workers"
    );
    ensure!(settings.groups.remove(name), "there is no group named {name}");
    processes::reconfigure_bus(state, &mut settings).await?;
    files::remove(&state.role_folder(&Role::Provider(name.clone())))
}
