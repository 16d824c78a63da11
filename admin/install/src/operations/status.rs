//! Lists the processes of an installation on this host.

use std::net::{Ipv4Addr, SocketAddr};

use berth_host::Daemon;
use berth_model::DnsLabel;
use serde::{Serialize, Serializer};

use crate::{bus, compose::Project, host::supervisor::control, processes, state::StateFolder};

/// What kind of installation a state folder holds.
pub enum Status {
    /// An installation of `berth up`, with every process that its settings call for.
    Host(Vec<ProcessStatus>),
    /// An installation that Compose runs, whose processes are in containers.
    Compose,
    /// No installation.
    Absent,
}

/// One process, running or not. Its JSON form is an entry of `berth status -o json`.
#[derive(Serialize)]
pub struct ProcessStatus {
    /// The name of its pid file and its log.
    pub name: String,
    /// What it is, such as `etcd` or `scheduler`.
    pub role: &'static str,
    /// Its process id, if it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<i32>,
    /// The plane, for a watcher or one of a plane's servers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plane: Option<DnsLabel>,
    /// Where a service serves `/healthz`, `/readyz` and `/metrics`.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_url")]
    pub health: Option<SocketAddr>,
}

fn as_url<S: Serializer>(address: &Option<SocketAddr>, serializer: S) -> Result<S::Ok, S::Error> {
    address.map(|address| format!("http://{address}")).serialize(serializer)
}

impl ProcessStatus {
    fn of(daemon: Daemon, role: &'static str, plane: Option<DnsLabel>) -> Self {
        Self { pid: daemon.pid(), name: daemon.name, role, plane, health: None }
    }

    /// Asks the service whether it is ready. `None` for a process that is not one of Berth's services.
    pub async fn readiness(&self) -> Option<anyhow::Result<()>> {
        Some(processes::ask_ready(self.health?).await)
    }
}

/// Finds out which processes run. It reads only the state folder, and takes no lock.
pub fn status(state: &StateFolder) -> anyhow::Result<Status> {
    let Some(settings) = state.read_settings()? else {
        return Ok(if Project::is_exported_to(state) { Status::Compose } else { Status::Absent });
    };
    let mut all = Vec::new();
    if settings.external_bus.is_none() {
        all.push(ProcessStatus::of(processes::daemon(state, bus::SERVER), "nats", None));
    }
    for plane in settings.own_planes() {
        let servers = state.control_plane(plane);
        let servers =
            [(servers.etcd, "etcd"), (servers.api_server, "apiserver"), (servers.controllers, "controller-manager")];
        all.extend(servers.map(|(daemon, role)| ProcessStatus::of(daemon, role, Some(plane.clone()))));
    }
    for process in processes::wanted(state, &settings) {
        let health = settings.ports.get(&process.daemon.name).map(|port| (Ipv4Addr::LOCALHOST, *port).into());
        all.push(ProcessStatus { health, ..ProcessStatus::of(process.daemon, process.service, process.plane) });
    }
    if control::is_on(state) {
        all.extend(control::daemons(state).map(|daemon| ProcessStatus::of(daemon, control::SUPERVISOR, None)));
    }
    Ok(Status::Host(all))
}
