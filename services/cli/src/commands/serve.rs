//! The commands that run one service in the foreground.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
};

use anyhow::Context as _;
use berth_bus::{Context, Role};
use berth_host::{Listen, PortRange};
use berth_kube::Api;
use berth_model::{DnsLabel, names};
use berth_provider::Options;
use berth_runtime::{Health, Service, stop_signal};
use tokio::sync::watch;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::ui::Output;
use berth_install::{StateFolder, renewal, views};

#[derive(clap::Args)]
pub struct Common {
    /// The role's bus context [default: services/<role>/bus.json in the state folder]
    #[arg(long, env = "BERTH_BUS", value_name = "FILE")]
    bus: Option<PathBuf>,
    #[command(flatten)]
    reporting: Reporting,
}

/// The flags for a service's log, health checks and metrics.
#[derive(clap::Args)]
struct Reporting {
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "BERTH_HEALTH", value_name = "ADDRESS:PORT")]
    health: Option<SocketAddr>,
    /// The form of the log on stderr
    #[arg(long, env = "BERTH_LOG_FORMAT", default_value = "text")]
    log_format: Output,
    /// The lowest level to log: error, warn, info or debug
    #[arg(long, env = "BERTH_LOG", default_value = "info")]
    log_level: tracing::Level,
}

impl Reporting {
    fn start_log(&self) {
        // Log only from Berth's own crates. The client libraries can log what they send, which includes credentials.
        let (berth_only, layer) = (
            Targets::new().with_target("berth", self.log_level),
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr),
        );
        let layer = if self.log_format == Output::Json {
            layer.json().flatten_event(true).boxed()
        } else {
            layer.with_target(false).boxed()
        };
        tracing_subscriber::registry().with(layer).with(berth_only).init();
    }
}

impl Common {
    pub async fn start(&self, state: &StateFolder, role: Role) -> anyhow::Result<Service> {
        self.reporting.start_log();
        let context = Context::read(&self.bus.clone().unwrap_or_else(|| state.role_folder(&role).join("bus.json")))?;
        anyhow::ensure!(
            !context.creds.is_empty() || context.user == role.user(),
            "the bus context is that of {}, and this service is {}",
            context.user,
            role.user()
        );
        tracing::info!("{role} {} is starting", env!("CARGO_PKG_VERSION"));
        Service::start(role.clone(), &Context { inbox_prefix: role.inbox_prefix(), ..context }, self.reporting.health)
            .await
    }
}

/// Restart the processes of `berth up` that die or hang. `berth up` starts it
#[derive(clap::Args)]
pub struct Supervise {
    /// Run as the guard, which monitors only the supervisor
    #[arg(long)]
    guard: bool,
    #[command(flatten)]
    reporting: Reporting,
}

impl Supervise {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        self.reporting.start_log();
        berth_install::host::supervisor::run(state, self.guard).await
    }
}

/// Run a plane's watcher, or a standby for it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  berth watcher --plane team-a --kubeconfig watcher.kubeconfig --bus watcher-team-a.json"
)]
pub struct Watcher {
    /// The plane's name
    #[arg(long, default_value = "platform")]
    plane: DnsLabel,
    /// The plane's kubeconfig [default: the one in the state folder, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// How many NATS servers keep each stream
    #[arg(long, default_value = "1", value_name = "N")]
    stream_replicas: NonZeroUsize,
    /// Also renew the state folder's certificates, which `berth up` has the platform plane's watcher do
    #[arg(long, hide = true)]
    renew_certificates: bool,
    #[command(flatten)]
    common: Common,
}

impl Watcher {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let kubeconfig =
            self.kubeconfig.or_else(|| Some(state.watcher_kubeconfig(&self.plane)).filter(|file| file.exists()));
        let api = Api::trusting(kubeconfig.as_deref()).await?;
        let service = self.common.start(state, Role::Watcher(self.plane.clone())).await?;
        let (api_sender, api) = watch::channel(api);
        let expiry =
            service.health.metric("certificate_expiry_timestamp_seconds", "When its certificate ends; 0 for a token");
        let renewals = renewal::keep_renewing(state, |settings| renewal::renew(state, settings));
        tokio::select! {
            biased;
            never = renewal::follow_kubeconfig(kubeconfig.as_deref(), &api_sender, expiry) => match never {},
            never = renewals, if self.renew_certificates => match never {},
            result = berth_watcher::run_renewing(service, self.plane, api, self.stream_replicas.get()) => result,
        }
    }
}

