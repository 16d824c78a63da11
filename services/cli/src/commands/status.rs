//! `berth status`.

use std::net::{Ipv4Addr, SocketAddr};

use berth_host::Daemon;
use berth_model::DnsLabel;
use serde_json::json;

use crate::ui::{self, Output};
use berth_install::{Home, bus, processes};

/// List the processes of `berth up`
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth status\n  berth status -o json")]
pub struct Status {
    /// The form of the list. JSON has the running processes under "processes", and the others under "stopped"
    #[arg(short, long, default_value = "text")]
    output: Output,
}

impl Status {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let mut all: Vec<(Daemon, &str, Option<DnsLabel>, Option<SocketAddr>)> = Vec::new();
        if let Some(settings) = home.read_settings()? {
            all.extend(
                settings.external_bus.is_none().then(|| (processes::daemon(home, bus::SERVER), "nats", None, None)),
            );
            for plane in settings.own_planes() {
                let servers = home.control_plane(plane);
                let servers = [
                    (servers.etcd, "etcd"),
                    (servers.api_server, "apiserver"),
                    (servers.controllers, "controller-manager"),
                ];
                all.extend(servers.map(|(daemon, role)| (daemon, role, Some(plane.clone()), None)));
            }
            for process in processes::wanted(home, &settings) {
                let health = settings.ports.get(&process.daemon.name).map(|port| (Ipv4Addr::LOCALHOST, *port).into());
                all.push((process.daemon, process.service, process.plane, health));
            }
        } else if berth_install::compose::Project::is_exported_to(home) {
            ui::waiting("Compose runs this installation. See `docker compose ps`, or `berth doctor`");
        } else {
            ui::waiting(format!("{} holds no installation of `berth up`", home.folder.display()));
        }

        let (mut running, mut stopped, mut rows) =
            (Vec::new(), Vec::new(), vec![["NAME", "ROLE", "PLANE", "PID", "STATE"].map(String::from)]);
        for (daemon, role, plane, health) in all {
            let pid = daemon.pid();
            let mut entry = json!({"name": daemon.name, "role": role, "pid": pid, "plane": plane, "health": health.map(|address| format!("http://{address}"))});
            entry.as_object_mut().into_iter().for_each(|entry| entry.retain(|_, value| !value.is_null()));
            if pid.is_some() { &mut running } else { &mut stopped }.push(entry);
            let state = match (pid, health.filter(|_| self.output == Output::Text)) {
                (None, _) => "stopped".into(),
                (_, None) => "running".into(),
                (_, Some(address)) => processes::ask_ready(address)
                    .await
                    .map_or_else(|error| ui::printable(format!("not ready: {error}")), |()| "ready".into()),
            };
            rows.push([
                daemon.name,
                role.into(),
                plane.as_deref().unwrap_or("-").into(),
                pid.map_or("-".into(), |pid| pid.to_string()),
                state,
            ]);
        }
        ui::data(match self.output {
            Output::Json => format!("{:#}", json!({"processes": running, "stopped": stopped})),
            Output::Text => ui::table(&rows),
        })
    }
}
