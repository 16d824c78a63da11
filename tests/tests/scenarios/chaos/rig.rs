//! The installation under test: two replicas of each service, a plane, two real clusters, a stand-in driver that
//! simulates many more, and Docker for clusters with nodes.

use std::{cell::RefCell, net::Ipv4Addr, path::PathBuf, rc::Rc, time::Duration};

use berth_tests::*;
use futures::future::{OptionFuture, join_all};
use tokio::sync::RwLock;

use super::{
    bus::Bus,
    check::{MOST_CLUSTERS, PODS, TENANCY_COUNT},
    machine::{Disk, Process},
    network::Network,
    nodes::Nodes,
};

/// The names of the two real clusters that are imported.
pub const SITES: [&str; 2] = ["a", "b"];
/// The stand-in driver's hook. It logs what the driver really makes and destroys, and takes long enough to be
/// interrupted. It hangs for as long as the file `own.hung` exists.
const HOOK: &str = r#"mkdir -p "$0.made"; sleep 0.3
while [[ -f $0.hung ]]; do sleep 0.2; done
case $1 in
  ensure) if mkdir "$0.made/$BERTH_CLUSTER" 2>/dev/null; then echo "made $BERTH_CLUSTER" >>"$0.changes"; fi ;;
  delete) if rmdir "$0.made/$BERTH_CLUSTER" 2>/dev/null; then echo "destroyed $BERTH_CLUSTER" >>"$0.changes"; fi ;;
esac"#;

pub struct Rig {
    pub plane: Plane,
    pub targets: [Target; 2],
    pub driver: StandIn,
    pub bus: Bus,
    /// The proxy between the watchers and the plane.
    pub link: Proxy,
    pub disk: Option<Disk>,
    /// Every process except the NATS servers.
    processes: RefCell<Vec<Rc<Process>>>,
    /// Locked for writing from a backup until its restore, so that the workload makes no space meanwhile. Berth would
    /// keep such a space as an orphan, and the run would report it as left over.
    pub rewinding: RwLock<()>,
    pub berth: Berth,
    /// `None` if the tests may not use Docker. It is declared after `berth` and so dropped after it. Otherwise a worker
    /// could restart the containers that it removes.
    pub nodes: Option<Nodes>,
    /// Set if the NATS servers and the services run in containers.
    pub network: Option<Network>,
}

impl Rig {
    pub async fn start() -> Self {
        let network = std::env::var_os("BERTH_CHAOS_CONTAINERS").map(|_| Network::create());
        let (image, berth) = (if network.is_some() { None } else { image().await }, Berth::unstarted());
        let (host, workers) = network.as_ref().map_or((Ipv4Addr::LOCALHOST, 2), |network| (network.gateway, 8));
        let bus = Bus::start(&berth, network.as_ref()).await;
        let disk = Disk::mount(&berth.folder.join("planes/platform")).await;
        berth.ok(&format!("up --replicas 2 --workers {workers}")).await;
        let plane = berth.plane("platform").await;
        let import = |site| Target::import_at(&berth, site, "--purpose hosted", host);
        let (a, b) = tokio::join!(import(SITES[0]), import(SITES[1]));
        let driver = StandIn::install(&berth, &plane, "own").await;
        driver.prints(&berth.read(berth.scratch.path().join(SITES[0])));
        driver.hook(HOOK);
        plane
            .purposes(json!({
                "own": purpose("own", "Exclusive", json!({"warm": 1, "maxClusters": MOST_CLUSTERS})),
                "few": purpose("own", "Shared", json!({"tenancyCount": TENANCY_COUNT})),
                "hosted": purpose("import", "Shared", json!({"maxClusters": SITES.len()})),
            }))
            .await;
        let nodes = OptionFuture::from(image.map(|image| Nodes::install(&plane, image))).await;
        plane.let_everyone("kiosk-edit").await;
        plane.apply_all([account("team", &["ana"], json!({})), quota("team", json!({"pods": PODS}))]).await;
        plane.phase(Kind::AccountQuota, "team", "Enforced").await;
        let (link, processes, rewinding) =
            (Proxy::at(host, &plane.login.server).await, RefCell::default(), RwLock::default());
        let rig = Self { plane, targets: [a, b], driver, bus, link, disk, processes, rewinding, berth, nodes, network };
        rig.take_over().await;
        rig
    }

    /// The folders of the plane's servers, and then of the targets'.
    pub fn stores(&self) -> [PathBuf; 3] {
        ["planes/platform/server", "clusters/a", "clusters/b"].map(|folder| self.berth.folder.join(folder))
    }

    /// Call this after `berth up`. It records how each process was started, so that the test can restart it, and routes
    /// the watchers to the plane through the proxy `link`.
    pub async fn take_over(&self) {
        let places = [self.berth.folder.join("run")].into_iter().chain(self.stores()).zip(["", "", "a-", "b-"]);
        let running = places.flat_map(|(folder, prefix)| Process::running_in(&folder, prefix));
        let mut processes: Vec<Rc<Process>> = Vec::new();
        for process in running {
            let is_service = ["watcher", "scheduler", "access-granter", "tenancy", "provider"]
                .iter()
                .any(|name| process.name.starts_with(name));
            processes.push(Rc::new(match self.network.as_ref().filter(|_| is_service) {
                Some(network) => {
                    process.kill().await;
                    process.inside(network, self.berth.scratch.path())
                }
                None => process,
            }));
        }
        let is_new = |old: &Rc<Process>| processes.iter().all(|new| new.name != old.name);
        let stopped: Vec<_> = self.processes().into_iter().filter(is_new).collect();
        processes.extend(stopped);
        processes.sort_by(|a, b| a.name.cmp(&b.name));

        let file = self.berth.folder.join("services/watcher-platform/kubeconfig");
        let routed =
            self.link.route(&Login::parse(self.berth.read(&file).as_bytes()).unwrap()).to_yaml("platform", "watcher");
        assert_says(&routed, &self.link.address);
        berth_host::files::write(&file, routed).unwrap();
        for watcher in processes.iter().filter(|process| process.name.starts_with("watcher")) {
            watcher.kill().await;
        }
        processes.iter().for_each(|process| process.is_held.set(false));
        self.processes.replace(processes);
    }

    pub fn processes(&self) -> Vec<Rc<Process>> {
        self.processes.borrow().clone()
    }

    pub fn process(&self, name: &str) -> Rc<Process> {
        self.processes().into_iter().find(|process| process.name == name).unwrap()
    }

    /// Starts whatever has stopped and is not held, as a supervisor would.
    pub async fn supervise(&self) {
        loop {
            let processes = self.processes();
            let all = processes.iter().map(|process| &**process).chain(self.bus.nodes.iter().map(|node| &node.server));
            join_all(all.filter(|process| !process.is_held.get() && !process.is_running()).map(Process::start)).await;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // `berth down` would wait for a paused process.
        self.processes().iter().for_each(|process| process.signal(Signal::KILL));
        if let Some(kept) = std::env::var_os("BERTH_CHAOS_KEEP").filter(|_| std::thread::panicking()) {
            let _ = std::process::Command::new("cp").arg("-rT").arg(self.berth.folder.join("logs")).arg(kept).status();
        }
    }
}
