//! The paths, ports and configuration that a worker shares with the containers of its `docker` driver.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

/// Where the control plane's container keeps its data and its `kubeconfig`.
pub const FOLDER: &str = "/var/lib/berth";
/// The file in that folder from which the container takes a new authentication configuration.
pub const AUTHENTICATION: &str = "wanted-authentication.json";
/// The API server's port inside the container.
pub const API_PORT: u16 = 6443;
/// A volume that the control plane writes and every node reads. It holds the nodes' credentials, so that the other
/// nodes need neither the authority's key nor etcd's socket.
pub const CREDENTIALS: &str = "/etc/berth/credentials";
/// The message for a full disk, with its remedy. The worker and the nodes both use it.
pub const DISK_FULL: &str =
    "the Docker host's disk is full. Make room, as with `docker system prune` or by releasing clusters";

/// The wake proxy's port for the API server. Its ports for [`NodeConfig::ports`] follow. They are above Linux's
/// ephemeral range and Kubernetes' NodePorts.
pub const PROXY_PORT: u16 = 61000;
/// The file in [`FOLDER`] with the wake proxy's key.
pub const PROXY_KEY: &str = "proxy.secret";
/// The file in [`FOLDER`] to which `berth container save-objects` writes.
pub const SAVED_OBJECTS: &str = "saved.objects";
/// The file in [`FOLDER`] with the objects that a fork (a cluster started from a snapshot) starts from.
pub const FORK_OBJECTS: &str = "fork.objects";
/// The file in a node's `/var` with the images that a fork starts with.
pub const FORK_IMAGES: &str = "fork-images.tar";
/// Where a node's programs write their logs.
pub const NODE_LOGS: &str = "/var/log/berth";

/// The settings that apply to a cluster whether or not it has nodes. They are passed to each container as an argument.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Settings {
    /// The profile's options for the servers.
    pub servers: crate::ServerOptions,
    /// Whether the cluster can sleep. If so, its published ports lead to a wake proxy.
    pub sleeps: bool,
}

impl Settings {
    /// Whether all settings have their defaults. The argument is then left out, because an older image would reject it.
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// How one node is set up. It is an argument of the container, so it holds no credential.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeConfig {
    /// Which node it is, from 1. The first also runs the control plane.
    pub number: u32,
    /// How many nodes the cluster has.
    pub count: u32,
    /// The name of the first node's container.
    pub control_plane: String,
    /// The Docker network that the cluster has to itself, such as `172.20.0.0/16`.
    pub subnet: String,
    /// The host's address on that network.
    pub gateway: Ipv4Addr,
    /// The bytes of memory that its pods may use together.
    pub pod_memory: u64,
    /// Whether the cluster has several tenants.
    pub shared: bool,
    /// The node's ports that Docker publishes.
    pub ports: Vec<u16>,
    /// The private address ranges that pods may reach.
    pub allow_egress: Vec<String>,
    /// Registry mirrors: for each registry's host name, the URL to try before that registry.
    pub mirrors: BTreeMap<String, String>,
}
