//! A seeded simulation with fault injection. Two schedulers both believe that they lead. Their caches are stale, and
//! their writes are delayed, lost and repeated, while users and a provider that sometimes fails change the planes.

use std::collections::{BTreeMap, HashMap};

use berth_memory_plane::{Planes, key_of};
use berth_model::{Change, DnsLabel, Engine, Key, Kind, Op, Time, Write, kinds::*, well_known};
use chrono::TimeDelta;
use fastrand::Rng;
use serde_json::json;

use super::{planes_with_config, purpose};
use crate::{Scheduler, Task};

const SEEDS: u64 = 60;
const STEPS: usize = 1500;
/// Each purpose's name, maximum number of tenants per cluster, `maxClusters` and warm pool size.
const PURPOSES: [(&str, usize, Option<usize>, usize); 5] = [
    ("own", 1, None, 0),
    ("pooled", 1, Some(4), 2),
    ("three", 3, None, 0),
    ("few", 2, Some(2), 1),
    ("all", usize::MAX, None, 0),
];

/// One scheduler replica. It replaces a `Runner`, so that the simulation controls when it reads, plans and writes.
struct Leader {
    engine: Engine<Scheduler>,
    /// How many of the planes' changes its cache has seen or skipped.
    read: usize,
    /// The tasks that must be planned again. They are sorted, so that the same seed always gives the same run.
    dirty: BTreeMap<String, Task>,
    timers: HashMap<Task, Time>,
}

