//! Builds the Docker configuration of a cluster's containers. It does no I/O.

use std::collections::{BTreeMap, HashMap};

use anyhow::Context as _;
use berth_host::{
    Listen,
    container::{self, NodeConfig},
    lifetime,
};
use bollard::models::*;

use super::{engine::container_name, parameters::Parameters, room::MEMORY_LABEL, volumes};

/// The inputs from which one cluster's containers are configured.
pub(super) struct Blueprint<'a> {
    pub identity: &'a str,
    pub image: Option<&'a String>,
    pub parameters: Parameters,
    pub is_shared: bool,
    pub labels: HashMap<String, String>,
    pub listen: &'a Listen,
    /// The Docker network that the workers are on, if they run in containers.
    pub workers_network: Option<&'a String>,
}

/// For each published port of the first container, its port on the host.
pub(super) type HostPorts = BTreeMap<u16, u16>;

pub(super) fn host_ports(container: &ContainerInspectResponse) -> HostPorts {
    let bindings = container.host_config.iter().flat_map(|config| config.port_bindings.iter().flatten());
    let read = |(port, bindings): (&String, &Option<Vec<PortBinding>>)| {
        let on_host = bindings.as_ref()?.first()?.host_port.as_ref()?;
        Some((port.strip_suffix("/tcp")?.parse().ok()?, on_host.parse().ok()?))
    };
    bindings.filter_map(read).collect()
}

