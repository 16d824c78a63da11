//! Finds, reads and removes a cluster's Docker containers, volumes and networks. All of them carry the label
//! [`CLUSTER_LABEL`].

use std::{collections::HashMap, io::Read, sync::OnceLock};

use anyhow::{Context as _, ensure};
use berth_host::container;
use berth_kube::Login;
use bollard::{Docker, errors::Error, exec::StartExecResults, models::*, query_parameters::*};
use futures::{TryStreamExt, future::try_join_all};

/// Label on a container, a volume or a network: the identity of its cluster.
pub(crate) const CLUSTER_LABEL: &str = "dev.berth.cluster";
/// Label: the network on which the cluster's workers reach it, if they run in containers.
pub(crate) const WORKERS_NETWORK_LABEL: &str = "dev.berth.workers-network";

/// The name of a cluster's first container, of its control plane's volume, and of its network.
pub(crate) fn name_of(identity: &str) -> String {
    format!("berth-{identity}")
}

/// The name of a cluster's container with this number. The first also runs the control plane.
pub(super) fn container_name(identity: &str, number: u32) -> String {
    if number == 1 { name_of(identity) } else { format!("{}-{number}", name_of(identity)) }
}

static HOST: OnceLock<String> = OnceLock::new();

/// Makes this process use the Docker engine at this address, unless `DOCKER_HOST` is set.
pub fn use_docker_at(host: String) {
    HOST.get_or_init(|| host);
}

pub(crate) async fn connect() -> anyhow::Result<Docker> {
    let remedy =
        "cannot reach Docker. Start it, and set DOCKER_HOST or, under Compose, BERTH_DOCKER_SOCKET to its socket";
    let host = HOST.get().filter(|_| std::env::var_os("DOCKER_HOST").is_none());
    let docker = host.map_or_else(Docker::connect_with_defaults, |host| Docker::connect_with_host(host));
    docker.context(remedy)?.negotiate_version().await.context(remedy)
}

pub(super) fn unless_missing<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// A Docker list filter that selects objects by a label, given as `KEY` or `KEY=VALUE`.
fn labelled(label: &str) -> Option<HashMap<String, Vec<String>>> {
    Some(HashMap::from([("label".into(), vec![label.into()])]))
}

/// The label selector, `KEY=VALUE`, for one cluster's Docker objects.
pub(super) fn of_cluster(identity: &str) -> String {
    format!("{CLUSTER_LABEL}={identity}")
}

/// The containers with a label, including stopped ones.
pub(crate) async fn containers(docker: &Docker, label: &str) -> Result<Vec<ContainerSummary>, Error> {
    docker
        .list_containers(Some(ListContainersOptions { all: true, filters: labelled(label), ..Default::default() }))
        .await
}

/// The volumes with a label.
pub(crate) async fn volumes(docker: &Docker, label: &str) -> Result<Vec<Volume>, Error> {
    Ok(docker.list_volumes(Some(ListVolumesOptions { filters: labelled(label) })).await?.volumes.unwrap_or_default())
}

/// The cluster's networks, oldest first. There is normally one, but older engines can create two of the same name if a
/// killed worker's call is still in progress.
pub(super) async fn networks(docker: &Docker, identity: &str) -> Result<Vec<Network>, Error> {
    let mut networks =
        docker.list_networks(Some(ListNetworksOptions { filters: labelled(&of_cluster(identity)) })).await?;
    networks.sort_by(|a, b| a.created.cmp(&b.created));
    Ok(networks)
}

/// One of a cluster's containers, if it exists.
pub(super) async fn inspect(
    docker: &Docker,
    identity: &str,
    name: &str,
) -> anyhow::Result<Option<ContainerInspectResponse>> {
    let Some(container) = unless_missing(docker.inspect_container(name, None).await)? else { return Ok(None) };
    let owner = container.config.as_ref().and_then(|config| config.labels.as_ref()?.get(CLUSTER_LABEL));
    ensure!(owner.is_some_and(|owner| owner == identity), "a container named {name} exists and is not Berth's");
    Ok(Some(container))
}

/// Removes a container. Its data is in volumes, which stay.
pub(super) async fn remove_container(docker: &Docker, name: &str) -> Result<(), Error> {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    unless_missing(docker.remove_container(name, Some(options)).await).map(drop)
}

