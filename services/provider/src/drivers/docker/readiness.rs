//! Waits until a cluster whose containers have started can be used.

use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail};
use berth_host::{Listen, container::API_PORT, wake_proxy::Command};
use berth_kube::{Api, Login, node_agent};
use berth_model::kinds::{Endpoint, Nodes, cluster_data};
use bollard::models::ContainerStateStatusEnum;
use futures::{TryStreamExt, future::try_join_all};
use k8s_openapi::api::core::v1::Node;

use super::{containers::HostPorts, engine, images, sleep, startup::Startup};
use crate::drivers::{Progress, Provisioned};

/// Stop waiting for a container that is still down after this many restarts.
const MAX_RESTARTS: i64 = 3;
/// How long one step of start-up may hold one of the worker's concurrency slots. After that the driver returns, and the
/// Cluster's status says what it is waiting for.
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);
/// How often a wait checks that the containers are still running.
const INSPECT_INTERVAL: Duration = Duration::from_secs(1);

/// The error context for a cluster that is still starting, as opposed to one that has failed.
#[derive(Debug)]
struct StillStarting;

impl std::fmt::Display for StillStarting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it is still starting")
    }
}

/// Checks that a pod could start on each node. The error names the node and the cause.
pub(super) async fn probe_nodes(api: &Api, count: u32) -> anyhow::Result<()> {
    let probes = (1..=count)
        .map(node_agent::node_name)
        .map(async |node| node_agent::probe(api, &node).await.with_context(|| format!("no pod can start on {node}")));
    try_join_all(probes).await.map(drop)
}

