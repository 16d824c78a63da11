//! `berth up`, `berth scale` and `berth init`.

use std::{net::IpAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context as _, ensure};
use berth_host::{ControlPlane, Kubernetes, files, find_program};
use berth_kube::{Api, Resource};
use berth_model::{
    DnsLabel, Kind,
    kinds::{ALREADY_USED, Cluster, cluster_phase},
    well_known,
};
use futures::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use crate::ui;
use berth_install::{
    ExternalBus, Home, Hosting, Settings,
    defaults::{self, Driver},
    node_image, plane, processes,
};

const MOST_WORKERS: usize = 256;
const CLUSTER_START: Duration = Duration::from_secs(120);

#[derive(clap::Args, Default)]
struct BusArgs {
    /// Use this NATS cluster instead of starting a server; several URLs go with commas
    #[arg(long, value_name = "URL")]
    nats_url: Option<String>,
    /// The certificate authority of that cluster
    #[arg(long, value_name = "FILE", requires = "nats_url")]
    nats_ca: Option<PathBuf>,
    /// How many of its servers keep each stream
    #[arg(long, value_name = "N", requires = "nats_url")]
    stream_replicas: Option<NonZeroUsize>,
}

impl BusArgs {
    fn remember(self, settings: &mut Settings) -> anyhow::Result<()> {
        if let Some(url) = self.nats_url {
            let ca = self
                .nats_ca
                .map(|file| std::fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display())))
                .transpose()?;
            settings.external_bus = Some(ExternalBus { url, ca });
        }
        settings.stream_replicas = self.stream_replicas.map_or(settings.stream_replicas, NonZeroUsize::get);
        Ok(())
    }
}

/// Start whatever is not running, and return when all is ready
///
/// Ports and options are remembered. There is no supervisor: a killed service stays down until the next `berth up`.
/// Services that run another program than this one are replaced, one at a time.
#[derive(clap::Args, Default)]
#[command(after_help = "Examples:
  berth up
  berth up --nodes
  berth up --workers 4 --plane team-a --plane team-b
  berth up --listen 0.0.0.0 --advertise berth.example.com")]
pub struct Up {
    /// Give the purposes dev and shared a node in Docker, so that pods run, and add the purpose api without one
    #[arg(long)]
    nodes: bool,
    /// How many provider workers to run [at first: 1]
    #[arg(long, value_name = "N", value_parser = parse_workers)]
    workers: Option<usize>,
    /// How many driver operations each runs at once [at first: 4]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// How many replicas of each watcher, the scheduler, the access-granter and the tenancy service to run [at first: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,
    /// Also run a tenant plane of this name
    #[arg(long = "plane", value_name = "NAME")]
    planes: Vec<DnsLabel>,
    /// The address to serve other hosts on, over TLS only
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<IpAddr>,
    /// The name or address under which other hosts reach this one
    #[arg(long, value_name = "HOST", value_parser = parse_host)]
    advertise: Option<String>,
    /// Use TLS for the bus even on loopback
    #[arg(long)]
    tls: bool,
    #[command(flatten)]
    bus: BusArgs,
}

fn parse_workers(text: &str) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|workers| *workers <= MOST_WORKERS)
        .ok_or_else(|| format!("expected a number of workers from 0 to {MOST_WORKERS}"))
}

fn parse_host(text: &str) -> Result<String, String> {
    let host = text.to_ascii_lowercase();
    let is_host = host.parse::<IpAddr>().is_ok() || host.split('.').all(|label| label.parse::<DnsLabel>().is_ok());
    is_host.then_some(host).ok_or_else(|| "expected a host name or an address, without a scheme or a port".into())
}

impl Up {
    fn remember(self, settings: &mut Settings) -> anyhow::Result<()> {
        settings.workers = self.workers.unwrap_or(settings.workers);
        settings.concurrency = self.concurrency.map_or(settings.concurrency, NonZeroUsize::get);
        settings.replicas = self.replicas.map_or(settings.replicas, usize::from);
        settings.tls |= self.tls;
        if let Some(address) = self.listen.filter(|address| *address != settings.listen.address) {
            berth_host::free_port(address)?;
            (settings.listen.address, settings.listen.advertise) = (address, None);
        }
        settings.listen.advertise = self.advertise.or(settings.listen.advertise.take());
        ensure!(
            !settings.listen.address.is_unspecified() || settings.listen.advertise.is_some(),
            "--listen {} needs --advertise, the name that other hosts use",
            settings.listen.address
        );
        for plane in self.planes {
            settings.planes.entry(plane).or_insert(Hosting::Own);
        }
        self.bus.remember(settings)
    }

    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        berth_host::lifetime::configured()?;
        let _lock = home.lock()?;
        let before = home.settings_or_new()?;
        let (mut settings, adds_nodes) = (before.clone(), self.nodes);
        self.remember(&mut settings)?;
        if adds_nodes || settings.nodes.is_some() {
            match node_image::prepare().await {
                Ok(nodes) => settings.nodes = Some(nodes),
                // The planes, the grants and the other drivers do not need Docker.
                Err(error) if !adds_nodes => ui::failed(format!("{error:#}")),
                Err(error) => return Err(error),
            }
        }
        if settings.external_bus.is_none() {
            find_program("nats-server")?;
        }
        let own: Vec<DnsLabel> = settings.own_planes().cloned().collect();
        let release = own.first().map(|_| find_program("etcd").and_then(|_| Kubernetes::standard())).transpose()?;

