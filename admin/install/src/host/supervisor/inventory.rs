//! The processes that should run, and how each is started.

use std::path::PathBuf;

use berth_host::{ControlPlane, Daemon, Flavour};

use super::control::{self, GUARD, SUPERVISOR};
use crate::{
    bus,
    host::{
        daemons::daemon,
        local_clusters, nats,
        services::{self, Process},
    },
    state::{Settings, StateFolder},
};

/// Which component a process runs, with what is needed to start and probe it.
pub enum Part {
    /// The NATS server, with its host and port.
    Bus(String),
    Etcd(ControlPlane),
    ApiServer(ControlPlane),
    Controllers(ControlPlane),
    /// One of Berth's services, with its health port.
    Service(Process, u16),
    /// The supervisor or its guard.
    Peer,
    /// A `local` cluster's scheduler or simulated nodes.
    Other,
}

/// One process that should run.
pub struct Entry {
    /// Unique in the installation.
    pub name: String,
    pub daemon: Daemon,
    pub part: Part,
    /// The name of the process that must pass its liveness probe before this one is started.
    pub needs: Option<String>,
    /// Where it stores its data, if it has any.
    pub data: Option<PathBuf>,
    /// Whether it belongs to a `local` cluster. The supervisor kills such a process if it hangs, but leaves restarting
    /// it to the cluster's worker.
    pub is_started_by_worker: bool,
}

impl Entry {
    fn new(daemon: Daemon, part: Part) -> Self {
        Self { name: daemon.name.clone(), daemon, part, needs: None, data: None, is_started_by_worker: false }
    }

    /// Starts the process, and does not wait until it is ready.
    pub async fn start(&self, state: &StateFolder) -> anyhow::Result<()> {
        match &self.part {
            Part::Bus(_) => nats::spawn(state).await,
            Part::Etcd(servers) => servers.respawn_etcd().await,
            Part::ApiServer(servers) => servers.respawn_api_server().await,
            Part::Controllers(servers) => servers.respawn_controllers(Flavour::Plane).await,
            Part::Service(process, port) => services::respawn(state, process, *port, &control::own_program()).await,
            Part::Peer => self.daemon.start(&mut control::command(state, &self.name)).await.map(drop),
            Part::Other => Ok(()),
        }
    }
}

/// The processes that the guard monitors: only the supervisor.
pub fn of_guard(state: &StateFolder) -> Vec<Entry> {
    vec![Entry::new(daemon(state, SUPERVISOR), Part::Peer)]
}

/// The processes that the supervisor monitors, each listed after its dependency. A process that has never been started
/// is left out, because the command that is adding it starts it.
pub fn of_supervisor(state: &StateFolder, settings: &Settings) -> Vec<Entry> {
    let mut entries = vec![Entry::new(daemon(state, GUARD), Part::Peer)];
    if let Some(port) = settings.ports.get(bus::SERVER).filter(|_| settings.external_bus.is_none()) {
        let server = Entry::new(daemon(state, bus::SERVER), Part::Bus(settings.listen.local(*port)));
        entries.push(Entry { data: Some(state.path.join("nats")), ..server });
    }
    for plane in settings.own_planes() {
        entries.extend(of_control_plane(state.control_plane(plane), state.plane_folder(plane), ""));
    }
    for process in services::wanted(state, settings) {
        if let Some(port) = settings.ports.get(&process.daemon.name) {
            entries.push(Entry::new(process.daemon.clone(), Part::Service(process, *port)));
        }
    }
    for folder in local_clusters::folders(state) {
        let prefix = format!("clusters/{}/", folder.file_name().unwrap_or_default().display());
        let servers = ControlPlane::self_contained(&folder);
        let others = [servers.scheduler.clone(), servers.simulator.clone()]
            .map(|daemon| Entry { name: format!("{prefix}{}", daemon.name), ..Entry::new(daemon, Part::Other) });
        let all = of_control_plane(servers, folder, &prefix).into_iter().chain(others);
        entries.extend(all.map(|entry| Entry { is_started_by_worker: true, ..entry }));
    }
    entries
}

fn of_control_plane(servers: ControlPlane, folder: PathBuf, prefix: &str) -> Vec<Entry> {
    if !servers.version().is_ok_and(|version| version.is_some()) {
        return vec![];
    }
    let name = |daemon: &Daemon| format!("{prefix}{}", daemon.name);
    let entry = |daemon: &Daemon, part, needs: Option<&Daemon>| Entry {
        name: name(daemon),
        needs: needs.map(name),
        ..Entry::new(daemon.clone(), part)
    };
    vec![
        Entry { data: Some(folder), ..entry(&servers.etcd, Part::Etcd(servers.clone()), None) },
        entry(&servers.api_server, Part::ApiServer(servers.clone()), Some(&servers.etcd)),
        entry(&servers.controllers, Part::Controllers(servers.clone()), Some(&servers.api_server)),
    ]
}
