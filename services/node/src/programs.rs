//! containerd, the kubelet, kube-proxy and CoreDNS: their configuration, and keeping them running.

use std::{fs::File, path::Path, time::Duration};

use anyhow::Context as _;
use berth_host::{
    Daemon, ServerOptions,
    container::{NODE_LOGS, NodeConfig},
    files,
};
use berth_kube::node_agent::{self, node_name};
use berth_model::manifest;
use serde_json::json;
use tokio::process::Command;

use crate::{
    agent::Readiness,
    credentials,
    network::{DNS_ADDRESS, Network, POD_RANGE},
};

/// The folder for the programs' configuration. It is a tmpfs, so the files are written again at each start.
const RUN: &str = "/run/berth";

const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
const KUBELET: &str = "kubelet";

struct Program {
    daemon: Daemon,
    arguments: Vec<String>,
}

impl Program {
    fn new(name: &str, arguments: &[&str]) -> Self {
        let daemon = Daemon::new(name, Path::new(RUN), Path::new(NODE_LOGS));
        Self { daemon, arguments: arguments.iter().map(|argument| argument.to_string()).collect() }
    }

    async fn start(&self) -> anyhow::Result<()> {
        self.daemon.start(Command::new(&self.daemon.name).args(&self.arguments)).await.map(drop)
    }
}

pub(crate) struct Programs {
    containerd: Program,
    kubelet: Program,
    proxy: Program,
    dns: Program,
}

/// Preloads into the page cache the programs that start after the API server, while the API server is still starting.
/// They are hundreds of megabytes, and would otherwise be paged in all at once later, which delays the cluster's start.
pub(crate) fn read_ahead(has_control_plane: bool) {
    let control_plane = ["kube-controller-manager", "kube-scheduler"].into_iter().filter(move |_| has_control_plane);
    let programs =
        [KUBELET].into_iter().chain(control_plane).chain(["kube-proxy", "coredns", "containerd-shim-runc-v2", "runc"]);
    std::thread::spawn(move || {
        for mut file in programs.filter_map(|name| File::open(berth_host::find_program(name).ok()?).ok()) {
            let _ = std::io::copy(&mut file, &mut std::io::sink());
        }
    });
}

/// Writes a configuration file, and returns its path.
fn write_configuration(name: &str, contents: &str) -> anyhow::Result<String> {
    let path = format!("{RUN}/{name}");
    files::write(Path::new(&path), contents).map(|_| path)
}

fn kubelet_configuration(config: &NodeConfig, options: &ServerOptions, name: &str) -> anyhow::Result<String> {
    // Give pods their own resolv.conf. The container's file points to Docker's resolver on its loopback, which pods
    // cannot reach.
    let resolv_conf = write_configuration("resolv.conf", &format!("nameserver {DNS_ADDRESS}\n"))?;
    // The kubelet sees the whole host's memory, so reserve all of it except what the pods may use. The pods' share is
    // then the node's allocatable memory, which kube-scheduler uses to place pods and which also limits the pods'
    // cgroup. So a pod that uses too much is killed before the kubelet or the API server is.
    let host = rustix::system::sysinfo();
    let reserved = (host.totalram * u64::from(host.mem_unit)).saturating_sub(config.pod_memory);
    let patch = json!({
        "tlsCertFile": credentials::file(&format!("{name}.crt")),
        "tlsPrivateKeyFile": credentials::file(&format!("{name}.key")),
        "authentication": {"x509": {"clientCAFile": credentials::file("ca.crt")}},
        "featureGates": options.feature_gates,
        "clusterDNS": [DNS_ADDRESS],
        "resolvConf": resolv_conf,
        "systemReserved": {"memory": reserved.to_string()},
    });
    let mut kubelet =
        manifest::documents(include_bytes!("../files/kubelet.yaml")).map_err(anyhow::Error::msg)?.remove(0);
    json_patch::merge(&mut kubelet, &patch);
    write_configuration("kubelet.json", &kubelet.to_string())
}

impl Programs {
    /// Writes the programs' configuration files and builds their command lines, without starting them.
    pub fn new(config: &NodeConfig, options: &ServerOptions, network: &Network) -> anyhow::Result<Self> {
        for (registry, mirror) in &config.mirrors {
            let hosts = format!("[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n", serde_json::to_string(mirror)?);
            files::write(&Path::new("/etc/containerd/certs.d").join(registry).join("hosts.toml"), hosts)?;
        }
        let name = &node_name(config.number);
        let kubeconfig = |name| format!("--kubeconfig={}.kubeconfig", credentials::file(name).display());
        let containerd = write_configuration("containerd.toml", include_str!("../files/containerd.toml"))?;
        let kubelet = [
            &format!("--config={}", kubelet_configuration(config, options, name)?),
            &*kubeconfig(name),
            &format!("--hostname-override={name}"),
            &format!("--node-ip={}", network.address),
            &format!("--node-labels={}=true", node_agent::LABEL),
        ];
        let proxy = [
            &*kubeconfig("kube-proxy"),
            &format!("--hostname-override={name}"),
            &format!("--cluster-cidr={POD_RANGE}"),
            "--healthz-bind-address=127.0.0.1",
            // Sync the rules at once. Otherwise a new Service would be unreachable for up to a second.
            "--iptables-min-sync-period=0",
            // Keep kube-proxy from changing two settings that a container may not change: the size of the host's
            // conntrack table, and its own OOM score.
            "--conntrack-max-per-core=0",
            "--oom-score-adj=0",
            // NodePorts on localhost need `route_localnet`, which would let a pod reach what listens on the node's
            // loopback.
            "--iptables-localhost-nodeports=false",
        ];
        Ok(Self {
            containerd: Program::new("containerd", &["--config", &containerd, "--log-level=warn"]),
            kubelet: Program::new(KUBELET, &kubelet),
            proxy: Program::new("kube-proxy", &proxy),
            dns: Program::new(
                "coredns",
                &["-conf", &write_configuration("Corefile", include_str!("../files/Corefile"))?],
            ),
        })
    }

    /// Starts containerd, and waits until it listens.
    pub async fn start_containerd(&self) -> anyhow::Result<()> {
        self.containerd.start().await?;
        while tokio::net::UnixStream::connect(CONTAINERD_SOCKET).await.is_err() {
            self.containerd.daemon.check_running()?;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    pub async fn start_kubelet(&self) -> anyhow::Result<()> {
        self.kubelet.start().await
    }

    /// Starts each program that does not run, now and whenever one stops.
    pub async fn keep_running(&self, readiness: &Readiness) -> anyhow::Result<()> {
        let all = [&self.containerd, &self.kubelet, &self.proxy, &self.dns];
        loop {
            // A kubelet registers its Node only when it starts, so restart it if the Node was deleted.
            if readiness.take_node_deletion() {
                self.kubelet.daemon.stop(Duration::from_secs(5)).await?;
            }
            for program in all.iter().filter(|program| program.daemon.pid().is_none()) {
                program.start().await.context("cannot start the node's programs")?;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            readiness.set_programs(all.iter().try_for_each(|program| program.daemon.check_running()));
        }
    }
}