struct Simulation {
    rng: Rng,
    planes: Planes,
    leaders: [Leader; 2],
    /// The chains of writes that are in flight, each with the leader and the task that planned it.
    sent: Vec<(usize, Task, Vec<Write>)>,
    /// Whether an admin deletes clusters while the scheduler is using them.
    has_admin: bool,
    /// For each Exclusive cluster's uid, the first request that was bound to it. It must never get another.
    holders: HashMap<String, Tenant>,
    grants: usize,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mappings = PURPOSES.map(|(name, tenants, max_clusters, warm)| {
            let count = if [1, usize::MAX].contains(&tenants) { 0 } else { tenants };
            (
                name,
                purpose(
                    if tenants == 1 { "Exclusive" } else { "Shared" },
                    json!({"tenancyCount": count, "maxClusters": max_clusters, "warm": warm}),
                ),
            )
        });
        let strategy = ["Balanced", "Simple", "Random"][seed as usize % 3];
        let planes = planes_with_config(json!({"strategy": strategy, "purposeMappings": BTreeMap::from(mappings)}));
        let leaders = [(); 2].map(|()| {
            let mut engine = Engine::new(Scheduler);
            ["platform", "tenant"].into_iter().for_each(|plane| engine.apply(Change::synced(&DnsLabel::fixed(plane))));
            Leader { engine, read: 0, dirty: BTreeMap::new(), timers: HashMap::new() }
        });
        Self {
            rng: Rng::with_seed(seed),
            planes,
            leaders,
            sent: vec![],
            has_admin: seed % 2 == 1,
            holders: HashMap::new(),
            grants: 0,
        }
    }

    /// Gives a leader its next changes. Like the `state` stream, it may skip one that has been superseded.
    fn feed(&mut self, index: usize, count: usize) {
        let (leader, log) = (&mut self.leaders[index], self.planes.changes());
        for at in leader.read..log.len().min(leader.read.saturating_add(count)) {
            if self.rng.bool() || !log[at + 1..].iter().any(|later| key_of(later) == key_of(&log[at])) {
                leader.engine.apply(log[at].clone());
            }
            leader.read = at + 1;
        }
    }

    /// Plans one dirty task. Returns whether there was one.
    fn plan(&mut self, index: usize) -> bool {
        let (leader, now) = (&mut self.leaders[index], self.planes.now);
        leader.timers.extract_if(|_, due| *due <= now).for_each(|(task, _)| leader.engine.mark(task));
        leader.dirty.extend(std::iter::from_fn(|| leader.engine.next_dirty()).map(|task| (format!("{task:?}"), task)));
        let Some(name) = self.rng.choice(leader.dirty.keys()).cloned() else { return false };
        let task = leader.dirty.remove(&name).unwrap();
        let plan = leader.engine.plan(&task, now);
        leader.timers.extend(plan.recheck.map(|due| (task.clone(), due)));
        self.sent.extend(plan.chains.into_iter().map(|chain| (index, task.clone(), chain)));
        true
    }

    /// Simulates one call to a watcher: applies the writes at the start of a random chain that go to the same plane. If
    /// `is_faulty`, the call may be lost or repeated.
    fn deliver(&mut self, is_faulty: bool) {
        let Some(at) = self.rng.choice(0..self.sent.len()) else { return };
        let (index, task, mut chain) = self.sent.swap_remove(at);
        self.leaders[index].engine.mark(task.clone());
        match self.rng.u8(..10) {
            0 if is_faulty => return,
            1 if is_faulty => self.sent.push((index, task.clone(), chain.clone())),
            _ => {}
        }
        let rest = chain.split_off(chain.iter().take_while(|write| write.key.plane() == chain[0].key.plane()).count());
        for write in &chain {
            if !self.planes.admits(write) {
                return;
            }
            self.check_write(write);
            self.planes.write(write).unwrap();
            self.check_limits();
        }
        self.sent.extend((!rest.is_empty()).then_some((index, task, rest)));
    }

    fn check_write(&mut self, write: &Write) {
        match (write.key.kind(), &write.op) {
            (Kind::ClusterRequest, Op::Status(_, status)) => {
                let request = self.planes.get::<ClusterRequestSpec>(&write.key).unwrap();
                let granted = serde_json::from_value::<Option<Ref>>(status["cluster"].clone())
                    .unwrap()
                    .and_then(|cluster| cluster.cluster());
                assert!(
                    request.assigned_cluster().is_none() || request.assigned_cluster() == granted,
                    "{} changes its cluster",
                    request.key
                );
                let Some(key) = granted.filter(|_| request.assigned_cluster().is_none()) else { return };
                self.grants += 1;
                // An admin may delete the Cluster between the binding and the grant. The scheduler itself must never do
                // so.
                let cluster = self.planes.get::<ClusterSpec>(&key);
                assert!(
                    self.has_admin
                        || cluster
                            .is_some_and(|cluster| !cluster.meta.is_deleting() && cluster.binds(&request.tenant())),
                    "{key} is dying or not bound"
                );
            }
            (Kind::Cluster, Op::Patch(_, patch)) => {
                let cluster = self.planes.get::<ClusterSpec>(&write.key).unwrap();
                let grows = patch["metadata"]["finalizers"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|name| !cluster.meta.has_finalizer(name.as_str().unwrap()));
                assert!(!(grows && cluster.meta.is_deleting()), "{} gets a tenant while it is dying", cluster.key);
            }
            (Kind::Cluster, Op::Delete(_)) => {
                let cluster = self.planes.get::<ClusterSpec>(&write.key).unwrap();
                assert!(
                    !self.holders_of(cluster).any(|request| cluster.binds(&request.tenant())),
                    "{} is deleted under its tenant",
                    write.key
                );
            }
            (_, Op::Confirm(_) | Op::ConfirmGone(None)) => {}
            (_, op) => assert!(op.changes_object(), "the scheduler may not ask for {op:?}"),
        }
    }

    fn holders_of<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = &'a ClusterRequest> {
        self.planes
            .all::<ClusterRequestSpec>()
            .filter(|request| !request.meta.is_deleting() && request.assigned_cluster().as_ref() == Some(&cluster.key))
    }

    fn clusters(&self, purpose: &str) -> Vec<&Cluster> {
        self.planes.all::<ClusterSpec>().filter(|cluster| cluster.spec.purposes == [purpose]).collect()
    }

    fn check_limits(&mut self) {
        for (name, tenants, max_clusters, _) in PURPOSES {
            let clusters = self.clusters(name);
            assert!(
                max_clusters.is_none_or(|max_clusters| clusters.len() <= max_clusters),
                "{name} has {} clusters",
                clusters.len()
            );
            assert!(clusters.iter().all(|cluster| cluster.tenants().count() <= tenants), "{name} is overbooked");
            assert!(
                self.has_admin || clusters.iter().all(|cluster| self.holders_of(cluster).count() <= tenants),
                "{name} is granted too often"
            );
        }
        for cluster in self.planes.all::<ClusterSpec>().filter(|cluster| cluster.spec.tenancy == Tenancy::Exclusive) {
            for tenant in cluster.tenants() {
                assert_eq!(
                    *self.holders.entry(cluster.meta.uid.clone()).or_insert(tenant.clone()),
                    tenant,
                    "{} is handed out again",
                    cluster.key
                );
            }
        }
    }

    fn act_as_user(&mut self) {
        let requests: Vec<Key> = self.planes.all::<ClusterRequestSpec>().map(|request| request.key.clone()).collect();
        let clusters: Vec<Key> = [self.clusters("own"), self.clusters("three")]
            .concat()
            .into_iter()
            .map(|cluster| cluster.key.clone())
            .collect();
        match self.rng.u8(..10) {
            0..=2 => self.rng.choice(requests).into_iter().for_each(|key| self.planes.delete(&key)),
            3 if self.has_admin => self.rng.choice(clusters).into_iter().for_each(|key| self.planes.delete(&key)),
            _ => {
                let plane = DnsLabel::fixed(if self.rng.bool() { "platform" } else { "tenant" });
                let key =
                    Key::new(&plane, Kind::ClusterRequest, "default", &format!("r{}", self.planes.changes().len()))
                        .unwrap();
                self.planes.create(&key, &json!({"spec": {"purpose": self.rng.choice(PURPOSES).unwrap().0}}));
            }
        }
    }

    /// Makes a worker's next write to one random cluster. Returns false if no cluster needs a write.
    fn act_as_provider(&mut self, is_faulty: bool) -> bool {
        let fails = is_faulty && self.rng.u8(..5) == 0;
        let step = |cluster: &Cluster| match (
            cluster.meta.is_deleting(),
            cluster.meta.has_finalizer(well_known::PROVIDER_FINALIZER),
        ) {
            (true, true) if cluster.meta.finalizers.len() == 1 => Some(json!({"metadata": {"finalizers": []}})),
            (false, false) => {
                Some(json!({"metadata": {"finalizers": cluster.finalizers_with(well_known::PROVIDER_FINALIZER)}}))
            }
            (false, true) if !cluster.is_ready() => {
                Some(json!({"status": {"observedGeneration": 1, "phase": if fails { "Error" } else { "Ready" }}}))
            }
            _ => None,
        };
        let steps: Vec<_> =
            self.planes.all().filter_map(|cluster| Some((cluster.key.clone(), step(cluster)?))).collect();
        self.rng.choice(steps).map(|(key, patch)| self.planes.patch(&key, &patch)).is_some()
    }

    fn run_with_faults(&mut self) {
        for _ in 0..STEPS {
            let leader = self.rng.usize(..2);
            match self.rng.u8(..100) {
                0..=3 => self.act_as_user(),
                4..=9 => _ = self.act_as_provider(true),
                10..=11 => self.planes.now += TimeDelta::seconds(self.rng.i64(0..8)),
                // The second leader reads less, so its cache is often far behind.
                12..=29 => self.feed(leader, [8, 2][leader]),
                30..=74 => _ = self.plan(leader),
                _ => self.deliver(true),
            }
        }
    }

    /// Runs without faults until nothing is left to do, waking tasks only as the runtime would.
    fn settle(&mut self) {
        for _ in 0..100_000 {
            (0..2).for_each(|leader| self.feed(leader, usize::MAX));
            if !self.sent.is_empty() {
                self.deliver(false);
            } else if !(self.plan(0) || self.plan(1) || self.act_as_provider(false)) {
                let Some(due) = self.leaders.iter().flat_map(|leader| leader.timers.values()).min() else { return };
                self.planes.now = *due;
            }
        }
        panic!("it does not converge");
    }

    fn check_settled(&mut self) {
        for (name, tenants, max_clusters, warm) in PURPOSES {
            let clusters = self.clusters(name);
            let is_full = max_clusters == Some(clusters.len())
                && clusters.iter().all(|cluster| cluster.tenants().count() == tenants);
            for request in self.planes.all::<ClusterRequestSpec>().filter(|request| request.spec.purpose == name) {
                let bound: Vec<Key> = clusters
                    .iter()
                    .filter(|cluster| cluster.binds(&request.tenant()))
                    .map(|cluster| cluster.key.clone())
                    .collect();
                let is_reported_lost = self.has_admin && bound.is_empty() && request.status.reason() == "ClusterLost";
                assert!(
                    is_reported_lost || bound == Vec::from_iter(request.assigned_cluster()),
                    "{} is bound to {bound:?}",
                    request.key
                );
                assert!(
                    !request.meta.is_deleting() && (request.assigned_cluster().is_some() || is_full),
                    "{} is stuck",
                    request.key
                );
            }
            let spare = clusters.iter().filter(|cluster| cluster.is_warm()).count();
            assert_eq!(
                spare,
                warm.min(max_clusters.unwrap_or(usize::MAX) - (clusters.len() - spare)),
                "the pool of {name}"
            );
            for cluster in clusters.iter().filter(|cluster| !cluster.is_warm()) {
                assert_eq!(
                    self.holders_of(cluster).filter(|request| cluster.binds(&request.tenant())).count(),
                    cluster.tenants().count().max(1),
                    "unused: {cluster:?}"
                );
            }
        }
        assert_eq!(self.planes.garbled().next(), None);
        // Plan every task again. A write now would mean that a change had failed to mark a task as dirty.
        self.leaders[0].engine.apply(Change::synced(&DnsLabel::platform()));
        while self.plan(0) {}
        assert!(self.sent.is_empty(), "it still plans {:?}", self.sent);
    }
}

#[test]
fn it_never_overbooks_converges_and_then_plans_nothing() {
    let mut grants = 0;
    for seed in 0..std::env::var("BERTH_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        simulation.run_with_faults();
        grants += simulation.grants;
        simulation.settle();
        simulation.check_settled();

        let requests: Vec<Key> =
            simulation.planes.all::<ClusterRequestSpec>().map(|request| request.key.clone()).collect();
        requests.iter().for_each(|key| simulation.planes.delete(key));
        simulation.settle();
        simulation.check_settled();
        assert!(simulation.planes.all::<ClusterSpec>().all(Cluster::is_warm));
    }
    assert!(grants > 5 * SEEDS as usize, "only {grants} grants were made under faults");
}