/// Run the views service, which serves the aggregated API tenancy.kiosk.sh. Any number of replicas can serve at once
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth views --listen 0.0.0.0:8443 --credentials /etc/berth")]
pub struct Views {
    /// The address to listen on for the API server's requests
    #[arg(long, default_value = "127.0.0.1:8443", value_name = "ADDRESS:PORT")]
    listen: SocketAddr,
    /// The folder with tls.crt, tls.key and the platform plane's kubeconfig [default: services/views in the state
    /// folder]
    #[arg(long, value_name = "FOLDER")]
    credentials: Option<PathBuf>,
    /// Report ready only once the plane can reach this service. Do not use it in a pod, which gets no traffic until it
    /// is ready
    #[arg(long)]
    await_plane: bool,
    #[command(flatten)]
    reporting: Reporting,
}

impl Views {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        self.reporting.start_log();
        let (folder, health) = (self.credentials.unwrap_or_else(|| views::folder(state)), Health::default());
        let certificate = folder.join("tls.crt");
        anyhow::ensure!(
            certificate.exists(),
            "{} is missing. `berth up` writes it, and so does `berth plane add platform --views HOST`",
            certificate.display()
        );
        if let Some(address) = self.reporting.health {
            health.serve(address).await?;
        }
        let options = berth_views::Options {
            listen: self.listen,
            certificate,
            key: folder.join("tls.key"),
            kubeconfig: Some(folder.join("kubeconfig")).filter(|file| file.exists()),
            awaits_plane: self.await_plane,
        };
        tracing::info!("views {} is starting", env!("CARGO_PKG_VERSION"));
        tokio::select! {
            result = berth_views::run(options, health) => result,
            _ = stop_signal()? => Ok(()),
        }
    }
}

/// Run a provider worker
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth provider --concurrency 8
  berth provider --group edge --bus provider-edge.json --own-kubeconfig /etc/edge.kubeconfig")]
pub struct Provider {
    /// The group whose ProviderConfigs it serves
    #[arg(long, default_value = "default")]
    group: DnsLabel,
    /// Its name within the group. With a fixed one, it keeps its clusters across a restart [default: a new one]
    #[arg(long, env = "BERTH_WORKER_ID")]
    id: Option<DnsLabel>,
    /// How many driver operations of each kind run at once
    #[arg(long, env = "BERTH_CONCURRENCY", default_value = "4", value_name = "N")]
    concurrency: NonZeroUsize,
    /// The address on which local and docker clusters listen
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDRESS")]
    listen: IpAddr,
    /// The name under which users reach that address
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// The ports that local and docker clusters get [default: any]
    #[arg(long, env = "BERTH_CLUSTER_PORTS", value_name = "FIRST-LAST")]
    cluster_ports: Option<PortRange>,
    /// Berth's image, for the docker driver
    #[arg(long, env = "BERTH_DOCKER_IMAGE", value_name = "IMAGE")]
    docker_image: Option<String>,
    /// The Docker network that this worker shares with its clusters, if it runs in a container
    #[arg(long, env = "BERTH_DOCKER_NETWORK", value_name = "NETWORK")]
    docker_network: Option<String>,
    /// The most that the memory limits of all clusters with nodes may add up to, such as 12Gi [default: the Docker
    /// host's memory]
    #[arg(long, env = "BERTH_DOCKER_MEMORY", value_name = "QUANTITY")]
    docker_memory: Option<berth_model::Quantity>,
    /// The kubeconfig for import.ownCredentials [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    own_kubeconfig: Option<PathBuf>,
    /// The URL under which users reach the cluster of import.ownCredentials
    #[arg(long, value_name = "URL")]
    own_server: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Provider {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let Self {
            group,
            id,
            concurrency,
            listen,
            advertise,
            cluster_ports,
            docker_image,
            docker_network,
            docker_memory,
            own_kubeconfig,
            own_server,
            common,
        } = self;
        let random_id = || {
            let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
            format!("{}-{}", names::slug(&host, 50), names::hash(&[&berth_host::random_secret()]))
                .parse()
                .context("cannot name the worker")
        };
        let listen = Listen { address: listen, advertise };
        let options = Options {
            folder: state.path.clone(),
            concurrency: concurrency.get(),
            listen,
            cluster_ports,
            docker_image,
            docker_network,
            docker_memory,
            own_kubeconfig,
            own_server,
        };
        let service = common.start(state, Role::Provider(group.clone())).await?;
        if options.docker_network.is_some() {
            berth_install::compose::check_docker_socket();
        }
        berth_provider::run(service, group, id.map_or_else(random_id, Ok)?, options).await
    }
}
