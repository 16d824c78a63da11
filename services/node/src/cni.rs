//! The CNI configuration, which tells containerd how to connect a pod.

use std::path::Path;

use berth_host::files;
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NetworkList {
    cni_version: &'static str,
    name: &'static str,
    plugins: [Plugin; 2],
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Plugin {
    /// Routes each pod's traffic through the node, so Services work without the host's br_netfilter.
    Ptp { mtu: u32, ipam: Ipam },
    /// Implements `hostPort`.
    PortMap { capabilities: Capabilities },
}

/// Where pods' addresses come from.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Ipam {
    r#type: &'static str,
    data_dir: &'static str,
    ranges: [[Range; 1]; 1],
    routes: [Route; 1],
}

#[derive(Serialize)]
struct Range {
    subnet: String,
}

#[derive(Serialize)]
struct Route {
    dst: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Capabilities {
    port_mappings: bool,
}

/// Writes the configuration for a node whose pods get their addresses from `subnet`.
pub(crate) fn configure(subnet: String, mtu: u32) -> anyhow::Result<()> {
    let ipam = Ipam {
        r#type: "host-local",
        // Keep the IP allocations on a tmpfs. No pod survives a restart of the container, so allocations that survived
        // it would never be released.
        data_dir: "/run/berth/addresses",
        ranges: [[Range { subnet }]],
        routes: [Route { dst: "0.0.0.0/0" }],
    };
    let plugins = [Plugin::Ptp { mtu, ipam }, Plugin::PortMap { capabilities: Capabilities { port_mappings: true } }];
    let network = NetworkList { cni_version: "1.0.0", name: "berth", plugins };
    files::write_json(Path::new("/etc/cni/net.d/10-berth.conflist"), &network).map(drop)
}
