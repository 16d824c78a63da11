//! Makes a cluster's containers, or repairs them.
//!
//! Each step first looks at what exists, so a worker that is killed at any point leaves work that the next one finishes.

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
    errors,
    parameters::Parameters,
    room,
};
use crate::drivers::{
    DriverInput, Progress, Provisioned,
    found::{INSTALLATION, host_id, origin},
};
use crate::options::Options;

/// Label on the control plane's volume: the parameters that the cluster was made with, as JSON.
const PARAMETERS_LABEL: &str = "dev.berth.parameters";
/// Label on an image that has a node's programs.
const RUNS_NODES_LABEL: &str = "dev.berth.runs-nodes";
/// The worker cannot see which of the host's ports are taken, so it tries a few.
const START_ATTEMPTS: usize = 5;

pub(super) struct Startup<'a> {
    pub docker: Docker,
    pub input: &'a DriverInput<'a>,
    pub blueprint: Blueprint<'a>,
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
    let stored = stored_parameters(&docker, identity).await?;
    let is_new = stored.is_none() && !input.cluster.has_served();
    let parameters = match stored {
        Some(stored) => stored,
        // Its holder was given a cluster without nodes, and may not be allowed one with.
        None if input.cluster.has_served() && input.cluster.nodes().is_none() => Parameters::default(),
        None => Parameters::parse(&input.parameters)?,
    };
    let blueprint = Blueprint {
        identity,
        image: config.image.as_ref().or(options.docker_image.as_ref()),
        parameters,
        is_shared: input.cluster.spec.tenancy == Tenancy::Shared,
        labels,
        listen: &options.listen,
        workers_network: options.docker_network.as_ref(),
    };
    let startup = Startup { docker, input, blueprint };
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
        // Each is waited for, so that none is still being made when the others are removed.
        let starts = join_all(startup.blueprint.numbers().map(|number| startup.start(number, network.as_ref()))).await;
        anyhow::Ok(Progress::Done(starts.into_iter().collect::<Result<Vec<_>, _>>()?.remove(0)))
    };
    let failure = match started.await {
        Ok(Progress::Done(ports)) => return startup.await_ready(&ports).await,
        Ok(Progress::Waiting(cause)) => Ok(Progress::Waiting(cause)),
        Err(error) => Err(error),
    };
    // What this very call made holds nobody's data. Its volume would keep a corrected profile from counting.
    if is_new && let Err(error) = engine::destroy(identity).await {
        tracing::warn!("cannot remove the parts of {identity}, which did not start: {error:#}");
    }
    failure
}

/// The parameters that the cluster was made with; `None` if it has no volume. A change to a profile must not give a
/// cluster nodes, or take its data away, under its users' feet.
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

impl Startup<'_> {
    pub async fn inspect(&self, number: u32) -> anyhow::Result<Option<ContainerInspectResponse>> {
        engine::inspect(&self.docker, self.input.identity, &self.blueprint.name(number)).await
    }

    /// Why a new cluster has to wait for room. One that is in use is repaired whatever the host has.
    async fn shortage(&self, budget: Option<Quantity>) -> anyhow::Result<Option<Explanation>> {
        let Blueprint { identity, parameters, .. } = &self.blueprint;
        if parameters.nodes == 0 || self.input.cluster.has_served() {
            return Ok(None);
        }
        room::shortage(&self.docker, identity, parameters.memory(), budget).await
    }

    /// Makes the first container, which reserves the cluster's memory. Another worker may have taken the same room
    /// meanwhile: of the two, at least the later one sees the other, and says why it has to wait.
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

    /// Workers never pull: a registry's login is the operator's.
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
        for image in parameters.images.iter().filter(|_| !self.input.cluster.has_served()) {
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

    /// The first container's ports on the host: those that users were told, or else new ones.
    fn choose_ports(&self) -> HostPorts {
        let endpoints = &self.input.cluster.status.detail.endpoints;
        let named = self.blueprint.parameters.ports.iter().map(|(name, port)| (&**name, *port));
        let choose = |(name, port)| {
            let known = endpoints.iter().find(|endpoint| endpoint.name == name);
            let promised = known.and_then(|endpoint| endpoint.url.rsplit(':').next()?.parse().ok());
            (port, promised.unwrap_or_else(berth_host::random_port))
        };
        named.chain([("apiserver-external", API_PORT)]).map(choose).collect()
    }

    async fn create(&self, number: u32, network: Option<&Network>) -> anyhow::Result<()> {
        let ports = if number == 1 { self.choose_ports() } else { HostPorts::new() };
        let options = CreateContainerOptions { name: Some(self.blueprint.name(number)), ..Default::default() };
        let created =
            self.docker.create_container(Some(options), self.blueprint.container(number, &ports, network)?).await;
        created.map(drop).map_err(|error| errors::of_container(error, &self.blueprint.parameters.capabilities()))
    }

    /// Makes a container run, and returns its ports on the host.
    async fn start(&self, number: u32, network: Option<&Network>) -> anyhow::Result<HostPorts> {
        let (name, mut attempts) = (self.blueprint.name(number), 0);
        loop {
            let Some(container) = self.inspect(number).await? else {
                self.create(number, network).await?;
                continue;
            };
            // Older engines give a new container only one network.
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
            // The data is in the volumes. A new container also gets over a network that was made anew.
            engine::remove_container(&self.docker, &name).await?;
            attempts += 1;
            if attempts == START_ATTEMPTS {
                return Err(errors::of_container(error, &self.blueprint.parameters.capabilities()));
            }
        }
    }
}
