//! Makes a cluster's containers, or repairs them.
//!
//! Each step first checks what exists, so if a worker is killed at any point, the next worker can finish its work.

use std::collections::BTreeSet;

use anyhow::{Context as _, ensure};
use berth_host::container::API_PORT;
use berth_model::{
    Explanation, Quantity,
    kinds::{DockerConfig, Tenancy},
};
use bollard::{Docker, models::*, query_parameters::CreateContainerOptions};
use futures::future::join_all;

use super::{
    containers::{Blueprint, HostPorts, host_ports},
    engine::{self, CLUSTER_LABEL, WORKERS_NETWORK_LABEL, unless_missing},
    errors, hold,
    parameters::Parameters,
    room, snapshot, volumes,
};
use crate::drivers::{
    DriverInput, Progress, Provisioned,
    found::{INSTALLATION, host_id, origin},
    ports,
};
use crate::options::Options;

/// Label on the control plane's volume: the parameters that the cluster was made with, as JSON.
const PARAMETERS_LABEL: &str = "dev.berth.parameters";
/// Label on an image that contains the kubelet and the other programs that a node needs.
const RUNS_NODES_LABEL: &str = "dev.berth.runs-nodes";
/// How many times starting a container is tried. The worker cannot see which of the host's ports are taken, so an
/// attempt can fail on a port conflict.
const START_ATTEMPTS: usize = 5;

pub(super) struct Startup<'a> {
    pub docker: Docker,
    pub input: &'a DriverInput<'a>,
    pub blueprint: Blueprint<'a>,
    /// Whether the profile's images must be loaded into the nodes. A cluster in use gets them again only if it has lost
    /// its data, because they would overwrite images that its user has loaded.
    pub needs_images: bool,
    options: &'a Options,
}

pub(super) async fn ensure(
    config: &DockerConfig,
    options: &Options,
    input: &DriverInput<'_>,
) -> anyhow::Result<Progress<Provisioned>> {
    let (docker, identity) = (engine::connect().await?, input.identity);
    let mut labels = origin(input.cluster);
    labels.insert(CLUSTER_LABEL.into(), identity.into());
    labels.extend(host_id(&options.folder).map(|host| (INSTALLATION.into(), host)));
    labels.extend(options.docker_network.clone().map(|network| (WORKERS_NETWORK_LABEL.into(), network)));
    labels.insert(volumes::ID_LABEL.into(), berth_host::random_secret());
    if let Some(cause) = hold::wait_reason(&docker, identity).await? {
        return Ok(Progress::Waiting(cause));
    }
    let needs_images = !input.cluster.may_hold_data() || input.has_lost_data;
    let stored = stored_parameters(&docker, identity).await?;
    if stored.is_none() && input.cluster.has_been_ready() {
        // The control plane's volume is lost. The new control plane gets a new certificate authority, which accepts
        // none of the old nodes' credentials. The nodes' own volumes stay, since their files may still be of use.
        engine::remove_containers(&docker, identity).await?;
        engine::remove_volume(&docker, &volumes::of_credentials(identity)).await?;
    }
    let is_new = stored.is_none() && !input.cluster.has_been_ready();
    let is_stored = stored.is_some();
    let mut parameters = match stored {
        Some(stored) => stored,
        // The volume is lost, and the cluster had no nodes. Recreate it without any, even if its profile has some now,
        // because its user may not be allowed a cluster with nodes.
        None if input.cluster.has_been_ready() && input.cluster.nodes().is_none() => {
            Parameters::parse_without_nodes(&input.parameters)?
        }
        None => Parameters::parse(&input.parameters)?,
    };
    parameters.settings.sleeps |= !is_stored && input.sleeps();
    let blueprint = Blueprint {
        identity,
        image: config.image.as_ref().or(options.docker_image.as_ref()),
        parameters,
        is_shared: input.cluster.spec.tenancy == Tenancy::Shared,
        labels,
        listen: &options.listen,
        workers_network: options.docker_network.as_ref(),
    };
    let startup = Startup { docker, input, blueprint, needs_images, options };
    startup.remove_misaddressed().await?;
    let is_missing = startup.inspect(1).await?.is_none();
    if is_missing {
        startup.check_images().await?;
        if let Some(shortage) = startup.shortage(options.docker_memory).await? {
            return Ok(Progress::Waiting(shortage));
        }
    }
    let started = async {
        if is_missing && let Some(shortage) = startup.reserve(options.docker_memory).await? {
            return Ok(Progress::Waiting(shortage));
        }
        let network = startup.network().await?;
        startup.fork(network.as_ref()).await?;
        // Wait for every start, even after one has failed. Otherwise the clean-up below could miss a container that is
        // still being created.
        let starts = join_all(startup.blueprint.numbers().map(|number| startup.start(number, network.as_ref()))).await;
        anyhow::Ok(Progress::Done(starts.into_iter().collect::<Result<Vec<_>, _>>()?.remove(0)))
    };
    let failure = match started.await {
        Ok(Progress::Done(ports)) => return startup.await_ready(&ports).await,
        Ok(Progress::Waiting(cause)) => Ok(Progress::Waiting(cause)),
        Err(error) => Err(error),
    };
    // Remove a new cluster that did not start. It holds no user data yet, and its volume records the parameters, so
    // keeping it would make a corrected profile have no effect.
    if is_new && let Err(error) = engine::destroy(identity).await {
        tracing::warn!("cannot remove the parts of {identity}, which did not start: {error:#}");
    }
    failure
}

