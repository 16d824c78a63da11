//! Stops an installation, and deletes its data if asked to.

use berth_host::{ControlPlane, files};
use berth_provider::drivers::{Found, snapshots};
use berth_terminal::{acting, done};
use futures::future::try_join_all;

use crate::{
    compose::{Project, Services},
    host::{local_clusters, supervisor::control},
    processes,
    state::StateFolder,
};

/// Stops the services, the bus, the planes and the local clusters. `purge` also deletes the data, and the clusters that
/// run in Docker.
pub async fn down(state: &StateFolder, purge: bool) -> anyhow::Result<()> {
    if Project::is_exported_to(state) {
        return down_under_compose(state, purge).await;
    }
    // Return early only if there is no settings file. A corrupt one must not prevent stopping the processes.
    if state.read_settings().is_ok_and(|settings| settings.is_none()) {
        done(format!("{} holds no installation of `berth up`; nothing to stop", state.path.display()));
        return Ok(());
    }
    let _lock = state.lock()?;
    acting("stopping Berth");
    stop_processes(state).await?;
    let has_nodes = state.read_settings().ok().flatten().is_some_and(|settings| settings.nodes.is_some());
    if !purge {
        let containers = if has_nodes { ", its clusters in Docker run on" } else { "" };
        done(format!("Berth has stopped. Its data stays{containers}, and `berth up` goes on from it"));
        return Ok(());
    }
    if has_nodes {
        // Remove the containers before the state folder's files, which are the only record of which containers belong
        // to this installation.
        for cluster in Found::containers(&state.path, None).await? {
            acting(format!("removing {}", cluster.place));
            cluster.destroy(&state.path).await?;
        }
        snapshots::remove_all_from_docker(&state.path, None).await?;
    }
    StateFolder::OWN.iter().try_for_each(|name| files::remove(&state.path.join(name)))?;
    // This fails if the folder still holds files that are not Berth's, and then it should stay.
    let _ = std::fs::remove_dir(&state.path);
    done("Berth has stopped, and its data is deleted");
    Ok(())
}

async fn stop_processes(state: &StateFolder) -> anyhow::Result<()> {
    // Stop the supervisor first, or it would restart the services, whose workers would restart their clusters.
    control::stop(state).await?;
    control::forget(state)?;
    processes::stop_others(state, &[]).await?;
    let plane_folders = files::entries(&state.path.join("planes"));
    let planes = plane_folders.iter().filter_map(|folder| folder.file_name()?.to_str()?.parse().ok());
    let mut servers: Vec<ControlPlane> =
        local_clusters::folders(state).iter().map(|folder| ControlPlane::self_contained(folder)).collect();
    servers.extend(planes.map(|plane| state.control_plane(&plane)));
    futures::try_join!(processes::stop_bus(state), try_join_all(servers.iter().map(ControlPlane::stop))).map(drop)
}

async fn down_under_compose(state: &StateFolder, purge: bool) -> anyhow::Result<()> {
    let missing = format!("no container of Compose has {} as its BERTH_DIR", state.path.display());
    match (Services::exporting_to(state).await?, purge) {
        (Some(services), true) => services.purge(state).await?,
        (Some(services), false) => {
            acting("stopping Berth");
            services.stop().await?;
            done("Berth has stopped. Its data stays, its clusters run on, and `docker compose up --wait` starts it");
        }
        (None, true) => anyhow::bail!(
            "nothing was removed: {missing}. `docker compose run --rm purge --yes` removes a project that is down"
        ),
        (None, false) => done(format!("{missing}; nothing to stop")),
    }
    Ok(())
}
