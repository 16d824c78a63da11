//! `berth up`, `berth scale` and `berth init`.

use std::{net::IpAddr, num::NonZeroUsize, path::PathBuf};

use berth_host::PortRange;
use berth_install::{
    StateFolder,
    operations::{self, BusOptions, PortOptions, UpOptions},
};
use berth_model::DnsLabel;

use crate::ui;

const MAX_WORKERS: usize = 256;

#[derive(clap::Args)]
struct BusArgs {
    /// Use this NATS cluster instead of starting a server; separate several URLs with commas
    #[arg(long, value_name = "URL")]
    nats_url: Option<String>,
    /// The certificate authority of that cluster
    #[arg(long, value_name = "FILE", requires = "nats_url")]
    nats_ca: Option<PathBuf>,
    /// How many of its servers keep each stream
    #[arg(long, value_name = "N", requires = "nats_url")]
    stream_replicas: Option<NonZeroUsize>,
}

impl From<BusArgs> for BusOptions {
    fn from(args: BusArgs) -> Self {
        Self { url: args.nats_url, ca: args.nats_ca, stream_replicas: args.stream_replicas }
    }
}

#[derive(clap::Args)]
struct PortArgs {
    /// The port of the platform plane's API server [at first: a free one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    api_port: Option<u16>,
    /// The port of the bus [at first: a free one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    bus_port: Option<u16>,
    /// The ports that new local and docker clusters get [at first: any]
    #[arg(long, value_name = "FIRST-LAST")]
    cluster_ports: Option<PortRange>,
}

impl From<PortArgs> for PortOptions {
    fn from(args: PortArgs) -> Self {
        Self { api: args.api_port, bus: args.bus_port, clusters: args.cluster_ports }
    }
}

/// Start whatever is not running, and return when all is ready
///
/// Ports and options are remembered. A supervisor restarts whatever dies or hangs, unless BERTH_SUPERVISE is 0.
/// Services that run another build of Berth are replaced, one at a time.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth up
  berth up --nodes
  berth up --workers 4 --plane team-a --plane team-b
  berth up --listen 0.0.0.0 --advertise berth.example.com
  berth up --foreground --api-port 6443 --bus-port 4222 --cluster-ports 7000-7099")]
pub struct Up {
    /// Give the purposes dev and shared a node in Docker, so that pods run, and add the purpose api without one
    #[arg(long)]
    nodes: bool,
    /// How many provider workers to run [at first: 1]
    #[arg(long, value_name = "N", value_parser = parse_workers)]
    workers: Option<usize>,
    /// How many driver operations of each kind a worker runs at once [at first: 4]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// How many replicas of each watcher, the scheduler, the access-granter and the tenancy service to run [at first:
    /// 1]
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
    /// Stay in the foreground, and stop Berth at SIGTERM or Ctrl-C, as a service manager expects
    #[arg(long)]
    foreground: bool,
    #[command(flatten)]
    ports: PortArgs,
    #[command(flatten)]
    bus: BusArgs,
}

fn parse_workers(text: &str) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|workers| *workers <= MAX_WORKERS)
        .ok_or_else(|| format!("expected a number of workers from 0 to {MAX_WORKERS}"))
}

fn parse_host(text: &str) -> Result<String, String> {
    let host = text.to_ascii_lowercase();
    let is_host = host.parse::<IpAddr>().is_ok() || host.split('.').all(|label| label.parse::<DnsLabel>().is_ok());
    is_host.then_some(host).ok_or_else(|| "expected a host name or an address, without a scheme or a port".into())
}

impl Up {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let Self { nodes, workers, concurrency, replicas, planes, listen, advertise, tls, foreground, ports, bus } =
            self;
        let (replicas, bus, ports) = (replicas.map(usize::from), bus.into(), ports.into());
        let options = UpOptions {
            nodes,
            workers,
            concurrency,
            replicas,
            planes,
            listen,
            advertise,
            tls,
            bus,
            ports,
            supervise: true,
        };
        if foreground {
            operations::up_in_foreground(state, options).await
        } else {
            operations::up(state, options).await
        }
    }
}

/// Change the number of provider workers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth scale provider=4")]
pub struct Scale {
    #[arg(value_name = "provider=N", value_parser = |text: &str| parse_workers(text.strip_prefix("provider=").ok_or("expected provider=N")?))]
    workers: usize,
}

impl Scale {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        operations::scale(state, self.workers).await?;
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
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        operations::init(state, self.bus.into()).await?;
        ui::done(format!("wrote bus/accounts.conf, bus.json and services/ in {}", state.path.display()));
        Ok(())
    }
}
