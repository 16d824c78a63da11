//! The planner alone, against planes in memory.

mod node_access;
mod simulation;
mod world;

use berth_model::{Change, DnsLabel, Engine, Key, Kind, Meta, Write, kinds::*, well_known};
use chrono::TimeDelta;
use serde_json::{Value, json};
use world::World;

use crate::{Scheduler, Task};

fn purpose(tenancy: &str, mut more: Value) -> Value {
    more["template"] = json!({"spec": {"profile": "p", "tenancy": tenancy}});
    more
}

/// One leader with a fresh cache.
struct Bench {
    world: World,
    engine: Engine<Scheduler>,
    read: usize,
    /// Which writes the plane refuses.
    refuses: fn(&Write) -> bool,
}

impl Bench {
    fn new(config: Value) -> Self {
        let mut bench = Self { world: World::default(), engine: Engine::new(Scheduler), read: 0, refuses: |_| false };
        bench.world.configure(config);
        bench.engine.apply(Change::synced(&DnsLabel::platform()));
        bench
    }

    fn request(&mut self, namespace: &str, name: &str, metadata: Value) -> Key {
        let key = Key::platform(Kind::ClusterRequest, namespace, name).unwrap();
        self.world.create(&key, json!({"metadata": metadata, "spec": {"purpose": "p"}}));
        key
    }

    /// Plans and writes until nothing is dirty. Returns how many writes were made, and how many plans.
    fn settle(&mut self) -> (usize, usize) {
        let (mut writes, mut plans) = (0, 0);
        loop {
            self.world.log[self.read..].iter().for_each(|(_, change)| self.engine.apply(change.clone()));
            self.read = self.world.log.len();
            let tasks: Vec<Task> = std::iter::from_fn(|| self.engine.next_dirty()).collect();
            if tasks.is_empty() {
                return (writes, plans);
            }
            plans += tasks.len();
            for chain in tasks.iter().flat_map(|task| self.engine.plan(task, self.world.now).chains).collect::<Vec<_>>()
            {
                for write in &chain {
                    if (self.refuses)(write) {
                        write.on_behalf_of.iter().for_each(|key| self.engine.set_refusal(key, Some("no")));
                        break;
                    } else if !self.world.admits(write) {
                        break;
                    }
                    self.world.perform(write);
                    writes += 1;
                }
            }
        }
    }

    fn pass(&mut self, seconds: i64) {
        self.world.now += TimeDelta::seconds(seconds);
        self.engine.apply(Change::synced(&DnsLabel::platform()));
        self.settle();
    }

    fn cluster_of(&self, request: &Key) -> Option<Key> {
        self.world.get::<ClusterRequestSpec>(request)?.committed()
    }

    fn clusters(&self) -> Vec<&Cluster> {
        self.world.all().collect()
    }
}

#[test]
fn a_burst_costs_two_writes_a_request_and_one_a_cluster_and_an_event_costs_the_same_in_any_fleet() {
    let cost = |fleet: usize| {
        let mut bench = Bench::new(json!({"purposeMappings": {"p": purpose("Shared", json!({"tenancyCount": 20}))}}));
        bench.settle();
        (0..fleet).for_each(|n| drop(bench.request("a", &format!("r{n}"), json!({}))));
        assert_eq!(bench.settle().0, 2 * fleet + fleet / 20);
        bench.request("a", "one-more", json!({}));
        bench.settle()
    };
    assert_eq!(cost(40), cost(400));
}

#[test]
fn scope_and_selectors_limit_what_is_seen() {
    let requests = json!({"matchLabels": {"ours": "yes"}});
    for (scope, shares) in [("Cluster", true), ("Namespaced", false)] {
        let mut bench = Bench::new(
            json!({"scope": scope, "selectors": {"requests": requests}, "purposeMappings": {"p": purpose("Shared", json!({}))}}),
        );
        let [a, b] = ["a", "b"].map(|namespace| bench.request(namespace, "r", json!({"labels": {"ours": "yes"}})));
        let other = bench.request("a", "other", json!({}));
        bench.settle();
        assert_eq!(bench.cluster_of(&a).unwrap() == bench.cluster_of(&b).unwrap(), shares);
        assert!(bench.world.get::<ClusterRequestSpec>(&other).unwrap().meta.finalizers.is_empty());
    }
}

#[test]
fn each_strategy_picks_its_own_way() {
    let spread = |strategy: &str| {
        let mut bench =
            Bench::new(json!({"strategy": strategy, "purposeMappings": {"p": purpose("Shared", json!({}))}}));
        for name in ["c", "a", "b"] {
            bench.world.create(
                &Key::platform(Kind::Cluster, "x", name).unwrap(),
                json!({"spec": {"profile": "p", "tenancy": "Shared", "purposes": ["p"]}}),
            );
        }
        (0..30).for_each(|n| drop(bench.request("a", &format!("r{n}"), json!({}))));
        bench.settle();
        bench.clusters().iter().map(|cluster| cluster.tenants().count()).collect::<Vec<_>>()
    };
    assert_eq!((spread("Balanced"), spread("Simple")), (vec![10, 10, 10], vec![30, 0, 0]));
    assert!(spread("Random") != [10, 10, 10] && !spread("Random").contains(&0));
}

