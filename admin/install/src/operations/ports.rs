//! The ports that an admin pins, so that a firewall can let them through.

use anyhow::ensure;
use berth_host::{PortRange, check_free};
use berth_model::DnsLabel;

use crate::{
    bus,
    state::{Hosting, Settings, StateFolder},
};

/// The key of the platform plane's API server in `Settings::ports`. The entry exists only if the port was pinned.
const API: &str = "platform-apiserver";

/// The ports to pin. The default leaves the saved ones as they are.
#[derive(Default)]
pub struct PortOptions {
    /// The port of the platform plane's API server.
    pub api: Option<u16>,
    /// The NATS server's port.
    pub bus: Option<u16>,
    /// The ports that new `local` and `docker` clusters get.
    pub clusters: Option<PortRange>,
}

/// The port that was pinned for a plane's API server.
pub(super) fn fixed_for(plane: &DnsLabel, settings: &Settings) -> Option<u16> {
    settings.ports.get(API).copied().filter(|_| plane.is_platform())
}

/// Whether the API server's port, the bus' port or the clusters' port range has changed. The services then need a
/// restart, to get their new addresses or arguments.
pub(super) fn differ(old: &Settings, new: &Settings) -> bool {
    old.cluster_ports != new.cluster_ports
        || [API, bus::SERVER].iter().any(|name| old.ports.get(*name) != new.ports.get(*name))
}

impl PortOptions {
    /// Writes the ports into the settings, and fails if one cannot be used. It runs before anything is stopped or
    /// saved, so a failure changes nothing.
    pub(super) fn apply_to(&self, state: &StateFolder, settings: &mut Settings) -> anyhow::Result<()> {
        let platform = DnsLabel::platform();
        ensure!(
            self.api.is_none() || settings.planes.get(&platform) == Some(&Hosting::Own),
            "--api-port is for a platform plane that Berth runs, and this one is external"
        );
        ensure!(
            self.bus.is_none() || settings.external_bus.is_none(),
            "--bus-port is for a NATS server that Berth runs, and this bus is external"
        );
        let old_api = state.control_plane(&platform).address()?.map(|(_, port)| port);
        let old_bus = settings.ports.get(bus::SERVER).copied().filter(|_| settings.external_bus.is_none());
        let api = self.api.or(fixed_for(&platform, settings)).or(old_api);
        let (bus, clusters) = (self.bus.or(old_bus), self.clusters.or(settings.cluster_ports));
        ensure!(api.is_none() || api != bus, "--api-port and --bus-port must differ");
        for (flag, name, given, old) in
            [("--api-port", API, self.api, old_api), ("--bus-port", bus::SERVER, self.bus, old_bus)]
        {
            let Some(port) = given else { continue };
            if let Some(range) = clusters {
                ensure!(!range.ports().contains(&port), "{flag} {port} is among the --cluster-ports {range}");
            }
            if old != given {
                check_free(settings.listen.address, port).map_err(|error| error.context(flag))?;
            }
            settings.ports.insert(name.into(), port);
        }
        settings.cluster_ports = clusters;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_port_that_is_taken_or_given_twice_is_refused() {
        let (folder, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (state, taken) = (StateFolder { path: folder.path().into() }, listener.local_addr().unwrap().port());
        for (api, bus, clusters, cause) in [
            (Some(taken), None, None, format!("--api-port: cannot listen on port {taken}")),
            (None, Some(taken), None, format!("--bus-port: cannot listen on port {taken}")),
            (Some(7000), Some(7000), None, "must differ".into()),
            (None, Some(7001), "7000-7009".parse().ok(), "--bus-port 7001 is among the --cluster-ports".into()),
        ] {
            let error = PortOptions { api, bus, clusters }.apply_to(&state, &mut Settings::default()).unwrap_err();
            assert!(format!("{error:#}").contains(&cause), "{error:#}");
        }
    }
}