impl Startup<'_> {
    /// Waits for the API server and the nodes, and loads the profile's images into a new cluster's nodes.
    pub async fn await_ready(&self, ports: &HostPorts) -> anyhow::Result<Progress<Provisioned>> {
        let (parameters, listen) = (&self.blueprint.parameters, self.blueprint.listen);
        let on_host = |port: &u16| {
            ports.get(port).copied().with_context(|| format!("the container does not publish its port {port}"))
        };
        let api_port = on_host(&parameters.api_port())?;
        let ready = async {
            if parameters.settings.sleeps {
                // If the container was restarted while the cluster was asleep, it starts no server until it is woken.
                self.wait(async || {
                    sleep::wake_proxy(
                        &self.docker,
                        self.input.identity,
                        listen,
                        self.blueprint.workers_network.is_some(),
                    )
                    .await?
                    .context("it has no wake proxy")?
                    .send(Command::Wake)
                    .await
                })
                .await?;
            }
            let (login, api) = self.connect(ports.get(&API_PORT).copied().unwrap_or(api_port)).await?;
            futures::try_join!(self.wait(async || probe_nodes(&api, parameters.nodes).await), self.preload(&api))?;
            if self.input.cluster.meta.annotation(cluster_data::ID) == Some(cluster_data::AWAITS_RESTORED) {
                for number in 1..=parameters.nodes {
                    images::import(&self.docker, &self.blueprint.name(number)).await?;
                }
            }
            anyhow::Ok(login)
        };
        let login = match ready.await {
            Err(error) if error.is::<StillStarting>() => return Ok(Progress::Waiting(format!("{error:#}").into())),
            login => login?,
        };
        let endpoint = |(name, port): (&str, u16)| {
            let scheme = ["https", "http"].into_iter().find(|scheme| name.starts_with(scheme)).unwrap_or("tcp");
            anyhow::Ok(Endpoint {
                name: name.to_string(),
                url: format!("{scheme}://{}", listen.public(on_host(&port)?)),
            })
        };
        Ok(Progress::Done(Provisioned {
            nodes: (parameters.nodes > 0).then_some(Nodes { count: parameters.nodes, simulated: false }),
            ports: parameters.published_ports().map(endpoint).collect::<Result<_, _>>()?,
            ..Provisioned::new(login, Some(format!("https://{}", listen.public(api_port))))
        }))
    }

    /// Waits for the API server, and returns an admin's login and client for the address at which this worker reaches
    /// it.
    async fn connect(&self, api_port: u16) -> anyhow::Result<(Login, Api)> {
        let (server, server_name) = match self.blueprint.workers_network {
            Some(_) => (format!("https://{}:{API_PORT}", self.blueprint.name(1)), Some("localhost".into())),
            None if self.blueprint.parameters.settings.sleeps => {
                (format!("https://{}", Listen::default().local(api_port)), None)
            }
            None => (format!("https://{}", self.blueprint.listen.local(api_port)), None),
        };
        // Wait for the API server before downloading the kubeconfig. Each download makes Docker mount the container's
        // volumes, so polling that way would slow the start. The probe skips TLS verification, which is safe because it
        // sends no credential and only decides when to go on.
        let anonymous = Api::new(&Login { server: server.clone(), insecure: true, ..Login::default() }).await?;
        self.wait(async || match anonymous.probe().await {
            Err(error) if error.code().is_none_or(|code| code >= 500) => bail!("the API server is not ready"),
            _ => Ok(()),
        })
        .await?;
        self.wait(async || {
            let login = engine::download_login(&self.docker, self.input.identity).await;
            let login = login.context("the control plane has no admin yet")?;
            let login = Login { server: server.clone(), server_name: server_name.clone(), ..login };
            let api = Api::new(&login).await?;
            api.probe().await?;
            Ok((login, api))
        })
        .await
    }

    /// Copies the profile's images into a cluster that is new, or is being recreated empty.
    async fn preload(&self, api: &Api) -> anyhow::Result<()> {
        let images: Vec<&str> = self.blueprint.parameters.images.iter().map(String::as_str).collect();
        if images.is_empty() || !self.needs_images {
            return Ok(());
        }
        // A node's agent can be reached once its Node has an address, which is before it is ready.
        let nodes: Vec<String> = self.blueprint.numbers().map(node_agent::node_name).collect();
        for name in &nodes {
            let addresses =
                async || anyhow::Ok(api.get_as::<Node>("", name).await?.and_then(|node| node.status?.addresses));
            self.wait(async || addresses().await?.with_context(|| format!("{name} has not registered"))).await?;
        }
        let archive = self.docker.export_images(&images).err_into();
        let loaded = node_agent::load_images(api, &nodes, &berth_host::random_secret(), archive).await;
        loaded.context("cannot preload the profile's images")
    }

    /// Repeats a check until it passes. It fails at once on a problem that waiting cannot fix, such as a full disk.
    async fn wait<T>(&self, check: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let (started, mut inspected) = (Instant::now(), Instant::now());
        loop {
            let error = match check().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let is_disk_full = error.downcast_ref().and_then(berth_kube::Error::code) == Some(507);
            if is_disk_full {
                return Err(error);
            } else if started.elapsed() > STEP_TIMEOUT {
                return Err(error.context(StillStarting));
            } else if inspected.elapsed() > INSPECT_INTERVAL {
                try_join_all(self.blueprint.numbers().map(|number| self.check_running(number))).await?;
                inspected = Instant::now();
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Fails if a container is down and Docker will not bring it back. If the container keeps crashing, the error
    /// quotes the last error in its log.
    async fn check_running(&self, number: u32) -> anyhow::Result<()> {
        let name = self.blueprint.name(number);
        let container = self.inspect(number).await?.with_context(|| format!("the container {name} was removed"))?;
        let status = container.state.and_then(|state| state.status);
        // Docker does not restart a container after `docker stop` or `docker kill`. The driver's next attempt does.
        if status == Some(ContainerStateStatusEnum::EXITED) {
            return Err(anyhow!("the container {name} was stopped").context(StillStarting));
        }
        if status == Some(ContainerStateStatusEnum::RUNNING) || container.restart_count < Some(MAX_RESTARTS) {
            return Ok(());
        }
        let log = engine::log_tail(&self.docker, &name).await?;
        let last_error = log.rsplit('✗').next().unwrap_or_default().trim();
        bail!("the container {name} keeps stopping (see `docker logs {name}`): {last_error}")
    }
}
