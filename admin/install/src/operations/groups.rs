//! Adds and removes groups of provider workers. A group's workers share one bus user, and may run on other hosts.

use std::path::PathBuf;

use anyhow::ensure;
use berth_bus::Role;
use berth_host::files;
use berth_model::DnsLabel;

use crate::{processes, state::Home};

/// Gives a group a bus user, and returns the path of its bus context.
pub async fn add_group(home: &Home, name: &DnsLabel) -> anyhow::Result<PathBuf> {
    let (_lock, mut settings) = home.open()?;
    settings.groups.insert(name.clone());
    processes::reconfigure_bus(home, &mut settings).await?;
    Ok(home.path_on_host(&home.role_folder(&Role::Provider(name.clone())).join("bus.json")))
}

/// Revokes a group's bus context. Its clusters stay.
pub async fn remove_group(home: &Home, name: &DnsLabel) -> anyhow::Result<()> {
    let (_lock, mut settings) = home.open()?;
    ensure!(
        &**name != "default",
        "the group default is the installation's own. `berth scale provider=0` stops its workers"
    );
    ensure!(settings.groups.remove(name), "there is no group named {name}");
    processes::reconfigure_bus(home, &mut settings).await?;
    files::remove(&home.role_folder(&Role::Provider(name.clone())))
}
