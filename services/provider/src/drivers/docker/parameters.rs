//! A profile's parameters for the `docker` driver.

use std::{collections::BTreeMap, net::Ipv4Addr};

use anyhow::{Context as _, bail, ensure};
use berth_host::{
    ServerOptions,
    container::{API_PORT, PROXY_PORT, Settings},
};
use berth_kube::node_agent;
use berth_model::{DnsLabel, Quantity, kinds::Endpoint, node_access::asks_for_nodes};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const MAX_NODES: u32 = 8;
const MIB: u64 = 1 << 20;
/// The extra memory that the first node gets for etcd, the API server, the controller manager and the scheduler.
const CONTROL_PLANE_MEMORY: u64 = 1024 * MIB;
/// The memory that each node reserves for containerd, the kubelet, kube-proxy and CoreDNS.
const NODE_MEMORY: u64 = 256 * MIB;

/// Validated parameters. The default is a control plane without nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub(crate) struct Parameters {
    pub nodes: u32,
    /// The memory limit for the whole cluster.
    memory: Option<Quantity>,
    /// Images to copy from the worker's Docker into each node.
    pub images: Vec<String>,
    /// By name, the ports of the first node that are published on the host: NodePorts, or pods' host ports.
    pub ports: BTreeMap<DnsLabel, u16>,
    pub mirrors: BTreeMap<String, String>,
    pub allow_egress: Vec<String>,
    /// Extra Linux capabilities for the nodes, for pods that need one which Docker does not give by default.
    capabilities: Vec<String>,
    #[serde(skip_serializing_if = "Settings::is_default")]
    pub settings: Settings,
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_address_range(text: &str) -> bool {
    let Some((address, bits)) = text.split_once('/') else { return false };
    address.parse::<Ipv4Addr>().is_ok() && (0..=32).any(|allowed: u8| allowed.to_string() == bits)
}

impl Parameters {
    pub fn parse(given: &Map<String, Value>) -> anyhow::Result<Self> {
        Self::read(given).context(crate::drivers::Refusal::Parameters)
    }

    /// A control plane without nodes, which keeps the profile's options for its servers.
    pub fn parse_without_nodes(given: &Map<String, Value>) -> anyhow::Result<Self> {
        let mut for_servers = given.clone();
        for_servers.retain(|name, _| ServerOptions::PARAMETERS.contains(&&**name));
        Self::parse(&for_servers)
    }

    /// Like [`Self::parse`], but without the context that marks the error as permanent.
    pub fn read(given: &Map<String, Value>) -> anyhow::Result<Self> {
        ensure!(!given.contains_key("simulatedNodes"), "simulatedNodes is for the local driver; this one has nodes");
        let mut settings = Settings::default();
        settings.servers = ServerOptions::read(given)?;
        if !asks_for_nodes(given) {
            // Without nodes, refuse only the parameters that need them. Unknown ones are ignored, so that existing
            // profiles which have some keep working.
            let needs_nodes =
                ["images", "ports", "mirrors", "allowEgress"].into_iter().find(|name| given.contains_key(*name));
            return needs_nodes
                .map_or(Ok(Self { settings, ..Self::default() }), |name| bail!("{name} needs nodes: 1, or more"));
        }
        let mut for_driver = given.clone();
        for_driver.retain(|name, _| !ServerOptions::PARAMETERS.contains(&&**name));
        let parameters = Self { settings, ..serde_path_to_error::deserialize(Value::Object(for_driver))? };
        parameters.check().map(|()| parameters)
    }

    /// Validates the values strictly, because they are put into file names, firewall rules and containerd's
    /// configuration.
    fn check(&self) -> anyhow::Result<()> {
        ensure!(self.nodes <= MAX_NODES, "nodes: a cluster has at most {MAX_NODES}, not {}", self.nodes);
        let least = CONTROL_PLANE_MEMORY + u64::from(self.nodes) * 2 * NODE_MEMORY;
        ensure!(self.memory() >= least, "memory: {} nodes need at least {}Mi", self.nodes, least / MIB);
        for image in &self.images {
            ensure!(is_made_of(image, "._-/:@"), "images: {image:?} is not the name of an image");
        }
        for (name, port) in &self.ports {
            ensure!(!name.starts_with(Endpoint::API_SERVER), "ports: names like {name} are the API server's");
            let is_taken = [0, 53, API_PORT, 10250, node_agent::PORT].contains(port);
            ensure!(!is_taken, "ports.{name}: an application cannot have a node's port {port}");
        }
        for (registry, mirror) in &self.mirrors {
            ensure!(is_made_of(registry, ".-:"), "mirrors: {registry:?} is not a registry's host, such as docker.io");
            let address = mirror.strip_prefix("https://").or(mirror.strip_prefix("http://")).unwrap_or_default();
            ensure!(
                is_made_of(address, "._-:/"),
                "mirrors.{registry}: it must be an http:// or https:// URL with no login"
            );
        }
        for range in &self.allow_egress {
            ensure!(is_address_range(range), "allowEgress: {range:?} is not an IPv4 range, such as 10.1.0.0/16");
        }
        Ok(())
    }

