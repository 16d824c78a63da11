//! Removes a Compose project, its volumes and its clusters. `docker compose down` would leave the clusters' containers
//! running, because the workers created those and Compose does not know them.

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Context as _, ensure};
use berth_provider::drivers::{Found, snapshots};
use bollard::{Docker, query_parameters::*};
use futures::future::try_join_all;

use super::{
    export,
    project::{PROJECT, SERVICE, clusters_network},
};

/// What to remove.
pub struct Purge {
    /// The Compose project's name.
    pub project: String,
    /// The host's BERTH_DIR.
    pub export: PathBuf,
    /// Whether the user has confirmed. If not, the purge only says what it would remove.
    pub is_confirmed: bool,
}

impl Purge {
    fn filters(&self) -> Option<HashMap<String, Vec<String>>> {
        Some(HashMap::from([("label".into(), vec![format!("{PROJECT}={}", self.project)])]))
    }

    async fn remove_containers(&self, docker: &Docker, is_chosen: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let options = ListContainersOptions { all: true, filters: self.filters(), ..Default::default() };
        let all = docker.list_containers(Some(options)).await?;
        let removals = all.iter().filter_map(|container| {
            let (id, service) = (container.id.as_ref()?, container.labels.as_ref()?.get(SERVICE)?);
            let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
            is_chosen(service).then(|| docker.remove_container(id, Some(options)))
        });
        try_join_all(removals).await.map(drop).context("cannot remove the project's containers")
    }

    /// Removes the project's containers, volumes, networks and clusters, and its files in BERTH_DIR. After a failure,
    /// it is safe to run again.
    pub async fn run(self) -> anyhow::Result<()> {
        let connect_error = "cannot reach Docker. Set BERTH_DOCKER_SOCKET or, outside a container, DOCKER_HOST";
        let docker =
            Docker::connect_with_defaults().context(connect_error)?.negotiate_version().await.context(connect_error)?;
        let (project, network) = (&self.project, clusters_network(&self.project));
        let clusters = async || Found::containers(&self.export, Some(&network)).await;
        // Require `--yes`, because `docker compose --profile '*' up` starts this service too, and would otherwise
        // delete everything.
        ensure!(
            self.is_confirmed,
            "this would remove the project {project}, its data and its {} clusters. Add --yes to go on",
            clusters().await?.len()
        );
        // Remove the workers first, or they would create their clusters again.
        self.remove_containers(&docker, |service| service == "provider").await?;
        for cluster in clusters().await? {
            berth_terminal::acting(format!("removing {}", cluster.place));
            cluster.destroy(&self.export).await?;
        }
        snapshots::remove_all_from_docker(&self.export, Some(&network)).await?;
        berth_terminal::acting(format!("removing the project {project}"));
        // Spare the container `purge`, in which this may be running. It holds none of the project's volumes or
        // networks.
        self.remove_containers(&docker, |service| service != "purge").await?;
        let volumes = docker.list_volumes(Some(ListVolumesOptions { filters: self.filters() })).await?.volumes;
        for name in volumes.into_iter().flatten().map(|volume| volume.name) {
            let removed = docker.remove_volume(&name, None::<RemoveVolumeOptions>).await;
            removed.with_context(|| format!("cannot remove the volume {name}"))?;
        }
        let networks = docker.list_networks(Some(ListNetworksOptions { filters: self.filters() })).await?;
        for name in networks.into_iter().filter_map(|network| network.name) {
            docker.remove_network(&name).await.with_context(|| format!("cannot remove the network {name}"))?;
        }
        export::remove_all(&self.export)?;
        berth_terminal::done("Berth has stopped, and its data and its clusters are deleted");
        Ok(())
    }
}