        ui::acting(format!("starting Berth in {}", home.folder.display()));
        let started_with = |settings: &Settings| {
            (
                settings.listen.clone(),
                settings.tls,
                settings.external_bus.clone(),
                settings.concurrency,
                settings.stream_replicas,
                settings.nodes.clone(),
            )
        };
        if started_with(&before) != started_with(&settings) {
            processes::stop_others(home, &[]).await?;
        }
        processes::reconfigure_bus(home, &mut settings).await?;
        let planes = own.iter().filter_map(|plane| Some(start_plane(home, plane, &settings, release.as_ref()?)));
        futures::try_join!(processes::start_bus(home, &settings), try_join_all(planes))?;

        let platform = if own.contains(&DnsLabel::platform()) {
            Some(home.admin(&DnsLabel::platform(), None).await?)
        } else {
            None
        };
        if let Some(api) = platform.as_ref().filter(|_| !settings.has_defaults || adds_nodes) {
            if settings.has_defaults {
                defaults::add_nodes(api).await?;
            } else {
                defaults::install(api, Driver::Local, settings.nodes.is_some()).await?;
            }
            settings.has_defaults = true;
            home.save(&settings)?;
        }
        if let Some(api) = &platform {
            processes::prepare_views(home, &mut settings, api).await?;
        }
        processes::converge(home, &mut settings, |_| true).await?;
        if let Some(api) = platform.filter(|_| settings.workers > 0) {
            await_clusters(home, &api).await?;
        }
        let kubeconfig = own.contains(&DnsLabel::platform()).then(|| home.kubeconfig(&DnsLabel::platform()));
        let more = kubeconfig.map(|file| format!(". The platform plane's kubeconfig is {}", file.display()));
        ui::done(format!("Berth is ready{}", more.unwrap_or_default()));
        Ok(())
    }
}

async fn start_plane(home: &Home, name: &DnsLabel, settings: &Settings, release: &Kubernetes) -> anyhow::Result<()> {
    let url = plane::start(home, name, settings, release, &settings.listen, None).await?.endpoint().server.clone();
    plane::write_kubeconfigs(home, name, &url, &url)
}

/// The workers restart the local clusters. Their users' kubeconfigs should work when `up` returns.
async fn await_clusters(home: &Home, platform: &Api) -> anyhow::Result<()> {
    let folders = files::entries(&berth_provider::Options::clusters_folder(&home.folder));
    let clusters = platform.list(&Resource::from(Kind::Cluster).within("")).await?;
    let waits = clusters.iter().filter_map(|cluster| {
        let (meta, identity) =
            (&cluster["metadata"], cluster["metadata"]["annotations"][well_known::IDENTITY].as_str()?);
        let folder = folders.iter().find(|folder| folder.ends_with(identity))?;
        let servers = ControlPlane::self_contained(folder);
        servers.version().ok()??;
        let path = Resource::from(Kind::Cluster).object(meta["namespace"].as_str()?, meta["name"].as_str()?);
        let is_settled = async move || {
            let Some(cluster) =
                platform.get(&path).await?.filter(|cluster| cluster["status"]["phase"] != cluster_phase::ERROR)
            else {
                return anyhow::Ok(true);
            };
            let answers = Api::new(&servers.admin()?).await?.probe().await.is_ok();
            // A used cluster in a pool is as ready as it will get.
            let status = Cluster::from_platform(&cluster)?.status;
            let is_noticed = status.phase != cluster_phase::NOT_READY || status.reason() == ALREADY_USED;
            Ok(answers && servers.is_running() && is_noticed)
        };
        meta["deletionTimestamp"].is_null().then_some(async move {
            let settle = async {
                while !is_settled().await.unwrap_or_default() {
                    sleep(Duration::from_millis(100)).await;
                }
            };
            if timeout(CLUSTER_START, settle).await.is_err() {
                ui::failed(format!("the cluster {} is not ready; its status says why", meta["name"]));
            }
        })
    });
    join_all(waits).await;
    Ok(())
}

/// Change the number of provider workers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth scale provider=4")]
pub struct Scale {
    #[arg(value_name = "provider=N", value_parser = |text: &str| parse_workers(text.strip_prefix("provider=").ok_or("expected provider=N")?))]
    workers: usize,
}

impl Scale {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let (_lock, mut settings) = home.open()?;
        ensure!(processes::is_up(home, &settings), "Berth is not running. Use `berth up --workers {}`", self.workers);
        settings.workers = self.workers;
        home.save(&settings)?;
        processes::converge(home, &mut settings, |process| process.service == "provider").await?;
        ui::done(format!("provider workers: {}", self.workers));
        Ok(())
    }
}

/// Write the bus' accounts and each service's credentials, for the Helm chart or another way to run them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth init --nats-url nats://berth-nats.berth.svc:4222")]
pub struct Init {
    #[command(flatten)]
    bus: BusArgs,
}

impl Init {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let _lock = home.lock()?;
        let mut settings = home.settings_or_new()?;
        self.bus.remember(&mut settings)?;
        processes::reconfigure_bus(home, &mut settings).await?;
        ui::done(format!("wrote bus/accounts.conf, bus.json and services/ in {}", home.folder.display()));
        Ok(())
    }
}
