//! The pods' network: each node has a range of addresses, and a route to the other nodes' ranges.

use std::{collections::HashMap, convert::Infallible, net::Ipv4Addr, pin::pin, time::Duration};

use anyhow::Context as _;
use berth_host::container::{API_PORT, NodeConfig, PROXY_PORT};
use berth_kube::{
    Api, Resource, Watched,
    node_agent::{self, node_name},
};
use futures::TryStreamExt;
use k8s_openapi::{
    api::{
        core::v1::Node,
        discovery::v1::{Endpoint, EndpointPort, EndpointSlice},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Deserialize;
use tokio::process::Command;

use crate::{agent::Readiness, shell};

pub(crate) const POD_RANGE: &str = "10.244.0.0/16";
/// The API server's `--service-cluster-ip-range`, and two addresses in it.
const SERVICE_RANGE: &str = "10.96.0.0/16";
pub(crate) const API_SERVICE_ADDRESS: &str = "10.96.0.1";
pub(crate) const DNS_ADDRESS: &str = "10.96.0.10";
const RETRY: Duration = Duration::from_millis(500);
/// The timeout for DNS look-ups. Without it, they would delay the cluster's start on a host that is offline.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// The IPv4 addresses of a name; none if it has none.
async fn resolve(name: &str) -> Vec<String> {
    let found = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((name, 0))).await;
    let addresses = found.into_iter().flatten().flatten().filter(|address| address.is_ipv4());
    addresses.map(|address| address.ip().to_string()).collect()
}

fn pod_range(node_number: u32) -> String {
    format!("10.244.{node_number}.0/24")
}

/// A node's interface and address on the cluster's own Docker network.
pub(crate) struct Network {
    pub address: Ipv4Addr,
    interface: String,
    node_count: u32,
}

async fn ip(arguments: &[&str]) -> anyhow::Result<Vec<u8>> {
    shell::run(Command::new("ip").args(arguments), b"").await
}

impl Network {
    /// Finds the container's interface and address. Docker may assign different ones each time that it starts.
    pub async fn find(config: &NodeConfig) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Route {
            dev: String,
            prefsrc: Ipv4Addr,
        }
        let routes = ip(&["-json", "route", "get", &config.gateway.to_string()]).await?;
        let [route]: [Route; 1] =
            serde_json::from_slice(&routes).context("the container is not on its cluster's network")?;
        Ok(Self { address: route.prefsrc, interface: route.dev, node_count: config.count })
    }

    /// Sets up the firewall, and then the CNI configuration. Pods cannot start without the CNI configuration, so no pod
    /// ever runs without the firewall.
    pub async fn configure(&self, config: &NodeConfig, advertise: &str) -> anyhow::Result<()> {
        // Collect the Docker host's addresses, for the firewall to block. The bus may listen on them, and they may be
        // outside the private ranges that the firewall always blocks.
        let (advertised, desktop) = tokio::join!(resolve(advertise), resolve("host.docker.internal"));
        let host = [advertised, desktop, vec![config.gateway.to_string()]].concat();
        let set = |members: Vec<String>| format!("{{ {} }}", members.join(", "));
        let proxy_ports = format!("{PROXY_PORT}-{}", usize::from(PROXY_PORT) + config.ports.len() + 1);
        let variables = [
            ("own_interface", serde_json::to_string(&self.interface)?),
            ("agent_port", node_agent::PORT.to_string()),
            ("own_subnet", config.subnet.clone()),
            ("pod_range", POD_RANGE.into()),
            ("service_range", SERVICE_RANGE.into()),
            ("host", set(host)),
            // nftables rejects an empty set, so the pod range is always included.
            ("allowed", set(config.allow_egress.iter().cloned().chain([POD_RANGE.into()]).collect())),
            (
                "published_ports",
                set(config.ports.iter().chain([&API_PORT]).map(u16::to_string).chain([proxy_ports]).collect()),
            ),
        ];
        let definitions: String = variables.iter().map(|(name, value)| format!("define {name} = {value}\n")).collect();
        let rules = definitions + include_str!("../files/firewall.nft");
        let about = "cannot set up the node's firewall. The Docker host's kernel needs nftables";
        shell::run(Command::new("nft").args(["--file", "-"]), rules.as_bytes()).await.context(about)?;
        // Without this route, a packet for a pod that no longer exists would follow the default route, out of the
        // cluster.
        ip(&["route", "replace", "unreachable", POD_RANGE]).await?;

        let mtu: u32 = std::fs::read_to_string(format!("/sys/class/net/{}/mtu", self.interface))?.trim().parse()?;
        crate::cni::configure(pod_range(config.number), mtu)
    }

    /// Maintains a route to each other node's pod range, and passes the state of this node's own Node object to
    /// `readiness`.
    pub async fn follow_nodes(&self, api: &Api, own_name: &str, readiness: &Readiness) -> Infallible {
        loop {
            if let Err(error) = self.watch_nodes(api, own_name, readiness).await {
                readiness.set_network(Err(error));
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Adds this node's CoreDNS to the endpoints of the Service `kube-dns`. This runs concurrently with
    /// [`Self::follow_nodes`], because the write may have to pass an admission webhook on another node, which cannot be
    /// reached until the routes exist.
    pub async fn register_dns(&self, api: &Api, own_name: &str, readiness: &Readiness) -> Infallible {
        while let Err(error) = api.apply_as(&self.dns_endpoints(own_name)).await {
            readiness.set_dns(Err(anyhow::Error::new(error).context("its DNS server cannot be registered")));
            tokio::time::sleep(RETRY).await;
        }
        readiness.set_dns(Ok(()));
        std::future::pending().await
    }

    async fn watch_nodes(&self, api: &Api, own_name: &str, readiness: &Readiness) -> anyhow::Result<()> {
        let mut events = pin!(api.watch_as::<Node>(&Resource::of::<Node>().within("")).await?);
        let mut routes = HashMap::new();
        while let Some(event) = events.try_next().await? {
            let (Watched::Applied(node) | Watched::Deleted(node)) = &event;
            let name = node.metadata.name.as_deref().unwrap_or_default();
            // Skip Nodes that are not Berth's. The cluster's admin may have created others.
            let Some(number) = (1..=self.node_count).find(|number| node_name(*number) == name) else { continue };
            let address = internal_address(node);
            if name == own_name {
                match &event {
                    // After a restart, the Node has the old address until the kubelet updates it. Its status is stale
                    // until then, so ignore it.
                    Watched::Applied(node) => readiness.set_node(Some(node).filter(|_| address == Some(self.address))),
                    Watched::Deleted(_) => readiness.note_node_deletion(),
                }
            } else if let Some(address) = address.filter(|address| routes.insert(number, *address) != Some(*address)) {
                // Just after a restart, another Node may still list an address that Docker has since given to this one.
                // A route through it would lead back here, so wait for the update.
                if address == self.address {
                    routes.remove(&number);
                } else {
                    ip(&["route", "replace", &pod_range(number), "via", &address.to_string()]).await?;
                }
            }
            let missing = self.node_count as usize - 1 - routes.len();
            readiness.set_network(match missing {
                0 => Ok(()),
                _ => Err(anyhow::anyhow!("{missing} of the other nodes have not joined yet")),
            });
        }
        Ok(())
    }

    /// The EndpointSlice that adds this node's CoreDNS to the Service `kube-dns`.
    fn dns_endpoints(&self, node: &str) -> EndpointSlice {
        let port = |name: &str, protocol: &str| EndpointPort {
            name: Some(name.into()),
            port: Some(53),
            protocol: Some(protocol.into()),
            ..Default::default()
        };
        let labels =
            [("kubernetes.io/service-name", "kube-dns"), ("endpointslice.kubernetes.io/managed-by", "berth.dev")];
        EndpointSlice {
            metadata: ObjectMeta {
                namespace: Some("kube-system".into()),
                name: Some(format!("kube-dns-{node}")),
                labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
                ..Default::default()
            },
            address_type: "IPv4".into(),
            endpoints: vec![Endpoint {
                addresses: vec![self.address.to_string()],
                node_name: Some(node.into()),
                ..Default::default()
            }],
            ports: Some(vec![port("dns", "UDP"), port("dns-tcp", "TCP")]),
        }
    }
}

fn internal_address(node: &Node) -> Option<Ipv4Addr> {
    let addresses = node.status.as_ref()?.addresses.as_ref()?;
    addresses.iter().find(|address| address.type_ == "InternalIP")?.address.parse().ok()
}