    /// The first container's port for users' calls to the API server.
    pub fn api_port(&self) -> u16 {
        if self.settings.sleeps { PROXY_PORT } else { API_PORT }
    }

    /// For each named port, the port of the first container that users connect to. In a cluster that can sleep, that is
    /// one of the wake proxy's ports.
    pub fn published_ports(&self) -> impl Iterator<Item = (&str, u16)> {
        (PROXY_PORT + 1..)
            .zip(&self.ports)
            .map(|(of_proxy, (name, port))| (&**name, if self.settings.sleeps { of_proxy } else { *port }))
    }

    /// The bytes that the whole cluster may use.
    pub fn memory(&self) -> u64 {
        let default = CONTROL_PLANE_MEMORY + u64::from(self.nodes + 1) * 1024 * MIB;
        self.memory.map_or(default, bytes)
    }

    fn node_share(&self) -> u64 {
        (self.memory() - CONTROL_PLANE_MEMORY) / u64::from(self.nodes)
    }

    /// The memory limit of one node's container, in bytes.
    pub fn container_memory(&self, number: u32) -> u64 {
        self.node_share() + if number == 1 { CONTROL_PLANE_MEMORY } else { 0 }
    }

    /// The bytes of memory that the pods on one node may use.
    pub fn pod_memory(&self) -> u64 {
        self.node_share() - NODE_MEMORY
    }

    /// The capabilities that a node has beyond Docker's default ones.
    pub fn capabilities(&self) -> Vec<String> {
        // SYS_ADMIN to mount and create namespaces, NET_ADMIN to set routes, and SYS_PTRACE to enter a container that
        // runs as another user.
        let needed = ["SYS_ADMIN", "NET_ADMIN", "SYS_PTRACE"].map(String::from);
        if self.nodes == 0 { vec![] } else { [&needed, &self.capabilities[..]].concat() }
    }
}

/// A quantity of memory in bytes.
pub(super) fn bytes(quantity: Quantity) -> u64 {
    (quantity.0 / Quantity::ONE.0).try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(given: Value) -> Result<Parameters, String> {
        Parameters::parse(given.as_object().unwrap()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_profile_without_nodes_stays_a_control_plane_whatever_else_it_says() {
        assert_eq!(parse(json!({"size": "large", "memory": "lots"})), Ok(Parameters::default()));
        assert_eq!(parse(json!({"nodes": null})), Ok(Parameters::default()));
    }

    #[test]
    fn dropping_the_nodes_keeps_the_feature_gates() {
        let given = json!({"nodes": 1, "images": ["shop:dev"], "featureGates": {"A": true}});
        let kept = Parameters::parse_without_nodes(given.as_object().unwrap()).unwrap();
        assert_ne!(kept, Parameters::default());
        assert_eq!(Ok(kept), parse(json!({"featureGates": {"A": true}})));
    }

    #[test]
    fn the_containers_limits_never_add_up_to_more_than_the_clusters() {
        for (nodes, memory) in (1..=MAX_NODES).flat_map(|nodes| [(nodes, json!(null)), (nodes, json!("7G"))]) {
            let parameters = parse(json!({"nodes": nodes, "memory": memory})).unwrap();
            let total: u64 = (1..=nodes).map(|number| parameters.container_memory(number)).sum();
            assert!(parameters.memory() - total < u64::from(nodes) && parameters.pod_memory() >= 256 * MIB);
            assert_eq!(serde_json::from_str::<Parameters>(&json!(parameters).to_string()).unwrap(), parameters);
        }
        assert_eq!(parse(json!({"nodes": 1})).unwrap().memory(), 3 << 30);
    }

    #[test]
    fn a_bad_parameter_is_named_and_never_reaches_a_path_or_a_rule() {
        for (given, words) in [
            (json!({"nodes": 9}), "at most 8"),
            (json!({"nodes": "3"}), "nodes: invalid type"),
            (json!({"nodes": -1}), "nodes: invalid value"),
            (json!({"images": ["shop:dev"]}), "images needs nodes"),
            (json!({"simulatedNodes": 2}), "for the local driver"),
            (json!({"nodes": 1, "image": "shop"}), "unknown field `image`"),
            (json!({"nodes": 2, "memory": "1Gi"}), "need at least 2048Mi"),
            (json!({"nodes": 1, "images": ["../containers"]}), "not the name of an image"),
            (json!({"nodes": 1, "ports": {"web": 70000}}), "ports.web"),
            (json!({"nodes": 1, "ports": {"kubelet": 10250}}), "cannot have a node's port"),
            (json!({"nodes": 1, "ports": {"apiserver-external": 80}}), "the API server's"),
            (json!({"nodes": 1, "mirrors": {"..": "http://a"}}), "not a registry's host"),
            (json!({"nodes": 1, "mirrors": {"docker.io": "http://me:secret@a"}}), "with no login"),
            (json!({"nodes": 1, "allowEgress": ["10.0.0.0/8 } flush ruleset"]}), "not an IPv4 range"),
        ] {
            let refusal = parse(given).unwrap_err();
            assert!(refusal.contains(words) && !refusal.contains("secret"), "{refusal}");
        }
    }
}
