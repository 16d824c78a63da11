//! The faults, and their seeded schedule.

use std::time::Duration;

use berth_host::files;
use berth_tests::*;
use fastrand::Rng;
use futures::future::join_all;
use tokio::{process::Command, time::sleep};

use super::{
    Log,
    check::Seen,
    machine::Process,
    rig::{Rig, SITES},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    Pause,
    CutLink,
    SilentLink,
    /// An imported cluster's servers stop, for longer than a probe waits.
    HangTarget,
    /// Every call of the driver hangs.
    HangDriver,
    /// The container of a cluster with a node is killed.
    KillContainer,
    PauseContainer,
    /// One NATS server comes back with an empty disk.
    LoseNode,
    FillDisk,
    RestartPlane,
    RestorePlane,
    DeleteBus,
    RollBackBus,
    /// A container loses its network. Only a run across containers has this fault, and such a run has no other.
    Unplug,
}

use Fault::*;

/// Every fault except `Unplug`. A run injects these first, and a longer run adds those in `MORE`.
pub const EACH: [Fault; 14] = [
    Kill,
    Pause,
    CutLink,
    SilentLink,
    HangTarget,
    HangDriver,
    KillContainer,
    PauseContainer,
    LoseNode,
    FillDisk,
    RestartPlane,
    RestorePlane,
    DeleteBus,
    RollBackBus,
];
/// Further instances of the faults that have many victims to choose from.
const MORE: [Fault; 12] =
    [Kill, Kill, Kill, Kill, Kill, Pause, Pause, Pause, Pause, SilentLink, HangTarget, KillContainer];

impl Fault {
    /// Whether it may overlap with another fault.
    fn is_local(self) -> bool {
        matches!(
            self,
            Unplug | Kill | Pause | CutLink | SilentLink | HangTarget | HangDriver | KillContainer | PauseContainer
        )
    }
}

/// Injects `count` faults, and ends each of them. Up to three local faults run at the same time.
pub async fn inject(rig: &Rig, log: &Log, mut rng: Rng, count: usize) {
    let mut faults: Vec<Fault> = EACH.into_iter().chain(MORE.repeat(3)).cycle().take(count).collect();
    if rig.network.is_some() {
        faults.fill(Unplug);
    }
    rng.shuffle(&mut faults);
    while let Some(fault) = faults.pop() {
        let others: Vec<Fault> = faults.extract_if(.., |other| fault.is_local() && other.is_local()).take(2).collect();
        // Pause between rounds, so that work is under way when the next fault hits.
        let caught_up = until("the events are applied", async || rig.bus.queued().await.is_ok_and(|queued| queued < 3));
        let _ = tokio::time::timeout(Duration::from_secs(15), caught_up).await;
        sleep(millis(&mut rng, 1000..4000)).await;
        let round = [fault].into_iter().chain(others).enumerate();
        join_all(round.map(|(position, fault)| Injection { rig, log, rng: rng.fork(), position }.run(fault))).await;
    }
}

fn millis(rng: &mut Rng, range: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}

struct Injection<'a> {
    rig: &'a Rig,
    log: &'a Log,
    rng: Rng,
    /// The fault's index among those of its round. The higher it is, the later the fault may start.
    position: usize,
}

