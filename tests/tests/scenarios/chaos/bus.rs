//! Three NATS servers. Each has its own disk, and its own proxy (its *link*) through which Berth reaches it.

use std::{
    collections::BTreeSet,
    net::Ipv4Addr,
    path::PathBuf,
    time::{Duration, Instant},
};

use async_nats::{ConnectOptions, jetstream};
use berth_host::{files, find_program, free_port};
use berth_tests::*;
use futures::{TryFutureExt, future::join_all};

use super::{
    machine::{Disk, Process},
    network::Network,
};

const QUEUE: &str = "BERTH_APPLY_platform_admin";
const RESULTS: &str = "BERTH_RESULTS";
const AUDIT: &str = "BERTH_AUDIT";
const JOURNAL: &str = "BERTH_JOURNAL";

pub struct Node {
    pub server: Process,
    pub link: Proxy,
    pub disk: Option<Disk>,
    folder: PathBuf,
    /// The server's own address, which bypasses its proxy.
    address: String,
}

impl Node {
    pub fn erase(&self) {
        files::remove(&self.folder.join("store")).unwrap();
    }

    /// Replaces one folder on its disk with a copy of another.
    pub async fn copy(&self, from: &str, to: &str) {
        files::remove(&self.folder.join(to)).unwrap();
        files::private_dir(&self.folder.join(from)).unwrap();
        succeeds(tokio::process::Command::new("cp").args(["-a", from, to]).current_dir(&self.folder)).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.server.signal(Signal::KILL);
    }
}

pub struct Bus {
    pub nodes: Vec<Node>,
    /// The test's own JetStream client. It is in the services' NATS account, and bypasses the proxies.
    admin: jetstream::Context,
    pub version: String,
}

impl Bus {
    /// Starts the servers, and runs `berth init` for them. `BERTH_CHAOS_NATS` overrides the path of `nats-server`.
    pub async fn start(berth: &Berth, network: Option<&Network>) -> Self {
        let program = std::env::var("BERTH_CHAOS_NATS")
            .unwrap_or_else(|_| find_program("nats-server").unwrap().to_string_lossy().into());
        let port = || free_port(Ipv4Addr::LOCALHOST.into()).unwrap();
        let address = |n| {
            format!(
                "{}:{}",
                network.map_or(Ipv4Addr::LOCALHOST, |network| network.address(&format!("nats-{n}"))),
                port()
            )
        };
        let (routes, mut nodes) = ([0, 1, 2].map(address), Vec::new());
        for (n, route) in routes.iter().enumerate() {
            let (name, address) = (format!("nats-{n}"), address(n));
            let cluster = json!({"name": "berth", "listen": route, "no_advertise": true, "routes": routes.each_ref().map(|route| format!("nats://{route}"))});
            let config = berth.file(
                &format!("{name}.conf"),
                format!(
                    "server_name: {name}\nlisten: {address}\nmax_payload: 8388608\ncluster: {cluster:#}\n\
                     jetstream {{ store_dir: store, sync_interval: always, max_file_store: 512MB }}\ninclude accounts.conf\n"
                ),
            );
            let (folder, arguments) = (berth.scratch.path().join(&name), [&program, "-c", config.to_str().unwrap()]);
            files::private_dir(&folder).unwrap();
            let server = Process::new(&name, &folder, &berth.folder.join("logs"), arguments.map(Into::into).into());
            let (server, disk) = match network {
                Some(network) => (server.inside(network, berth.scratch.path()), None),
                None => (server, Disk::mount(&folder).await),
            };
            nodes.push(Node { server, link: Proxy::to(&address).await, disk, folder, address });
        }
        let urls: Vec<String> = nodes
            .iter()
            .map(|node| format!("nats://{}", if network.is_some() { &node.address } else { &node.link.address }))
            .collect();
        berth.ok(&format!("init --nats-url {} --stream-replicas 3", urls.join(","))).await;
        let mut accounts: Value =
            serde_json::from_str(berth.read("bus/accounts.conf").trim_start_matches("accounts:")).unwrap();
        let password = berth_host::random_secret();
        accounts["BERTH"]["users"].as_array_mut().unwrap().push(json!({"user": "checker", "password": password}));
        berth.file("accounts.conf", format!("accounts: {accounts:#}\n"));
        join_all(nodes.iter().map(|node| node.server.start())).await;

        let direct: Vec<String> = nodes.iter().map(|node| node.address.clone()).collect();
        let login = || ConnectOptions::with_user_and_password("checker".into(), password.clone());
        let client = eventually("NATS answers", async || login().connect(direct.clone()).await).await;
        let (version, mut admin) = (client.server_info().version, jetstream::new(client));
        admin.set_timeout(Duration::from_secs(2));
        let bus = Self { nodes, admin, version };
        bus.await_cluster().await;
        bus
    }