#[test]
fn a_missing_or_unreadable_request_keeps_its_cluster() {
    let mut bench = Bench::new(json!({"purposeMappings": {"p": purpose("Exclusive", json!({}))}}));
    let request = bench.request("a", "r", json!({}));
    bench.settle();
    for change in [Change::Garbled(request.clone()), Change::Deleted(request, Meta::default())] {
        bench.engine.apply(change);
        assert_eq!(bench.settle().0, 0);
    }
    assert_eq!(bench.clusters()[0].tenants().count(), 1);
}

#[test]
fn ignore_suspends_a_request_but_not_beyond_the_max_ttl() {
    let mut bench = Bench::new(json!({"purposeMappings": {"p": purpose("Exclusive", json!({"maxTTL": "1h"}))}}));
    let request = bench.request("a", "r", json!({"annotations": {well_known::TTL: "1m"}}));
    bench.settle();
    bench.world.patch(&request, &json!({"metadata": {"annotations": {well_known::OPERATION: "ignore"}}}));
    bench.pass(3599);
    assert!(bench.cluster_of(&request).is_some());
    bench.pass(1);
    assert!(bench.cluster_of(&request).is_none() && bench.clusters().is_empty());
}

#[test]
fn a_refused_cluster_holds_up_no_other_request_under_a_limit() {
    let mut bench = Bench::new(json!({"purposeMappings": {"p": purpose("Exclusive", json!({"maxClusters": 3}))}}));
    bench.refuses = |write| write.key.kind() == Kind::Cluster && write.key.namespace() == "bad";
    let (bad, good) = (bench.request("bad", "r", json!({})), bench.request("good", "r", json!({})));
    bench.settle();
    assert!(bench.cluster_of(&good).is_some());
    assert_eq!(bench.world.get::<ClusterRequestSpec>(&bad).unwrap().status.reason(), "ClusterRefused");
}

#[test]
fn broken_warm_clusters_are_replaced_ever_more_slowly() {
    let mut bench = Bench::new(json!({"purposeMappings": {"p": purpose("Exclusive", json!({"warm": 1}))}}));
    bench.settle();
    let lives: Vec<usize> = (0..4)
        .map(|_| {
            let broken = bench.clusters()[0].key.clone();
            bench.world.patch(&broken, &json!({"status": {"observedGeneration": 1, "phase": "Error"}}));
            std::iter::from_fn(|| (bench.clusters()[0].key == broken).then(|| bench.pass(1))).count()
        })
        .collect();
    assert_eq!(lives, [5, 10, 20, 40]);
}

#[test]
fn a_request_follows_its_clusters_ports_and_simulation_and_is_not_planned_for_other_news() {
    let port = |url: &str| json!({"name": "http", "url": url});
    for tenancy in ["Exclusive", "Shared"] {
        let mut bench = Bench::new(json!({"purposeMappings": {"p": purpose(tenancy, json!({}))}}));
        let request = bench.request("a", "r", json!({}));
        bench.settle();
        let cluster = bench.cluster_of(&request).unwrap();
        // Returns whether the request was planned again, and its status afterwards.
        let mut report = |status: Value| {
            let marked = json!({"annotations": {well_known::WORKER: "w"}});
            bench.world.patch(&cluster, &json!({"metadata": marked, "status": status}));
            bench.engine.apply(bench.world.log.last().unwrap().1.clone());
            bench.read = bench.world.log.len();
            let tasks: Vec<Task> = std::iter::from_fn(|| bench.engine.next_dirty()).collect();
            for task in &tasks {
                let writes = bench.engine.plan(task, bench.world.now).chains.concat();
                writes.iter().for_each(|write| bench.world.perform(write));
            }
            bench.settle();
            let status = bench.world.get::<ClusterRequestSpec>(&request).unwrap().status.clone();
            (tasks.contains(&Task::Request(request.clone())), status)
        };
        let api_server = json!({"name": "apiserver-external", "url": "https://a"});
        assert!(!report(json!({"observedGeneration": 1, "phase": "Ready", "endpoints": [api_server]})).0);
        for url in ["http://first", "http://moved"] {
            let (was_planned, status) = report(json!({"endpoints": [api_server, port(url)]}));
            let shown = (tenancy == "Exclusive").then(|| json!([port(url)]));
            assert_eq!((was_planned, json!(status.detail.endpoints)), (shown.is_some(), json!(shown)));
        }
        assert_eq!(report(json!({"endpoints": [api_server]})).1.detail.endpoints, None);
        let (_, status) = report(json!({"providerStatus": {"nodes": {"count": 2, "simulated": true}}}));
        assert!(status.message().contains("nothing really runs"), "{}", status.message());
        assert_eq!(report(json!({"phase": "Progressing"})).0, tenancy == "Exclusive");
    }
}
