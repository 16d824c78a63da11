//! Starts an installation on this host, scales it, or only writes its credentials.

use std::{net::IpAddr, num::NonZeroUsize, path::PathBuf};

use anyhow::{Context as _, ensure};
use berth_host::{Kubernetes, Listen, find_program};
use berth_model::DnsLabel;
use futures::future::try_join_all;

use super::ports::{self, PortOptions};
use crate::{
    host::{
        local_clusters, nats, node_image, services,
        supervisor::{self, control},
    },
    plane::{
        self,
        defaults::{self, Defaults},
    },
    processes,
    state::{ExternalBus, Hosting, Settings, StateFolder},
};

/// Which NATS servers to use. The default leaves the saved settings as they are.
#[derive(Default)]
pub struct BusOptions {
    /// An external NATS cluster, to use instead of starting a server.
    pub url: Option<String>,
    /// The file with that cluster's certificate authority.
    pub ca: Option<PathBuf>,
    /// How many of its servers keep each stream.
    pub stream_replicas: Option<NonZeroUsize>,
}

impl BusOptions {
    fn apply_to(self, settings: &mut Settings) -> anyhow::Result<()> {
        if let Some(url) = self.url {
            let ca = self
                .ca
                .map(|file| std::fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display())))
                .transpose()?;
            settings.external_bus = Some(ExternalBus { url, ca });
        }
        settings.stream_replicas = self.stream_replicas.map_or(settings.stream_replicas, NonZeroUsize::get);
        Ok(())
    }
}

/// The changes that [`up`] makes to the saved settings. The default changes nothing.
#[derive(Default)]
pub struct UpOptions {
    /// Whether to give the purposes `dev` and `shared` a node in Docker.
    pub nodes: bool,
    /// How many provider workers to run.
    pub workers: Option<usize>,
    /// How many driver operations each worker runs at once.
    pub concurrency: Option<NonZeroUsize>,
    /// How many replicas of each service with leader election to run.
    pub replicas: Option<usize>,
    /// Tenant planes to add, whose servers Berth runs.
    pub planes: Vec<DnsLabel>,
    /// The address that the bus, the planes and the clusters bind.
    pub listen: Option<IpAddr>,
    /// The name or address under which other hosts reach this one.
    pub advertise: Option<String>,
    /// Whether to turn on TLS for the bus even on loopback.
    pub tls: bool,
    /// Which NATS servers to use.
    pub bus: BusOptions,
    /// Which ports to pin.
    pub ports: PortOptions,
    /// Whether to start a supervisor even if the running installation has none. `BERTH_SUPERVISE` overrides it.
    pub supervise: bool,
}