    /// Waits until a stream with three replicas can be created. Servers that start at the same moment sometimes never
    /// learn of each other, and are then restarted in turn.
    pub async fn await_cluster(&self) {
        let config = jetstream::stream::Config { name: "PROBE".into(), num_replicas: 3, ..Default::default() };
        let (mut turns, mut since) = (self.nodes.iter().cycle(), Instant::now());
        eventually("NATS has three servers", async || {
            if since.elapsed() > Duration::from_secs(15) {
                let server = &turns.next().unwrap().server;
                println!("          NATS does not place streams, so {} is restarted", server.name);
                server.kill().await;
                server.start().await;
                since = Instant::now();
            }
            self.admin.create_stream(config.clone()).await?;
            anyhow::Ok(self.admin.delete_stream(&config.name).await?)
        })
        .await;
    }

    pub async fn delete_streams(&self) {
        for name in ["BERTH_STATE", QUEUE, RESULTS, AUDIT, JOURNAL] {
            let _ = self.admin.delete_stream(name).await;
        }
    }

    /// Waits until every server has a current replica of the event, result, audit and journal streams. With fewer
    /// replicas, erasing one disk could lose messages.
    ///
    /// On NATS 2.10 a replica sometimes stays behind after its server was cut off, until that server is restarted.
    pub async fn await_copies(&self) {
        for name in [QUEUE, RESULTS, AUDIT, JOURNAL] {
            let mut since = Instant::now();
            eventually("each server has a copy", async || {
                let cluster = self.admin.get_stream(name).await?.cached_info().cluster.clone().unwrap_or_default();
                anyhow::ensure!(cluster.replicas.len() == 2, "{name} has no leader");
                let Some(behind) = cluster.replicas.iter().find(|replica| !replica.current) else { return Ok(()) };
                if since.elapsed() > Duration::from_secs(30) {
                    println!("          NATS keeps a copy of {name} behind, so {} is restarted", behind.name);
                    self.nodes.iter().find(|node| node.server.name == behind.name).unwrap().server.kill().await;
                    since = Instant::now();
                }
                anyhow::bail!("{} is behind in {name}", behind.name)
            })
            .await;
        }
    }

    /// How many events the watcher has not yet acknowledged.
    pub async fn queued(&self) -> anyhow::Result<u64> {
        let consumer = self.admin.get_stream_no_info(QUEUE).await?.consumer_info("watcher").await?;
        Ok(consumer.num_pending + consumer.num_ack_pending as u64)
    }

    /// The ids of the events whose results are stored.
    pub async fn results(&self) -> anyhow::Result<BTreeSet<String>> {
        let (stream, mut ids) = (self.admin.get_stream(RESULTS).await?, BTreeSet::new());
        for sequence in 1..=stream.cached_info().state.last_sequence {
            // One call that times out must not start a long read all over again.
            let message = stream.get_raw_message(sequence).or_else(|_| stream.get_raw_message(sequence)).await?;
            let result: Value = serde_json::from_slice(&message.payload)?;
            ids.insert(text(&result["id"]).into());
        }
        Ok(ids)
    }
}
