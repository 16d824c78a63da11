//! A seeded workload under faults, and a checker for its history. `make chaos` does a long run of it.

mod aftermath;
mod audit;
mod bus;
mod check;
mod etcd;
mod faults;
pub mod machine;
mod network;
mod nodes;
mod rig;
mod snapshots;
mod workload;

use std::{cell::RefCell, collections::BTreeSet, fmt::Write as _, time::Duration};

use berth_tests::*;
use check::Seen;
use etcd::Record;
use futures::future::join_all;
use rig::Rig;
use tokio::time::Instant;
use workload::Workload;

/// A run's history as it grows.
struct Log {
    started: Instant,
    history: RefCell<Vec<(Duration, Seen)>>,
    /// The time and the etcd key of the last write to the plane or a target.
    written: RefCell<(Instant, String)>,
}

impl Log {
    fn push(&self, seen: Seen) {
        self.history.borrow_mut().push((self.started.elapsed(), seen));
    }

    fn fault(&self, fault: String) {
        println!("{:>6.1} s  {fault}", self.started.elapsed().as_secs_f64());
        self.push(Seen::Fault(fault));
    }

    fn record(&self, is_plane: bool, record: Record) {
        if let Record::Put(key, _) | Record::Removed(key) = &record {
            self.written.replace((Instant::now(), key.clone()));
        }
        if is_plane {
            self.push(Seen::Plane(record));
        }
    }

    fn steps(&self) -> Vec<Seen> {
        self.history.borrow().iter().map(|(_, seen)| seen.clone()).collect()
    }

    fn last_write(&self) -> (Instant, String) {
        self.written.borrow().clone()
    }

    /// One line for each step, for whoever looks into a failure.
    fn text(&self) -> String {
        let mut text = String::new();
        for (time, seen) in &*self.history.borrow() {
            let _ = match seen {
                Seen::Plane(Record::Put(key, object)) => writeln!(text, "{time:.3?} {key} {object}"),
                Seen::Fault(fault) => writeln!(text, "{time:.3?} fault: {fault}"),
                other => writeln!(text, "{time:.3?} {other:?}"),
            };
        }
        text
    }
}

fn setting(name: &str) -> Option<Vec<u64>> {
    let number = |word: &str| word.parse().unwrap_or_else(|_| panic!("{name} must hold numbers, not {word:?}"));
    let numbers: Vec<u64> = std::env::var(name).ok()?.replace(',', " ").split_whitespace().map(number).collect();
    assert!(!numbers.is_empty(), "{name} must hold numbers, and is empty");
    Some(numbers)
}

#[tokio::test]
async fn nothing_is_lost_or_doubled_under_faults() {
    let faults = setting("BERTH_CHAOS_FAULTS").map_or(faults::EACH.len(), |faults| faults[0] as usize);
    // The limit on the time to become quiet means little while other tests load the machine, so only `make chaos` sets
    // a tight one.
    let limit = setting("BERTH_CHAOS_QUIET").map_or(PATIENCE, |seconds| Duration::from_secs(seconds[0]));
    for seed in setting("BERTH_CHAOS_SEEDS").unwrap_or(vec![1]) {
        let rig = Rig::start().await;
        println!("seed {seed}: {faults} faults on NATS {}", rig.bus.version);
        let (started, written) = (Instant::now(), (Instant::now(), String::new()).into());
        let log = &Log { started, history: RefCell::default(), written };
        let stores = rig.stores().into_iter().enumerate();
        let found = tokio::select! {
            found = run(&rig, log, seed, faults, limit) => found,
            _ = join_all(stores.map(|(n, folder)| etcd::follow(folder, move |record| log.record(n == 0, record)))) => unreachable!(),
            () = rig.supervise() => unreachable!(),
        };
        std::fs::write(rig.berth.folder.join("logs/history"), log.text()).unwrap();
        assert!(found.is_empty(), "seed {seed}: {found:#?}");
    }
}

async fn run(rig: &Rig, log: &Log, seed: u64, faults: usize, limit: Duration) -> BTreeSet<String> {
    let (mut rng, mut found) = (fastrand::Rng::with_seed(seed), BTreeSet::new());
    let workload = Workload { rig, log, tokens: RefCell::default() };
    tokio::select! {
        () = workload.run(rng.fork()) => unreachable!(),
        () = faults::inject(rig, log, rng.fork(), faults) => {}
    }

    let mut tokens = (0, 0);
    match aftermath::await_quiet(log, limit, async || aftermath::unfinished(rig).await).await {
        Err(problems) => found.extend(problems.into_iter().map(|problem| format!("not quiet: {problem}"))),
        Ok(took) => {
            println!("quiet {took:.1?} after the last fault");
            if let Some(nodes) = &rig.nodes
                && tokio::time::timeout(PATIENCE, nodes.run_pod(rig, log)).await.is_err()
            {
                found.insert("no pod runs on the cluster with a node".into());
            }
            tokens = aftermath::try_tokens(&workload).await;
            aftermath::release(rig).await;
            aftermath::destroy_unmanaged(rig, log).await;
            let left = aftermath::await_quiet(log, PATIENCE, async || aftermath::test_clusters(rig).await).await;
            found.extend(left.err().into_iter().flatten().map(|left| format!("left over: {left}")));
        }
    }
    log.push(Seen::Results(eventually("the results are read", async || rig.bus.results().await).await));
    rig.berth.read("drivers/own.changes").lines().for_each(|line| log.push(Seen::Driver(line.into())));
    let history = log.steps();
    found.extend(check::violations(&history));
    found.extend(audit::check(rig, log).await);
    for file in berth_host::files::entries(&rig.berth.folder.join("logs")) {
        found.extend(rig.berth.read(&file).lines().filter(|line| line.contains("panicked at")).map(String::from));
    }

    let count = |is_counted: fn(&Seen) -> bool| history.iter().filter(|seen| is_counted(seen)).count();
    let work = [
        (count(|seen| matches!(seen, Seen::Plane(_))), "writes"),
        (count(|seen| matches!(seen, Seen::Acknowledged(_))), "acknowledged events"),
        (count(|seen| matches!(seen, Seen::Driver(line) if line.starts_with("made"))), "clusters"),
        (count(|seen| matches!(seen, Seen::Pods(_))), "pods"),
        (tokens.0 + tokens.1, "tokens"),
    ];
    if let Some(network) = &rig.network {
        println!("across {} containers", network.members().len());
    }
    println!("a pod was seen to run on a real node {} times", count(|seen| matches!(seen, Seen::PodRan)));
    println!(
        "checked {}; {} tokens are refused",
        work.map(|(count, what)| format!("{count} {what}")).join(", "),
        tokens.1
    );
    if found.is_empty() {
        found.extend(
            work.iter().filter(|(count, _)| *count == 0).map(|(_, what)| format!("the run proves nothing: no {what}")),
        );
    }
    found
}