impl UpOptions {
    fn apply_to(self, settings: &mut Settings) -> anyhow::Result<()> {
        settings.workers = self.workers.unwrap_or(settings.workers);
        settings.concurrency = self.concurrency.map_or(settings.concurrency, NonZeroUsize::get);
        settings.replicas = self.replicas.unwrap_or(settings.replicas);
        settings.tls |= self.tls;
        if let Some(address) = self.listen.filter(|address| *address != settings.listen.address) {
            // Fail before the address is saved if this host cannot bind it.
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
        self.bus.apply_to(settings)
    }
}

/// Starts whatever is not running, and returns when all of it is ready. It is safe to repeat.
pub async fn up(state: &StateFolder, mut options: UpOptions) -> anyhow::Result<()> {
    // Report an invalid certificate lifetime in the environment before anything is written.
    berth_host::lifetime::configured()?;
    let requested = control::requested()?;
    let _lock = state.lock()?;
    let is_supervised = requested.unwrap_or(options.supervise || !control::is_off(state));
    let before = state.settings_or_new()?;
    let (mut settings, adds_nodes) = (before.clone(), options.nodes);
    let ports = std::mem::take(&mut options.ports);
    options.apply_to(&mut settings)?;
    ports.apply_to(state, &mut settings)?;
    if adds_nodes || settings.nodes.is_some() {
        match node_image::prepare().await {
            Ok(nodes) => settings.nodes = Some(nodes),
            // Docker being down must not keep the rest from starting: only clusters with nodes need it.
            Err(error) if !adds_nodes => berth_terminal::failed(format!("{error:#}")),
            Err(error) => return Err(error),
        }
    }
    if settings.external_bus.is_none() {
        find_program("nats-server")?;
    }
    let own_planes: Vec<DnsLabel> = settings.own_planes().cloned().collect();
    let release = own_planes.first().map(|_| find_program("etcd").and_then(|_| Kubernetes::standard())).transpose()?;

    berth_terminal::acting(format!("starting Berth in {}", state.path.display()));
    if is_supervised {
        supervisor::kill_stopped(state, &before).await;
    } else {
        control::stop(state).await?;
    }
    let paused = control::pause(state)?;
    if needs_restart(&before, &settings) {
        processes::stop_others(state, &[]).await?;
    }
    if settings.external_bus.is_none() {
        nats::stop_if_replaced(state).await?;
    }
    processes::reconfigure_bus(state, &mut settings).await?;
    let planes = own_planes.iter().filter_map(|plane| Some(start_plane(state, plane, &settings, release.as_ref()?)));
    futures::try_join!(processes::start_bus(state, &settings), try_join_all(planes))?;

    let runs_platform = own_planes.contains(&DnsLabel::platform());
    let platform = if runs_platform { Some(state.admin(&DnsLabel::platform(), None).await?) } else { None };
    if let Some(api) = &platform {
        if !settings.has_defaults {
            let defaults = if settings.nodes.is_some() { Defaults::HostWithNodes } else { Defaults::Host };
            defaults.install(api).await?;
            settings.has_defaults = true;
            state.save(&settings)?;
        } else if adds_nodes {
            defaults::add_nodes(api).await?;
        }
        services::prepare_views(state, &mut settings, api).await?;
    }
    services::reconcile(state, &mut settings, |_| true).await?;
    drop(paused);
    if is_supervised {
        control::start(state).await?;
    } else {
        control::mark_off(state)?;
    }
    if let Some(api) = platform.filter(|_| settings.workers > 0) {
        local_clusters::await_restart(state, &api).await?;
    }
    if let Some(host) = unserved_advertised_host(&settings.listen) {
        berth_terminal::waiting(format!(
            "users' kubeconfigs name {host}, but Berth listens only on {}. \
             Unless you forward the ports, change --listen or --advertise",
            settings.listen.address
        ));
    }
    berth_terminal::done(if runs_platform {
        let kubeconfig = state.kubeconfig(&DnsLabel::platform());
        format!("Berth is ready. The platform plane's kubeconfig is {}", kubeconfig.display())
    } else {
        "Berth is ready".into()
    });
    Ok(())
}

/// The advertised host, if connections to it would not reach the listen address directly. That is no error, since a
/// tunnel or NAT may carry them there.
fn unserved_advertised_host(listen: &Listen) -> Option<&str> {
    listen.advertise.as_deref().filter(|host| match host.parse::<IpAddr>() {
        Ok(address) => !listen.address.is_unspecified() && address != listen.address,
        Err(_) => listen.address.is_loopback() && *host != "localhost",
    })
}

/// Whether a setting has changed that the services read only when they start.
fn needs_restart(old: &Settings, new: &Settings) -> bool {
    old.listen != new.listen
        || old.tls != new.tls
        || old.external_bus != new.external_bus
        || old.concurrency != new.concurrency
        || old.stream_replicas != new.stream_replicas
        || old.nodes != new.nodes
        || ports::differ(old, new)
}

async fn start_plane(
    state: &StateFolder,
    name: &DnsLabel,
    settings: &Settings,
    release: &Kubernetes,
) -> anyhow::Result<()> {
    let port = ports::fixed_for(name, settings);
    let url = plane::start(state, name, settings, release, &settings.listen, port).await?.endpoint().server.clone();
    plane::write_kubeconfigs(state, name, &url, &url)
}

/// Changes the number of provider workers in a running installation.
pub async fn scale(state: &StateFolder, workers: usize) -> anyhow::Result<()> {
    let (_lock, mut settings) = state.open()?;
    ensure!(processes::is_up(state, &settings), "Berth is not running. Use `berth up --workers {workers}`");
    let _paused = control::pause(state)?;
    settings.workers = workers;
    state.save(&settings)?;
    services::reconcile(state, &mut settings, |process| process.service == "provider").await
}

/// Writes the bus' accounts and each service's credentials, for services that something else will run.
pub async fn init(state: &StateFolder, bus: BusOptions) -> anyhow::Result<()> {
    let _lock = state.lock()?;
    let mut settings = state.settings_or_new()?;
    bus.apply_to(&mut settings)?;
    processes::reconfigure_bus(state, &mut settings).await
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_plain_up_keeps_the_options_of_an_earlier_one() {
        let mut settings = Settings::default();
        let first = UpOptions { workers: Some(3), tls: true, advertise: Some("a.test".into()), ..UpOptions::default() };
        first.apply_to(&mut settings).unwrap();
        let saved = settings.clone();
        UpOptions::default().apply_to(&mut settings).unwrap();
        assert!(settings == saved && settings.workers == 3 && settings.tls);
    }

    #[test]
    fn listening_on_every_address_needs_a_name_to_advertise() {
        let mut settings = Settings::default();
        settings.listen.address = Ipv4Addr::UNSPECIFIED.into();
        let error = UpOptions::default().apply_to(&mut settings).unwrap_err();
        assert!(error.to_string().contains("needs --advertise"), "{error}");
    }

    #[test]
    fn an_advertised_host_on_which_nothing_listens_is_pointed_out() {
        for (address, host, is_unserved) in [
            ("127.0.0.1", "127.0.0.2", true),
            ("127.0.0.1", "berth.test", true),
            ("192.0.2.1", "192.0.2.2", true),
            ("127.0.0.1", "localhost", false),
            ("192.0.2.1", "192.0.2.1", false),
            ("192.0.2.1", "berth.test", false),
            ("0.0.0.0", "192.0.2.1", false),
        ] {
            let listen = Listen { address: address.parse().unwrap(), advertise: Some(host.into()) };
            assert_eq!(unserved_advertised_host(&listen).is_some(), is_unserved, "{listen:?}");
        }
    }

    #[test]
    fn adding_a_worker_restarts_nothing_but_turning_on_tls_does() {
        let old = Settings::default();
        let mut new = old.clone();
        new.workers += 1;
        assert!(!needs_restart(&old, &new));
        new.tls = true;
        assert!(needs_restart(&old, &new));
    }
}
