//! A control plane in a container of Berth's own image. Docker holds all the state, so any worker can go on.
//!
//! The container makes its own certificates in its volume, and the worker reads the kubeconfig from there.
//! So no credential shows in the container's command or environment.

use std::{collections::HashMap, io::Read, time::Duration};

use anyhow::{Context as _, bail, ensure};
use berth_host::lifetime;
use berth_kube::{Api, Login};
use berth_model::kinds::DockerConfig;
use bollard::{Docker, errors::Error, models::*, query_parameters::*};
use futures::{TryStreamExt, future::LocalBoxFuture};

use super::{
    Driver, Made, Operation, Order, Progress,
    found::{INSTALLATION, host_id, origin},
};
use crate::Options;

/// Where a cluster's container keeps its data and its `kubeconfig`.
pub const CONTAINER_FOLDER: &str = "/var/lib/berth";
/// The file in that folder from which the container takes a new authentication configuration.
pub const CONTAINER_AUTHENTICATION: &str = "wanted-authentication.json";
/// The API server's port inside the container.
pub const CONTAINER_PORT: u16 = 6443;
/// Label on a container and a volume: the identity of their cluster.
pub(super) const MARK: &str = "dev.berth.cluster";
/// The worker cannot see which of the host's ports are taken, so it tries a few.
const PORT_ATTEMPTS: usize = 5;
const RESTARTS: i64 = 3;

pub(super) struct Containers<'a> {
    pub config: &'a DockerConfig,
    pub options: &'a Options,
}

fn name(order: &Order) -> String {
    name_of(order.identity)
}

pub(super) fn name_of(identity: &str) -> String {
    format!("berth-{identity}")
}

fn port_key() -> String {
    format!("{CONTAINER_PORT}/tcp")
}

fn unless_missing<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        result => result.map(Some),
    }
}

pub(super) async fn connect() -> anyhow::Result<Docker> {
    let about = "cannot reach Docker. Give the worker its socket, or set DOCKER_HOST";
    Docker::connect_with_defaults().context(about)?.negotiate_version().await.context(about)
}

/// The cluster's container, if there is one.
async fn inspect(docker: &Docker, identity: &str) -> anyhow::Result<Option<ContainerInspectResponse>> {
    let name = name_of(identity);
    let Some(container) = unless_missing(docker.inspect_container(&name, None).await)? else { return Ok(None) };
    let mark = container.config.as_ref().and_then(|config| config.labels.as_ref()?.get(MARK));
    ensure!(mark.is_some_and(|mark| mark == identity), "a container named {name} exists and is not Berth's");
    Ok(Some(container))
}

async fn remove_container(docker: &Docker, identity: &str) -> Result<(), Error> {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    unless_missing(docker.remove_container(&name_of(identity), Some(options)).await).map(drop)
}

/// The admin login that the container writes once its control plane has started, and keeps renewed.
async fn download_login(docker: &Docker, identity: &str) -> anyhow::Result<Login> {
    let options = DownloadFromContainerOptions { path: format!("{CONTAINER_FOLDER}/kubeconfig") };
    let archive: Vec<u8> =
        docker.download_from_container(&name_of(identity), Some(options)).map_ok(Vec::from).try_concat().await?;
    let mut kubeconfig = Vec::new();
    tar::Archive::new(&archive[..]).entries()?.next().context("the archive is empty")??.read_to_end(&mut kubeconfig)?;
    Login::parse(&kubeconfig)
}

/// Removes a cluster's container and volume.
pub(super) async fn destroy(identity: &str) -> anyhow::Result<()> {
    let (docker, name) = (connect().await?, name_of(identity));
    if inspect(&docker, identity).await?.is_some() {
        remove_container(&docker, identity).await?;
    }
    let volume = unless_missing(docker.inspect_volume(&name).await)?;
    if volume.is_some_and(|volume| volume.labels.get(MARK).is_some_and(|mark| mark == identity)) {
        unless_missing(docker.remove_volume(&name, None::<RemoveVolumeOptions>).await)?;
    }
    Ok(())
}