/// The parameters that the cluster was created with; `None` if it has no volume. They override the profile's, so that
/// editing a profile cannot add nodes to a cluster that is in use, or lose its data.
async fn stored_parameters(docker: &Docker, identity: &str) -> anyhow::Result<Option<Parameters>> {
    let name = engine::name_of(identity);
    let Some(volume) = unless_missing(docker.inspect_volume(&name).await)? else { return Ok(None) };
    ensure!(
        volume.labels.get(CLUSTER_LABEL).is_some_and(|owner| owner == identity),
        "a volume named {name} exists and is not Berth's"
    );
    let stored = volume.labels.get(PARAMETERS_LABEL).map(|stored| serde_json::from_str(stored)).transpose();
    Ok(Some(stored.context("the cluster was made by a newer Berth. Upgrade this worker")?.unwrap_or_default()))
}

/// The host ports that all clusters' containers publish, including stopped containers.
pub(crate) async fn published_ports(docker: &Docker) -> anyhow::Result<BTreeSet<u16>> {
    let mut ports = BTreeSet::new();
    for id in engine::containers(docker, CLUSTER_LABEL).await?.into_iter().filter_map(|container| container.id) {
        let container = unless_missing(docker.inspect_container(&id, None).await)?;
        ports.extend(container.iter().flat_map(|container| host_ports(container).into_values()));
    }
    Ok(ports)
}

