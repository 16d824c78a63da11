//! Stops an installation, and deletes its data if asked to.

use berth_host::{ControlPlane, files};
use berth_provider::drivers::Found;
use berth_terminal::{acting, done};
use futures::future::try_join_all;

use crate::{
    compose::{Project, Services},
    host::local_clusters,
    processes,
    state::Home,
};

/// Stops the services, the bus, the planes and the local clusters. `purge` also deletes the data, and the clusters that
/// run in Docker.
pub async fn down(home: &Home, purge: bool) -> anyhow::Result<()> {
    if Project::is_exported_to(home) {
        return down_under_compose(home, purge).await;
    }
    // Return early only if there is no settings file. A corrupt one must not prevent stopping the processes.
    if home.read_settings().is_ok_and(|settings| settings.is_none()) {
        done(format!("{} holds no installation of `berth up`; nothing to stop", home.folder.display()));
        return Ok(());
    }
    let _lock = home.lock()?;
    acting("stopping Berth");
    stop_processes(home).await?;
    let has_nodes = home.read_settings().ok().flatten().is_some_and(|settings| settings.nodes.is_some());
    if !purge {
        let containers = if has_nodes { ", its clusters in Docker run on" } else { "" };
        done(format!("Berth has stopped. Its data stays{containers}, and `berth up` goes on from it"));
        return Ok(());
    }
    if has_nodes {
        // Remove the containers before the files, which are the only record of which ones are this installation's.
        for cluster in Found::containers(&home.folder, None).await? {
            acting(format!("removing {}", cluster.place));
            cluster.destroy(&home.folder).await?;
        }
    }
    Home::OWN.iter().try_for_each(|name| files::remove(&home.folder.join(name)))?;
    // This fails if the folder still holds files that are not Berth's, and then it should stay.
    let _ = std::fs::remove_dir(&home.folder);
    done("Berth has stopped, and its data is deleted");
    Ok(())
}

async fn stop_processes(home: &Home) -> anyhow::Result<()> {
    // Stop the services first, or the workers would restart their clusters.
    processes::stop_others(home, &[]).await?;
    let plane_folders = files::entries(&home.folder.join("planes"));
    let planes = plane_folders.iter().filter_map(|folder| folder.file_name()?.to_str()?.parse().ok());
    let mut servers: Vec<ControlPlane> =
        local_clusters::folders(home).iter().map(|folder| ControlPlane::self_contained(folder)).collect();
    servers.extend(planes.map(|plane| home.control_plane(&plane)));
    futures::try_join!(processes::stop_bus(home), try_join_all(servers.iter().map(ControlPlane::stop))).map(drop)
}

async fn down_under_compose(home: &Home, purge: bool) -> anyhow::Result<()> {
    let missing = format!("no container of Compose has {} as its BERTH_DIR", home.folder.display());
    match (Services::exporting_to(home).await?, purge) {
        (Some(services), true) => services.purge(home).await?,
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