impl Injection<'_> {
    async fn run(mut self, fault: Fault) {
        let (rig, log) = (self.rig, self.log);
        self.sleep_within(0..1 + 1500 * self.position as u64).await;
        let (processes, nodes) = (rig.processes(), &rig.bus.nodes);
        let say = |victim: &str| log.fault(format!("{fault:?} {victim}"));
        let node = &nodes[self.rng.usize(..nodes.len())];
        match fault {
            Kill | Pause => {
                // Berth's own services are hit more often than the servers around them.
                let is_server =
                    |process: &Process| ["a-", "b-", "platform-"].iter().any(|start| process.name.starts_with(start));
                let others =
                    processes.iter().flat_map(|process| vec![&**process; if is_server(process) { 1 } else { 3 }]);
                let all: Vec<&Process> = others.chain(nodes.iter().flat_map(|node| [&node.server; 2])).collect();
                let victim = all[self.rng.usize(..all.len())];
                say(&victim.name);
                if fault == Kill {
                    self.keep_down(&[victim], 0..7000, async || ()).await;
                } else {
                    // Pause it for long enough that the other replicas take its work over.
                    victim.signal(Signal::STOP);
                    self.sleep_within(7000..14_000).await;
                    victim.signal(Signal::CONT);
                }
            }
            CutLink | SilentLink => {
                let bus: Vec<&Proxy> = nodes.iter().map(|node| &node.link).collect();
                let (name, links) = match self.rng.usize(..5) {
                    0 => ("to the bus", bus),
                    1 => ("to one NATS server", vec![&node.link]),
                    2 => ("to the plane", vec![&rig.link]),
                    site => ("to a target", vec![&rig.targets[site - 3].proxy]),
                };
                say(name);
                links.iter().for_each(|link| if fault == CutLink { link.cut() } else { link.fall_silent() });
                self.sleep_within(2000..12_000).await;
                links.iter().for_each(|link| link.pass());
            }
            Unplug => {
                let network = rig.network.as_ref().unwrap();
                // Each position in a round picks from its own group, so that no two pick the same victim. The groups
                // are the NATS servers, the other services, and the workers.
                let group = |member: &str| {
                    usize::from(!member.starts_with("nats")) + usize::from(member.starts_with("provider"))
                };
                let members: Vec<String> =
                    network.members().into_iter().filter(|member| group(member) == self.position).collect();
                let victim = &members[self.rng.usize(..members.len())];
                say(victim);
                network.unplug(victim).await;
                self.sleep_within(2000..16_000).await;
                network.plug_in(victim).await;
            }
            HangTarget => {
                let site = SITES[self.rng.usize(..SITES.len())];
                say(site);
                let servers = processes.iter().filter(|process| process.name.starts_with(&format!("{site}-")));
                servers.clone().for_each(|server| server.signal(Signal::STOP));
                self.sleep_within(12_000..18_000).await;
                servers.for_each(|server| server.signal(Signal::CONT));
            }
            HangDriver => {
                say("");
                let mark = rig.berth.folder.join("drivers/own.hung");
                files::write(&mark, "").unwrap();
                self.sleep_within(8000..18_000).await;
                files::remove(&mark).unwrap();
            }
            KillContainer | PauseContainer => {
                let Some(clusters) = &rig.nodes else { return };
                // Wait for a container, since there is none between a release and the next request.
                let find = async || clusters.containers().pop().ok_or("there is none");
                let container = eventually("a cluster with a node exists", find).await;
                say(&container);
                // These fail if the cluster is removed meanwhile, or another fault has hit it.
                let docker = async |verb: &str| drop(Command::new("docker").args([verb, &container]).output().await);
                docker(if fault == KillContainer { "kill" } else { "pause" }).await;
                if fault == PauseContainer {
                    self.sleep_within(12_000..18_000).await;
                    docker("unpause").await;
                }
            }
            LoseNode => {
                say(&node.server.name);
                rig.bus.await_copies().await;
                self.keep_down(&[&node.server], 2000..6000, async || node.erase()).await;
            }
            FillDisk => {
                let etcd = rig.process("platform-etcd");
                let (disk, server) = if self.rng.bool() { (&node.disk, &node.server) } else { (&rig.disk, &*etcd) };
                let Some(disk) = disk else { return skip("filling a disk needs the right to mount") };
                say(&server.name);
                disk.fill().await;
                self.sleep_within(3000..8000).await;
                disk.free();
                // NATS turns JetStream off when its disk is full, until it is restarted.
                server.kill().await;
            }
            RestartPlane => {
                say("");
                let servers = processes.iter().filter(|process| process.name.starts_with("platform-"));
                self.keep_down(&servers.map(|server| &**server).collect::<Vec<_>>(), 0..3000, async || ()).await;
            }
            RestorePlane => {
                say("");
                self.restore().await;
            }
            DeleteBus if self.rng.bool() => {
                say("stream by stream");
                self.record_results().await;
                rig.bus.delete_streams().await;
                log.push(Seen::BusLost);
            }
            DeleteBus | RollBackBus => {
                say("");
                let servers: Vec<&Process> = nodes.iter().map(|node| &node.server).collect();
                if fault == RollBackBus {
                    servers.iter().for_each(|server| server.signal(Signal::STOP));
                    join_all(nodes.iter().map(|node| node.copy("store", "earlier"))).await;
                    servers.iter().for_each(|server| server.signal(Signal::CONT));
                    self.sleep_within(2000..6000).await;
                }
                self.record_results().await;
                let replace = async || match fault {
                    RollBackBus => drop(join_all(nodes.iter().map(|node| node.copy("earlier", "store"))).await),
                    _ => nodes.iter().for_each(|node| node.erase()),
                };
                self.keep_down(&servers, 0..2000, replace).await;
                log.push(Seen::BusLost);
                rig.bus.await_cluster().await;
            }
        }
    }

    async fn sleep_within(&mut self, range: std::ops::Range<u64>) {
        sleep(millis(&mut self.rng, range)).await;
    }

    /// Kills the victims and runs `meanwhile`. After a random number of milliseconds in `time`, lets the test's
    /// supervisor restart them.
    async fn keep_down(&mut self, victims: &[&Process], time: std::ops::Range<u64>, meanwhile: impl AsyncFnOnce()) {
        victims.iter().for_each(|victim| victim.is_held.set(true));
        join_all(victims.iter().map(|victim| victim.kill())).await;
        meanwhile().await;
        self.sleep_within(time).await;
        victims.iter().for_each(|victim| victim.is_held.set(false));
    }

    /// Records the events' results before the bus is lost, so that the loss excuses only the events that were still
    /// queued.
    async fn record_results(&self) {
        self.log.push(Seen::Results(eventually("the results are read", async || self.rig.bus.results().await).await));
    }

    async fn restore(&mut self) {
        let (rig, berth) = (self.rig, &self.rig.berth);
        let _rewinding = rig.rewinding.write().await;
        let works = async |arguments: &str| {
            let output = berth.command(arguments).output().await.unwrap();
            output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into_owned())
        };
        eventually("the backup is made", async || works("backup plane.backup").await).await;
        self.sleep_within(1000..4000).await;
        let is_target_server = |name: &str| name.starts_with("a-") || name.starts_with("b-");
        rig.processes().iter().for_each(|process| process.is_held.set(!is_target_server(&process.name)));
        if let Err(error) = works("restore plane.backup --yes").await {
            assert_says(error, "Run `berth up`");
            eventually("Berth is up", async || works("up").await).await;
        }
        std::fs::remove_file(berth.scratch.path().join("plane.backup")).unwrap();
        self.log.push(Seen::Restore);
        rig.take_over().await;
    }
}