impl Startup<'_> {
    pub async fn inspect(&self, number: u32) -> anyhow::Result<Option<ContainerInspectResponse>> {
        engine::inspect(&self.docker, self.input.identity, &self.blueprint.name(number)).await
    }

    /// Removes the containers that were created for another address, so that they are created again from their volumes.
    /// The new containers publish the same ports, and the first one issues the API server's certificate for the new
    /// name.
    async fn remove_misaddressed(&self) -> anyhow::Result<()> {
        for number in self.blueprint.numbers() {
            if self.inspect(number).await?.is_some_and(|container| self.blueprint.has_other_address(&container)) {
                // Check for the image first. If it were missing, a working container would be removed and could not be
                // created again.
                self.check_images().await?;
                engine::remove_container(&self.docker, &self.blueprint.name(number)).await?;
            }
        }
        Ok(())
    }

    /// Why a new cluster has to wait for memory; `None` if it need not. A cluster that has been ready before is always
    /// repaired, however little memory is left.
    async fn shortage(&self, budget: Option<Quantity>) -> anyhow::Result<Option<Explanation>> {
        let Blueprint { identity, parameters, .. } = &self.blueprint;
        if parameters.nodes == 0 || self.input.cluster.has_been_ready() {
            return Ok(None);
        }
        room::shortage(&self.docker, identity, parameters.memory(), budget).await
    }

    /// Creates the first container, which reserves the cluster's memory, and then checks the total again. If two
    /// workers reserve the same memory at once, at least the later one sees the other's container. It removes its own,
    /// and returns why it has to wait.
    async fn reserve(&self, budget: Option<Quantity>) -> anyhow::Result<Option<Explanation>> {
        let mut labels = self.blueprint.labels.clone();
        labels.insert(PARAMETERS_LABEL.into(), serde_json::to_string(&self.blueprint.parameters)?);
        let volume =
            VolumeCreateRequest { name: Some(self.blueprint.name(1)), labels: Some(labels), ..Default::default() };
        self.docker.create_volume(volume).await?;
        self.create(1, self.network().await?.as_ref()).await?;
        let shortage = self.shortage(budget).await?;
        if shortage.is_some() {
            engine::remove_container(&self.docker, &self.blueprint.name(1)).await?;
        }
        Ok(shortage)
    }

    /// Checks that Docker already has the images. Workers never pull, because they have no registry credentials.
    async fn check_images(&self) -> anyhow::Result<()> {
        let (image, parameters) = (self.blueprint.image()?, &self.blueprint.parameters);
        let found = unless_missing(self.docker.inspect_image(image).await)?.with_context(|| {
            format!(
                "Docker has no image {image}. Build it with `docker compose build` or `berth up --nodes`, pull it, \
                 or correct docker.image in the ProviderConfig"
            )
        })?;
        let runs_nodes =
            found.config.and_then(|config| config.labels).is_some_and(|labels| labels.contains_key(RUNS_NODES_LABEL));
        ensure!(
            runs_nodes || parameters.nodes == 0,
            "the image {image} has no kubelet. Build it again with `docker compose build` or `berth up --nodes`"
        );
        for image in parameters.images.iter().filter(|_| self.needs_images) {
            unless_missing(self.docker.inspect_image(image).await)?.with_context(|| {
                format!("Docker has no image {image} to preload. Build or pull it on the worker's host, or take it out of the profile's images")
            })?;
        }
        Ok(())
    }

    /// The cluster's own network, if it has nodes. Docker lets no traffic pass from one such network to another.
    async fn network(&self) -> anyhow::Result<Option<Network>> {
        if self.blueprint.parameters.nodes == 0 {
            return Ok(None);
        }
        let find = async || anyhow::Ok(engine::networks(&self.docker, self.input.identity).await?.into_iter().next());
        if let Some(network) = find().await? {
            return Ok(Some(network));
        }
        let labels = Some(self.blueprint.labels.clone());
        self.docker
            .create_network(NetworkCreateRequest { name: self.blueprint.name(1), labels, ..Default::default() })
            .await?;
        find().await?.context("the cluster's network was removed as soon as it was made").map(Some)
    }

    /// The host ports to publish for the first container: those in the Cluster's status, which users already connect
    /// to, or else new ones.
    async fn choose_ports(&self) -> anyhow::Result<HostPorts> {
        let (range, mut taken, mut free) = (self.options.cluster_ports, BTreeSet::new(), Vec::new());
        if let Some(range) = range {
            taken.extend(published_ports(&self.docker).await?);
            taken.extend(ports::of_local_clusters(&Options::clusters_folder(&self.options.folder), None));
            free.extend(ports::free_in(range, &taken, self.options));
        }
        // Choose at random, so that after a conflict the next attempt is likely to have another port.
        let mut new_port = || match range {
            None => Ok(berth_host::random_port()),
            Some(range) if free.is_empty() => Err(anyhow::Error::msg(ports::exhausted(range))),
            Some(_) => Ok(free.swap_remove(fastrand::usize(..free.len()))),
        };
        let endpoints = &self.input.cluster.status.detail.endpoints;
        let Blueprint { parameters, workers_network, .. } = &self.blueprint;
        let internal =
            (parameters.settings.sleeps && workers_network.is_none()).then_some(("apiserver-internal", API_PORT));
        let choose = |(name, port)| {
            let known = endpoints.iter().find(|endpoint| endpoint.name == name);
            let previous_port = known.and_then(|endpoint| endpoint.url.rsplit(':').next()?.parse().ok());
            // Do not reuse a port that is taken. A restore can bring back a released cluster whose port has since been
            // given to another cluster.
            let previous_port = previous_port.filter(|port| !taken.contains(port));
            previous_port.map_or_else(&mut new_port, Ok).map(|on_host| (port, on_host))
        };
        parameters
            .published_ports()
            .chain([("apiserver-external", parameters.api_port())])
            .chain(internal)
            .map(choose)
            .collect()
    }

    async fn create(&self, number: u32, network: Option<&Network>) -> anyhow::Result<()> {
        let ports = if number == 1 { self.choose_ports().await? } else { HostPorts::new() };
        let options = CreateContainerOptions { name: Some(self.blueprint.name(number)), ..Default::default() };
        let created =
            self.docker.create_container(Some(options), self.blueprint.container(number, &ports, network)?).await;
        created
            .map(drop)
            .map_err(|error| errors::with_capability_remedy(error, &self.blueprint.parameters.capabilities()))
    }

    /// If the cluster is to start from a snapshot and has never started, copies the snapshot's data into its volumes.
    async fn fork(&self, network: Option<&Network>) -> anyhow::Result<()> {
        let Some(uid) = self.input.snapshot()? else { return Ok(()) };
        let state = self.inspect(1).await?.and_then(|container| container.state?.status);
        if state.is_some_and(|state| state != ContainerStateStatusEnum::CREATED) {
            return Ok(());
        }
        // Creating a container creates its volumes.
        for number in self.blueprint.numbers() {
            if self.inspect(number).await?.is_none() {
                self.create(number, network).await?;
            }
        }
        snapshot::fill(&self.docker, &uid, &self.blueprint).await
    }

    /// Starts a container, creating it first if it is missing, and returns its ports on the host.
    async fn start(&self, number: u32, network: Option<&Network>) -> anyhow::Result<HostPorts> {
        let (name, mut attempts) = (self.blueprint.name(number), 0);
        loop {
            let Some(container) = self.inspect(number).await? else {
                self.create(number, network).await?;
                continue;
            };
            // Connect the first container to the workers' network separately. Older engines attach only one network
            // when they create a container.
            let joined = container.network_settings.as_ref().and_then(|settings| settings.networks.as_ref());
            let is_missing = |workers: &&String| {
                number == 1 && network.is_some() && !joined.is_some_and(|joined| joined.contains_key(*workers))
            };
            if let Some(workers) = self.blueprint.workers_network.filter(is_missing) {
                self.docker
                    .connect_network(workers, NetworkConnectRequest { container: name.clone(), endpoint_config: None })
                    .await?;
            }
            let Err(error) = self.docker.start_container(&name, None).await else { return Ok(host_ports(&container)) };
            // Recreate a container that does not start. Nothing is lost, since its data is in volumes, and this also
            // repairs a container whose network was deleted and created again.
            engine::remove_container(&self.docker, &name).await?;
            attempts += 1;
            if attempts == START_ATTEMPTS {
                return Err(errors::with_capability_remedy(error, &self.blueprint.parameters.capabilities()));
            }
        }
    }
}