/// The last lines that a container has written.
pub(super) async fn log_tail(docker: &Docker, name: &str) -> Result<String, Error> {
    let options = LogsOptions { stdout: true, stderr: true, tail: "30".into(), ..Default::default() };
    docker.logs(name, Some(options)).map_ok(|line| line.to_string()).try_collect().await
}

/// The admin login that the first container writes once its control plane has started, and keeps renewed.
pub(super) async fn download_login(docker: &Docker, identity: &str) -> anyhow::Result<Login> {
    Login::parse(&download(docker, identity, "kubeconfig").await?)
}

/// Reads a file of the control plane's folder.
pub(super) async fn download(docker: &Docker, identity: &str, file: &str) -> anyhow::Result<Vec<u8>> {
    let options = DownloadFromContainerOptions { path: format!("{}/{file}", container::FOLDER) };
    let archive: Vec<u8> =
        docker.download_from_container(&name_of(identity), Some(options)).map_ok(Vec::from).try_concat().await?;
    let mut contents = Vec::new();
    tar::Archive::new(&archive[..]).entries()?.next().context("the archive is empty")??.read_to_end(&mut contents)?;
    Ok(contents)
}

/// Runs a command in a container, and returns its output. If the command fails, the error holds its output.
pub(super) async fn exec(docker: &Docker, container: &str, command: &[&str]) -> anyhow::Result<Vec<u8>> {
    let cmd = Some(command.iter().map(|word| word.to_string()).collect());
    let config = ExecConfig { cmd, attach_stdout: Some(true), attach_stderr: Some(true), ..Default::default() };
    let (id, mut printed) = (docker.create_exec(container, config).await?.id, Vec::new());
    if let StartExecResults::Attached { output, .. } = docker.start_exec(&id, None).await? {
        printed = output.map_ok(|part| Vec::from(part.into_bytes())).try_concat().await?;
    }
    ensure!(docker.inspect_exec(&id).await?.exit_code == Some(0), "{:.500}", String::from_utf8_lossy(&printed).trim());
    Ok(printed)
}

/// Writes a file into the control plane's folder.
pub(super) async fn upload(docker: &Docker, identity: &str, file: &str, text: &str) -> anyhow::Result<()> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(text.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, file, text.as_bytes())?;
    let options = UploadToContainerOptions { path: container::FOLDER.into(), ..Default::default() };
    let body = bollard::body_full(archive.into_inner()?.into());
    Ok(docker.upload_to_container(&name_of(identity), Some(options), body).await?)
}

/// Removes a cluster's containers, and returns whether it had any.
pub(super) async fn remove_containers(docker: &Docker, identity: &str) -> Result<bool, Error> {
    let containers = containers(docker, &of_cluster(identity)).await?;
    let ids: Vec<String> = containers.into_iter().filter_map(|container| container.id).collect();
    try_join_all(ids.iter().map(|id| remove_container(docker, id))).await.map(|_| !ids.is_empty())
}

pub(super) async fn remove_volume(docker: &Docker, name: &str) -> Result<(), Error> {
    unless_missing(docker.remove_volume(name, None::<RemoveVolumeOptions>).await).map(drop)
}

/// Removes all of a cluster's containers, volumes and networks, and returns whether it had any. It finds them by label,
/// so it also finishes a removal that was interrupted.
pub(crate) async fn destroy(identity: &str) -> anyhow::Result<bool> {
    let docker = &connect().await?;
    let mut was_found = remove_containers(docker, identity).await?;
    for id in networks(docker, identity).await?.into_iter().filter_map(|network| network.id) {
        // Disconnect other containers first, or Docker would refuse to remove the network. A user may have attached
        // one, such as a registry. It keeps running.
        let network = unless_missing(docker.inspect_network(&id, None).await)?;
        for container in network.and_then(|network| network.containers).unwrap_or_default().into_keys() {
            unless_missing(
                docker.disconnect_network(&id, NetworkDisconnectRequest { container, force: Some(true) }).await,
            )?;
        }
        was_found |= unless_missing(docker.remove_network(&id).await)?.is_some();
    }
    for volume in volumes(docker, &of_cluster(identity)).await? {
        remove_volume(docker, &volume.name).await?;
        was_found = true;
    }
    Ok(was_found)
}