impl Blueprint<'_> {
    /// The numbers of the cluster's containers, from 1. The first container runs the control plane, so it exists even
    /// in a cluster without nodes.
    pub fn numbers(&self) -> std::ops::RangeInclusive<u32> {
        1..=self.parameters.nodes.max(1)
    }

    pub fn name(&self, number: u32) -> String {
        container_name(self.identity, number)
    }

    pub fn image(&self) -> anyhow::Result<&String> {
        self.image.context(
            "no image is set. Give docker.image in the ProviderConfig, or start the worker with --docker-image",
        )
    }

    /// The host's address on which a port, such as `80/tcp`, is published. In a cluster that can sleep, the API
    /// server's own port is published only on loopback, because only workers may bypass the wake proxy.
    fn address_for(&self, port: &str) -> String {
        let is_for_workers = self.parameters.settings.sleeps && port == format!("{}/tcp", container::API_PORT);
        if is_for_workers { Listen::default().address } else { self.listen.address }.to_string()
    }

    fn advertise_flag(&self) -> String {
        format!("--advertise={}", self.listen.advertise.clone().unwrap_or_else(|| self.listen.address.to_string()))
    }

    /// Whether a container was created for another address or advertised name. Docker cannot change either in place.
    pub fn has_other_address(&self, container: &ContainerInspectResponse) -> bool {
        let flag = self.advertise_flag();
        let mut arguments = container.config.iter().flat_map(|config| config.cmd.iter().flatten());
        let ports = container.host_config.iter().flat_map(|config| config.port_bindings.iter().flatten());
        let mut bindings = ports
            .flat_map(|(port, bindings)| bindings.iter().flatten().map(|binding| (self.address_for(port), binding)));
        arguments.any(|argument| argument.starts_with("--advertise=") && *argument != flag)
            || bindings.any(|(address, binding)| binding.host_ip.as_ref().is_some_and(|own| *own != address))
    }

    /// A mount of a named volume. Docker creates the volume if it is missing, with the labels by which it is later
    /// found and removed.
    fn volume(&self, name: String, target: &str) -> Mount {
        let is_var = target == "/var";
        Mount {
            typ: Some(MountType::VOLUME),
            source: Some(name),
            target: Some(target.into()),
            // Docker would copy the image's /var into the new volume. A node does not need that, and it takes time.
            volume_options: Some(MountVolumeOptions {
                no_copy: Some(is_var),
                labels: Some(self.labels.clone()),
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    /// One container's configuration. `network` is the cluster's own Docker network, which exists only if it has nodes.
    pub fn container(
        &self,
        number: u32,
        ports: &HostPorts,
        network: Option<&Network>,
    ) -> anyhow::Result<ContainerCreateBody> {
        let binding = |(port, on_host): (&u16, &u16)| {
            let port = format!("{port}/tcp");
            let binding = PortBinding { host_ip: Some(self.address_for(&port)), host_port: Some(on_host.to_string()) };
            (port, Some(vec![binding]))
        };
        let bindings: PortMap = ports.iter().map(binding).collect();
        let mut command = vec!["container".into(), "cluster".into(), self.advertise_flag()];
        if !self.parameters.settings.is_default() {
            command.push(format!("--settings={}", serde_json::to_string(&self.parameters.settings)?));
        }
        let mut mounts = Vec::from_iter((number == 1).then(|| self.volume(self.name(1), container::FOLDER)));
        let mut labels = self.labels.clone();

        let privileges = match network {
            None => HostConfig {
                network_mode: self.workers_network.cloned(),
                cap_drop: Some(vec!["ALL".into()]),
                security_opt: Some(vec!["no-new-privileges".into()]),
                ..Default::default()
            },
            Some(network) => {
                command.push(format!("--node={}", serde_json::to_string(&self.node_config(number, network)?)?));
                // Put /var on a volume, because containerd's overlay mounts do not work on top of the container's own
                // overlay file system.
                mounts.push(self.volume(volumes::of_node(self.identity, number), "/var"));
                let credentials = self.volume(volumes::of_credentials(self.identity), container::CREDENTIALS);
                mounts.push(Mount { read_only: Some(number > 1), ..credentials });
                labels.extend((number == 1).then(|| (MEMORY_LABEL.into(), self.parameters.memory().to_string())));
                self.node_privileges(number, network)?
            }
        };
        Ok(ContainerCreateBody {
            image: Some(self.image()?.clone()),
            cmd: Some(command),
            user: network.map(|_| "0:0".into()),
            env: std::env::var(lifetime::VARIABLE).ok().map(|value| vec![format!("{}={value}", lifetime::VARIABLE)]),
            labels: Some(labels),
            exposed_ports: Some(bindings.keys().cloned().collect()),
            host_config: Some(HostConfig {
                mounts: Some(mounts),
                port_bindings: Some(bindings),
                restart_policy: Some(RestartPolicy {
                    name: Some(RestartPolicyNameEnum::UNLESS_STOPPED),
                    maximum_retry_count: None,
                }),
                ..privileges
            }),
            ..Default::default()
        })
    }

    /// The privileges of a node's container. They are less than `--privileged`: a node gets none of the host's devices,
    /// and /proc/sys and /sys stay read-only.
    fn node_privileges(&self, number: u32, network: &Network) -> anyhow::Result<HostConfig> {
        let memory = Some(self.parameters.container_memory(number).try_into()?);
        Ok(HostConfig {
            network_mode: network.id.clone(),
            cap_add: Some(self.parameters.capabilities()),
            // Docker's default profiles forbid mount, pivot_root and keyctl, without which runc starts no container.
            security_opt: Some(["seccomp=unconfined", "apparmor=unconfined", "label=disable"].map(String::from).into()),
            // With a private cgroup namespace, the node sees only its own cgroups, and not the host's.
            cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),
            // The node's runc allows each pod /dev/net/tun, and fails if the node itself may not use that.
            device_cgroup_rules: Some(vec!["c 10:200 rwm".into()]),
            tmpfs: Some(HashMap::from([("/run".into(), "exec,mode=755".into())])),
            // Run an init process to reap containerd's shims. They detach from their parent, and would otherwise remain
            // as zombies.
            init: Some(true),
            memory,
            memory_swap: memory,
            ..Default::default()
        })
    }

    fn node_config(&self, number: u32, network: &Network) -> anyhow::Result<NodeConfig> {
        let mut ranges = network.ipam.iter().flat_map(|ipam| ipam.config.iter().flatten());
        let ipv4 = ranges.find_map(|range| Some((range.subnet.clone()?, range.gateway.as_ref()?.parse().ok()?)));
        let (subnet, gateway) = ipv4.context("Docker gave the cluster's network no IPv4 addresses")?;
        Ok(NodeConfig {
            number,
            count: self.parameters.nodes,
            control_plane: self.name(1),
            subnet,
            gateway,
            pod_memory: self.parameters.pod_memory(),
            shared: self.is_shared,
            ports: self.parameters.ports.values().copied().collect(),
            allow_egress: self.parameters.allow_egress.clone(),
            mirrors: self.parameters.mirrors.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_outdated_by_another_address_or_advertised_name_alone() {
        let image = "berth".to_owned();
        let listens = [
            Listen::default(),
            Listen { advertise: Some("berth.test".into()), ..Listen::default() },
            Listen { advertise: Some("berth.test".into()), address: [127, 0, 0, 2].into() },
        ];
        let blueprints = listens.each_ref().map(|listen| Blueprint {
            identity: "a",
            image: Some(&image),
            parameters: Parameters::default(),
            is_shared: false,
            labels: HashMap::new(),
            listen,
            workers_network: None,
        });
        for old in &blueprints {
            let ContainerCreateBody { cmd, host_config, .. } =
                old.container(1, &[(6443, 20_000)].into(), None).unwrap();
            let config = Some(ContainerConfig { cmd, ..Default::default() });
            let container = ContainerInspectResponse { config, host_config, ..Default::default() };
            for new in &blueprints {
                assert_eq!(new.has_other_address(&container), new.listen != old.listen);
            }
        }
    }
}
