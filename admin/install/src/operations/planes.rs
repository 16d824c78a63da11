//! Adds and removes planes.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use berth_bus::Role;
use berth_host::files;
use berth_kube::Api;
use berth_model::DnsLabel;
use berth_terminal::{acting, waiting};

use super::up::{UpOptions, up};
use crate::{
    compose::{is_plane_container, tenant_planes},
    host::services,
    plane::{
        rbac::{self, WATCHER_ACCOUNT},
        service_accounts, setup, views,
    },
    processes,
    state::{Hosting, StateFolder},
};

/// Starts a new API server as a tenant plane, and returns the path of its admin's kubeconfig.
pub async fn add_own_plane(state: &StateFolder, name: &DnsLabel) -> anyhow::Result<PathBuf> {
    ensure!(!name.is_platform(), "--own is for tenant planes. Choose another name");
    let (lock, mut settings) = state.open()?;
    let hosting = *settings.planes.entry(name.clone()).or_insert(Hosting::Own);
    ensure!(hosting == Hosting::Own, "plane {name} is an API server that Berth does not run. Choose another name");
    if is_plane_container() {
        acting(format!("starting plane {name}"));
        processes::reconfigure_bus(state, &mut settings).await?;
        tenant_planes::serve(state, &mut settings, name).await?;
    } else {
        let _paused = processes::pause_supervisor(state)?;
        state.save(&settings)?;
        drop(lock);
        up(state, UpOptions::default()).await?;
    }
    Ok(state.path_on_host(&state.kubeconfig(name)))
}

/// Serves an existing API server as a plane, or upgrades the CRDs and policies in one that is served already.
///
/// The admin's kubeconfig is not kept: the watcher gets a service account of its own. `views` is only for the platform
/// plane, and is the address at which its API server reaches the views service.
pub async fn add_external_plane(
    state: &StateFolder,
    name: &DnsLabel,
    kubeconfig: &Path,
    views: Option<views::Address>,
) -> anyhow::Result<()> {
    ensure!(name.is_platform() || views.is_none(), "--views is for the platform plane, which holds the spaces");
    let (_lock, mut settings) = state.open()?;
    ensure!(
        state.control_plane(name).version()?.is_none(),
        "Berth runs a plane named {name} itself, or has its data. Choose another name"
    );
    let (api, was_up) = (Api::trusting(Some(kubeconfig)).await?, processes::is_up(state, &settings));
    if is_plane_container() {
        let remedy = "the container plane cannot use this API server. There, 127.0.0.1 is the container itself";
        api.probe().await.context(remedy)?;
    }
    settings.planes.insert(name.clone(), Hosting::External);
    acting(format!("installing Berth's kinds and roles in {}", api.endpoint().server));
    setup::install(&api, name, &settings).await?;
    if let Some(address) = views {
        let route = views::route(&api, &address).await?;
        views::write_credentials(state, &address, &service_accounts::login(&api, views::NAME).await?)?;
        views::register_by(state, &api, &address, route).await?;
        waiting("until views runs with the files in services/views, no namespace can be deleted in the plane");
    }
    let login = service_accounts::login(&api, WATCHER_ACCOUNT).await?;
    let has_changed = files::write(&state.watcher_kubeconfig(name), login.to_yaml(name, WATCHER_ACCOUNT))?;
    let _paused = processes::pause_supervisor(state)?;
    if has_changed {
        // A running watcher would keep using its old token, so stop it. It is started again below.
        let mut kept = processes::wanted(state, &settings);
        kept.retain(|process| process.plane.as_ref() != Some(name));
        processes::stop_others(state, &kept).await?;
    }
    processes::reconfigure_bus(state, &mut settings).await?;
    if is_plane_container() {
        tenant_planes::serve(state, &mut settings, name).await?;
    } else if was_up && settings.external_bus.is_none() {
        // Start the watcher now only if Berth runs the bus. An external bus has not loaded the new watcher's account
        // yet, so in that case the next `berth up` starts it.
        services::reconcile(state, &mut settings, |process| process.plane.as_ref() == Some(name)).await?;
    }
    Ok(())
}

/// Stops serving a tenant plane. Its requests, their clusters and its data stay. Given an admin's kubeconfig, this also
/// deletes the watcher's service account and Berth's bindings from it.
pub async fn remove_plane(state: &StateFolder, name: &DnsLabel, kubeconfig: Option<&Path>) -> anyhow::Result<()> {
    ensure!(!name.is_platform(), "the platform plane holds the clusters, and cannot be removed");
    let (_lock, mut settings) = state.open()?;
    let hosting = settings.planes.remove(name).with_context(|| format!("there is no plane named {name}"))?;
    if let Some(file) = kubeconfig {
        let api = Api::trusting(Some(file)).await?;
        // Check that the kubeconfig is for this plane. Otherwise another plane's watcher would lose its rights below.
        setup::claim(&api, name).await?;
        rbac::delete_bindings(&api).await?;
        service_accounts::remove(&api, WATCHER_ACCOUNT).await?;
    } else if hosting == Hosting::External {
        waiting("the watcher's account stays in the plane, since no --kubeconfig was given");
    }
    let _paused = processes::pause_supervisor(state)?;
    processes::stop_others(state, &processes::wanted(state, &settings)).await?;
    if let Err(error) = async { berth_watcher::retire(&processes::as_watcher(state, name).await?, name).await }.await {
        waiting(format!("cannot tell the services, which will see the plane as away: {error:#}"));
    }
    state.control_plane(name).stop().await?;
    processes::reconfigure_bus(state, &mut settings).await?;
    files::remove(&state.role_folder(&Role::Watcher(name.clone())))
}
