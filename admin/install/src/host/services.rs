//! Starts and stops the services' processes, so that the running processes match the settings.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
};

use anyhow::Context as _;
use berth_bus::Role;
use berth_host::{Daemon, check_free, files, free_port};
use berth_kube::Api;
use berth_model::DnsLabel;
use futures::future::try_join_all;
use tokio::process::Command;

use super::{
    daemons::{STOP_GRACE, ask_ready, await_ready, daemon},
    supervisor::control::{GUARD, SUPERVISOR},
};
use crate::{
    bus,
    plane::views,
    state::{Settings, StateFolder},
};

/// One process of one service.
pub struct Process {
    /// Its name, pid file and log.
    pub daemon: Daemon,
    /// The subcommand of `berth` that it runs.
    pub service: &'static str,
    /// The plane, for a watcher.
    pub plane: Option<DnsLabel>,
    arguments: Vec<String>,
}

impl Process {
    fn command(&self, state: &StateFolder, program: &Path, health: SocketAddr) -> Command {
        let mut command = Command::new(program);
        command.arg(self.service).arg("--dir").arg(&state.path).args(&self.arguments);
        command.arg(format!("--health={health}")).env_remove("BERTH_BUS");
        command
    }
}

/// The services' processes that the settings call for.
pub fn wanted(state: &StateFolder, settings: &Settings) -> Vec<Process> {
    let mut processes = Vec::new();
    let mut add = |name: String, service, plane, arguments| {
        processes.push(Process { daemon: daemon(state, &name), service, plane, arguments })
    };
    for replica in 1..=settings.replicas {
        let name = |role: Role| if replica == 1 { role.to_string() } else { format!("{role}.{replica}") };
        for plane in settings.planes.keys() {
            let mut arguments =
                vec![format!("--plane={plane}"), format!("--stream-replicas={}", settings.stream_replicas)];
            arguments.extend(plane.is_platform().then(|| "--renew-certificates".into()));
            add(name(Role::Watcher(plane.clone())), "watcher", Some(plane.clone()), arguments);
        }
        add(name(Role::Scheduler), "scheduler", None, vec![]);
        add(name(Role::Granter), "access-granter", None, vec![]);
        add(name(Role::Tenancy), "tenancy", None, vec![]);
    }
    // The views service gets no replicas here, because its APIService names a single port on this host.
    if let Some(port) = settings.ports.get(views::PORT_NAME) {
        add(views::NAME.into(), views::NAME, None, vec![format!("--listen=127.0.0.1:{port}"), "--await-plane".into()]);
    }
    for worker in 1..=settings.workers {
        let (name, listen) = (format!("provider-{worker}"), &settings.listen);
        let mut arguments = vec![
            format!("--id={name}"),
            format!("--concurrency={}", settings.concurrency),
            format!("--listen={}", listen.address),
        ];
        arguments.extend(listen.advertise.iter().map(|host| format!("--advertise={host}")));
        arguments.extend(settings.nodes.iter().map(|nodes| format!("--docker-image={}", nodes.image)));
        arguments.extend(settings.cluster_ports.map(|range| format!("--cluster-ports={range}")));
        add(name, "provider", None, arguments);
    }
    processes
}

/// Stops the services' processes that are not among `kept`.
pub async fn stop_others(state: &StateFolder, kept: &[Process]) -> anyhow::Result<()> {
    let files = files::entries(&state.path.join("run"));
    let names = files.iter().filter_map(|file| file.file_name()?.to_str()?.strip_suffix(".pid"));
    let others: Vec<Daemon> = names
        .filter(|name| {
            ![bus::SERVER, SUPERVISOR, GUARD].contains(name) && kept.iter().all(|kept| kept.daemon.name != *name)
        })
        .map(|name| daemon(state, name))
        .collect();
    try_join_all(others.iter().map(|other| other.stop(STOP_GRACE))).await.map(drop)
}

/// Gives the views service a port on this host and its credentials, and registers it in a platform plane that Berth
/// runs.
pub async fn prepare_views(state: &StateFolder, settings: &mut Settings, platform: &Api) -> anyhow::Result<()> {
    let (loopback, is_running) = (Ipv4Addr::LOCALHOST.into(), daemon(state, views::NAME).pid().is_some());
    let usable =
        settings.ports.get(views::PORT_NAME).copied().filter(|port| is_running || check_free(loopback, *port).is_ok());
    let address = views::Address { host: loopback.to_string(), port: usable.map_or_else(|| free_port(loopback), Ok)? };
    settings.ports.insert(views::PORT_NAME.into(), address.port);
    state.save(settings)?;
    if !is_running {
        views::write_credentials(
            state,
            &address,
            &state.control_plane(&DnsLabel::platform()).login(views::ROLE, None)?,
        )?;
    }
    views::register(state, platform, &address).await
}

/// Starts a service that has stopped, and does not wait for it. It gets another health port if its own has been taken.
pub(super) async fn respawn(
    state: &StateFolder,
    process: &Process,
    mut port: u16,
    program: &Path,
) -> anyhow::Result<()> {
    let loopback = Ipv4Addr::LOCALHOST.into();
    process.daemon.await_exit().await;
    if let Err(taken) = check_free(loopback, port) {
        let _lock = state.try_lock().ok_or(taken)?;
        let mut settings = state.read_settings()?.context("the settings are missing")?;
        port = free_port(loopback)?;
        settings.ports.insert(process.daemon.name.clone(), port);
        state.save(&settings)?;
    }
    process.daemon.start(&mut process.command(state, program, SocketAddr::new(loopback, port))).await.map(drop)
}

/// Stops the services that the settings no longer call for. Then starts those that `should_start` selects, or replaces
/// them if they run another build of Berth, and waits until they are ready.
pub async fn reconcile(
    state: &StateFolder,
    settings: &mut Settings,
    should_start: impl Fn(&Process) -> bool,
) -> anyhow::Result<()> {
    let mut processes = wanted(state, settings);
    stop_others(state, &processes).await?;
    processes.retain(should_start);
    let (mut started, program) = (Vec::new(), std::env::current_exe()?);
    // Start the stopped processes before replacing any. A replaced process may not become ready while others are down.
    processes.sort_by_cached_key(|process| process.daemon.pid().is_some());
    for process in &processes {
        let (daemon, loopback) = (&process.daemon, Ipv4Addr::LOCALHOST.into());
        // Keep the health port, unless another program has taken it while the service was down.
        let usable = settings
            .ports
            .get(&daemon.name)
            .copied()
            .filter(|port| daemon.pid().is_some() || check_free(loopback, *port).is_ok());
        let port = usable.map_or_else(|| free_port(loopback), Ok)?;
        if settings.ports.insert(daemon.name.clone(), port) != Some(port) {
            state.save(settings)?;
        }
        let address = SocketAddr::new(loopback, port);
        let mut command = process.command(state, &program, address);
        let ready = async move { await_ready(daemon, async move || ask_ready(address).await).await };
        if daemon.runs_other_than(&program) {
            // Replace one process at a time. A standby can then take over, and if the new build is broken, the upgrade
            // stops after the first process.
            berth_terminal::acting(format!("upgrading {}", daemon.name));
            daemon.stop(STOP_GRACE).await?;
            daemon.start(&mut command).await?;
            ready.await?;
        } else {
            daemon.start(&mut command).await?;
            started.push(ready);
        }
    }
    try_join_all(started).await.map(drop)
}
