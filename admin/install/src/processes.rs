//! The processes of an installation on this host.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context as _, bail};
use berth_bus::{Bus, Context, Role};
use berth_host::{Daemon, check_free, files, find_program, free_port};
use berth_kube::Api;
use berth_model::DnsLabel;
use futures::future::try_join_all;
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use super::{
    Home, Settings,
    bus::{self, Addresses},
    views,
};
use crate::compose;

const GRACE: Duration = Duration::from_secs(10);
const START: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);

/// One process of one service.
pub struct Process {
    pub daemon: Daemon,
    /// The subcommand.
    pub service: &'static str,
    pub plane: Option<DnsLabel>,
    arguments: Vec<String>,
}

pub fn daemon(home: &Home, name: &str) -> Daemon {
    Daemon::new(name, &home.folder.join("run"), &home.logs())
}

/// The services' processes that the settings call for.
pub fn wanted(home: &Home, settings: &Settings) -> Vec<Process> {
    let mut processes = Vec::new();
    let mut add = |name: String, service, plane, arguments| {
        processes.push(Process { daemon: daemon(home, &name), service, plane, arguments })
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
    // One, since the plane knows one address for it.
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
        add(name, "provider", None, arguments);
    }
    processes
}

/// Stops the services' processes that are not among `kept`.
pub async fn stop_others(home: &Home, kept: &[Process]) -> anyhow::Result<()> {
    let files = files::entries(&home.folder.join("run"));
    let names = files.iter().filter_map(|file| file.file_name()?.to_str()?.strip_suffix(".pid"));
    let others: Vec<Daemon> = names
        .filter(|name| *name != bus::SERVER && kept.iter().all(|kept| kept.daemon.name != *name))
        .map(|name| daemon(home, name))
        .collect();
    try_join_all(others.iter().map(|other| other.stop(GRACE))).await.map(drop)
}

pub async fn stop_bus(home: &Home) -> anyhow::Result<()> {
    daemon(home, bus::SERVER).stop(GRACE).await
}

/// Saves the settings, and brings the bus' files and its server, if that runs, in line with them.
pub async fn reconfigure_bus(home: &Home, settings: &mut Settings) -> anyhow::Result<()> {
    if compose::is_plane_container() {
        return compose::bus::reconfigure(home, settings).await;
    }
    let addresses = Addresses::of(settings)?;
    let has_changed = bus::configure(home, settings, &addresses)?;
    // A restart, because NATS does not connect the imports of an account that a reload adds.
    if settings.external_bus.is_some() {
        stop_bus(home).await?;
        if has_changed {
            let accounts = home.folder.join("bus/accounts.conf");
            berth_terminal::waiting(format!(
                "have your NATS servers include {}, and restart them one by one",
                accounts.display()
            ));
        }
    } else if has_changed && daemon(home, bus::SERVER).pid().is_some() {
        stop_bus(home).await?;
        start_bus(home, settings).await?;
    }
    Ok(())
}

/// Starts the bus unless it runs or is external, and waits until it takes connections.
pub async fn start_bus(home: &Home, settings: &Settings) -> anyhow::Result<()> {
    let context = Context::read(&home.bus_context())?;
    if settings.external_bus.is_some() {
        return Bus::connect(&context).await.map(drop);
    }
    let server = daemon(home, bus::SERVER);
    if server.pid().is_none() {
        server.stop(Duration::ZERO).await?;
        check_free(settings.listen.address, settings.ports.get(bus::SERVER).copied().unwrap_or_default())?;
    }
    server
        .start(Command::new(find_program("nats-server")?).args(["--config", bus::CONFIG]).current_dir(&home.folder))
        .await?;
    wait(&server, async || Bus::connect(&context).await.map(drop)).await
}

/// Gives views a port on this host and its credentials, and registers it in an own platform plane.
pub async fn prepare_views(home: &Home, settings: &mut Settings, platform: &Api) -> anyhow::Result<()> {
    let (loopback, is_running) = (Ipv4Addr::LOCALHOST.into(), daemon(home, views::NAME).pid().is_some());
    let usable =
        settings.ports.get(views::PORT_NAME).copied().filter(|port| is_running || check_free(loopback, *port).is_ok());
    let address = views::Address { host: loopback.to_string(), port: usable.map_or_else(|| free_port(loopback), Ok)? };
    settings.ports.insert(views::PORT_NAME.into(), address.port);
    home.save(settings)?;
    if !is_running {
        views::write_credentials(home, &address, &home.control_plane(&DnsLabel::platform()).login(views::ROLE, None)?)?;
    }
    views::register(home, platform, &address).await
}

/// Connects as a plane's watcher, if the bus is there.
pub async fn as_watcher(home: &Home, plane: &DnsLabel) -> anyhow::Result<Bus> {
    if compose::is_plane_container() {
        return compose::bus::as_watcher(&home.read_settings()?.context("the set-up has not run")?, plane).await;
    }
    Bus::connect(&Context::read(&home.role_folder(&Role::Watcher(plane.clone())).join("bus.json"))?).await
}

/// Whether any service runs, as opposed to an installation that is down or was only initialized.
pub fn is_up(home: &Home, settings: &Settings) -> bool {
    compose::is_plane_container() || wanted(home, settings).iter().any(|process| process.daemon.pid().is_some())
}

/// Makes the running services match the settings and this program, and waits until they are ready.
pub async fn converge(
    home: &Home,
    settings: &mut Settings,
    is_concerned: impl Fn(&Process) -> bool,
) -> anyhow::Result<()> {
    let mut processes = wanted(home, settings);
    stop_others(home, &processes).await?;
    processes.retain(is_concerned);
    let (mut started, program) = (Vec::new(), std::env::current_exe()?);
    // Those that are down go first, since the others may not be ready without them.
    processes.sort_by_cached_key(|process| process.daemon.pid().is_some());
    for Process { daemon, service, arguments, .. } in &processes {
        let loopback = Ipv4Addr::LOCALHOST.into();
        let usable = settings
            .ports
            .get(&daemon.name)
            .copied()
            .filter(|port| daemon.pid().is_some() || check_free(loopback, *port).is_ok());
        let port = usable.map_or_else(|| free_port(loopback), Ok)?;
        if settings.ports.insert(daemon.name.clone(), port) != Some(port) {
            home.save(settings)?;
        }
        let address = SocketAddr::new(loopback, port);
        let mut command = Command::new(&program);
        command
            .arg(service)
            .arg("--dir")
            .arg(&home.folder)
            .args(arguments)
            .arg(format!("--health={address}"))
            .env_remove("BERTH_BUS");
        let ready = async move { wait(daemon, async move || ask_ready(address).await).await };
        if daemon.runs_other_than(&program) {
            // One at a time, so that a standby can take over, and a program that fails replaces no more.
            berth_terminal::acting(format!("upgrading {}", daemon.name));
            daemon.stop(GRACE).await?;
            daemon.start(&mut command).await?;
            ready.await?;
        } else {
            daemon.start(&mut command).await?;
            started.push(ready);
        }
    }
    try_join_all(started).await.map(drop)
}

async fn wait(daemon: &Daemon, check: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let deadline = Instant::now() + START;
    while let Err(error) = check().await {
        daemon.check_running()?;
        if Instant::now() > deadline {
            bail!("{} is not ready after {}s: {error:#}", daemon.name, START.as_secs());
        }
        sleep(POLL).await;
    }
    Ok(())
}

/// Asks a service's `/readyz`.
pub async fn ask_ready(address: SocketAddr) -> anyhow::Result<()> {
    berth_host::ask_health(address, "/readyz").await
}