impl Containers<'_> {
    async fn create(&self, docker: &Docker, order: &Order<'_>, port: u16) -> anyhow::Result<()> {
        let image = self.config.image.as_ref().or(self.options.docker_image.as_ref());
        let image = image.context(
            "no image is set. Give docker.image in the ProviderConfig, or start the worker with --docker-image",
        )?;
        let (name, listen, mut labels) = (name(order), &self.options.listen, origin(order.cluster));
        labels.insert(MARK.into(), order.identity.into());
        labels.extend(host_id(&self.options.folder).map(|host| (INSTALLATION.into(), host)));
        docker
            .create_volume(VolumeCreateRequest {
                name: Some(name.clone()),
                labels: Some(labels.clone()),
                ..Default::default()
            })
            .await?;
        let binding = PortBinding { host_ip: Some(listen.address.to_string()), host_port: Some(port.to_string()) };
        let host_config = HostConfig {
            binds: Some(vec![format!("{name}:{CONTAINER_FOLDER}")]),
            port_bindings: Some(HashMap::from([(port_key(), Some(vec![binding]))])),
            network_mode: self.options.docker_network.clone(),
            restart_policy: Some(RestartPolicy {
                name: Some(RestartPolicyNameEnum::UNLESS_STOPPED),
                maximum_retry_count: None,
            }),
            cap_drop: Some(vec!["ALL".into()]),
            security_opt: Some(vec!["no-new-privileges".into()]),
            ..Default::default()
        };
        let body = ContainerCreateBody {
            image: Some(image.clone()),
            cmd: Some(vec![
                "container".into(),
                "cluster".into(),
                format!("--advertise={}", listen.advertise.clone().unwrap_or_else(|| listen.address.to_string())),
            ]),
            env: std::env::var(lifetime::VARIABLE).ok().map(|value| vec![format!("{}={value}", lifetime::VARIABLE)]),
            labels: Some(labels),
            exposed_ports: Some(vec![port_key()]),
            host_config: Some(host_config),
            ..Default::default()
        };
        docker.create_container(Some(CreateContainerOptions { name: Some(name), ..Default::default() }), body).await?;
        Ok(())
    }

    /// Makes the container run, and returns its port on the host. Once it has run, the port never changes.
    async fn start(&self, docker: &Docker, order: &Order<'_>) -> anyhow::Result<u16> {
        let endpoint = order.cluster.status.detail.api_server.as_ref();
        let promised: Option<u16> = endpoint.and_then(|url| url.rsplit(':').next()?.parse().ok());
        let mut attempts = 0;
        loop {
            let Some(container) = inspect(docker, order.identity).await? else {
                self.create(docker, order, promised.unwrap_or_else(berth_host::random_port)).await?;
                continue;
            };
            let port = container
                .host_config
                .and_then(|config| config.port_bindings?.remove(&port_key())??.pop()?.host_port?.parse().ok());
            let Err(fault) = docker.start_container(&name(order), None).await else {
                return port.context("the container publishes no port");
            };
            attempts += 1;
            // The data is in the volume. A new container also gets over a network that was made anew.
            remove_container(docker, order.identity).await?;
            if attempts == PORT_ATTEMPTS {
                return Err(fault).context("cannot start the container");
            }
        }
    }

    /// The container's login, as this worker reaches the cluster.
    async fn login(&self, docker: &Docker, order: &Order<'_>, port: u16) -> anyhow::Result<Login> {
        let login = download_login(docker, order.identity).await?;
        Ok(match self.options.docker_network {
            Some(_) => Login {
                server: format!("https://{}:{CONTAINER_PORT}", name(order)),
                server_name: Some("localhost".into()),
                ..login
            },
            None => Login { server: format!("https://{}", self.options.listen.local(port)), ..login },
        })
    }
}

impl Driver for Containers<'_> {
    fn ensure<'a>(&'a self, order: &'a Order) -> Operation<'a, Made> {
        Box::pin(async {
            let docker = connect().await?;
            let port = self.start(&docker, order).await?;
            let restarts = async || {
                anyhow::Ok(
                    inspect(&docker, order.identity)
                        .await?
                        .context("the container was removed")?
                        .restart_count
                        .unwrap_or_default(),
                )
            };
            let before = restarts().await?;
            loop {
                if let Ok(login) = self.login(&docker, order, port).await
                    && Api::new(&login).await?.probe().await.is_ok()
                {
                    return Ok(Progress::Done(Made::new(
                        login,
                        Some(format!("https://{}", self.options.listen.public(port))),
                    )));
                }
                if restarts().await? >= before + RESTARTS {
                    bail!("the container keeps stopping. See `docker logs {}`", name(order));
                }
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        })
    }

    fn delete<'a>(&'a self, order: &'a Order) -> Operation<'a, ()> {
        Box::pin(async { destroy(order.identity).await.map(Progress::Done) })
    }

    fn authenticate<'a>(&'a self, identity: &'a str, configuration: &'a str) -> LocalBoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
            header.set_size(configuration.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, CONTAINER_AUTHENTICATION, configuration.as_bytes())?;
            let options = UploadToContainerOptions { path: CONTAINER_FOLDER.into(), ..Default::default() };
            Ok(connect()
                .await?
                .upload_to_container(
                    &name_of(identity),
                    Some(options),
                    bollard::body_full(archive.into_inner()?.into()),
                )
                .await?)
        })
    }

    fn renew<'a>(&'a self, identity: &'a str, login: &'a Login) -> LocalBoxFuture<'a, anyhow::Result<Option<Login>>> {
        Box::pin(async move {
            if !lifetime::is_login_due(login) {
                return Ok(None);
            }
            let Login { ca, certificate, .. } = download_login(&connect().await?, identity).await?;
            Ok(Some(Login { ca, certificate, ..login.clone() }).filter(|new| new != login))
        })
    }

    fn remark(&self) -> &'static str {
        "a control plane in a container, with no nodes: pods are accepted but never run"
    }
}
