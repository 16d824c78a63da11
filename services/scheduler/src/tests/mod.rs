//! Tests the planner in isolation, against in-memory planes.

mod attendance;
mod node_access;
mod simulation;

use berth_memory_plane::{Counts, Planes, Runner, settle};
use berth_model::{Change, DnsLabel, Key, Kind, Meta, kinds::*, well_known};
use chrono::TimeDelta;
use serde_json::{Value, json};

use crate::{Scheduler, Task};

fn purpose(tenancy: &str, mut more: Value) -> Value {
    more["template"] = json!({"spec": {"profile": "p", "tenancy": tenancy}});
    more
}

/// Planes that hold only a SchedulerConfig with this spec.
fn planes_with_config(spec: Value) -> Planes {
    let mut planes = Planes::default();
    planes.create(&SchedulerConfigSpec::key(), &json!({"spec": spec}));
    planes
}

/// The test fixture: in-memory planes and one leading scheduler, whose cache is never stale.
struct Bench {
    planes: Planes,
    scheduler: Runner<Scheduler>,
}

impl Bench {
    fn new(config: Value) -> Self {
        let mut planes = planes_with_config(config);
        planes.mark_synced(&DnsLabel::platform());
        Self { planes, scheduler: Runner::new(Scheduler) }
    }

    fn request(&mut self, namespace: &str, name: &str, metadata: Value) -> Key {
        let key = Key::platform(Kind::ClusterRequest, namespace, name).unwrap();
        self.planes.create(&key, &json!({"metadata": metadata, "spec": {"purpose": "p"}}));
        key
    }

    /// Plans and writes until nothing is dirty, without moving the clock. Returns how much work that took.
    fn settle(&mut self) -> Counts {
        self.scheduler.reset_records();
        settle(&mut self.planes, &mut [&mut self.scheduler], TimeDelta::zero()).unwrap();
        assert_eq!(self.planes.garbled().next(), None);
        self.scheduler.counts
    }

    fn pass(&mut self, seconds: i64) {
        self.planes.now += TimeDelta::seconds(seconds);
        self.planes.mark_synced(&DnsLabel::platform());
        self.settle();
    }

    fn cluster_of(&self, request: &Key) -> Option<Key> {
        self.planes.get::<ClusterRequestSpec>(request)?.assigned_cluster()
    }

    fn clusters(&self) -> Vec<&Cluster> {
        self.planes.all().collect()
    }
}

#[test]
fn a_burst_costs_two_writes_a_request_and_one_a_cluster_and_an_event_costs_the_same_in_any_fleet() {
    let cost = |fleet: usize| {
        let mut bench = Bench::new(json!({"purposeMappings": {"p": purpose("Shared", json!({"tenancyCount": 20}))}}));
        bench.settle();
        (0..fleet).for_each(|n| drop(bench.request("a", &format!("r{n}"), json!({}))));
        assert_eq!(bench.settle().writes, 2 * fleet + fleet / 20);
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
        assert!(bench.planes.get::<ClusterRequestSpec>(&other).unwrap().meta.finalizers.is_empty());
    }
}

#[test]
fn each_strategy_picks_its_own_way() {
    let spread = |strategy: &str| {
        let mut bench =
            Bench::new(json!({"strategy": strategy, "purposeMappings": {"p": purpose("Shared", json!({}))}}));
        for name in ["c", "a", "b"] {
            bench.planes.create(
                &Key::platform(Kind::Cluster, "x", name).unwrap(),
                &json!({"spec": {"profile": "p", "tenancy": "Shared", "purposes": ["p"]}}),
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
        bench.scheduler.engine.apply(change);
        assert_eq!(bench.settle().writes, 0);
    }
    assert_eq!(bench.clusters()[0].tenants().count(), 1);
}

#[test]
fn ignore_suspends_a_request_but_not_beyond_the_max_ttl() {
    let mut bench = Bench::new(json!({"purposeMappings": {"p": purpose("Exclusive", json!({"maxTTL": "1h"}))}}));
    let request = bench.request("a", "r", json!({"annotations": {well_known::TTL: "1m"}}));
    bench.settle();
    bench.planes.patch(&request, &json!({"metadata": {"annotations": {well_known::OPERATION: "ignore"}}}));
    bench.pass(3599);
    assert!(bench.cluster_of(&request).is_some());
    bench.pass(1);
    assert!(bench.cluster_of(&request).is_none() && bench.clusters().is_empty());
}

#[test]
fn a_refused_cluster_holds_up_no_other_request_under_a_limit() {
    let mut bench = Bench::new(json!({"purposeMappings": {"p": purpose("Exclusive", json!({"maxClusters": 3}))}}));
    bench.planes.admission = |write| match (write.key.kind(), write.key.namespace()) {
        (Kind::Cluster, "bad") => Err("no".into()),
        _ => Ok(()),
    };
    let (bad, good) = (bench.request("bad", "r", json!({})), bench.request("good", "r", json!({})));
    bench.settle();
    assert!(bench.cluster_of(&good).is_some());
    assert_eq!(bench.planes.get::<ClusterRequestSpec>(&bad).unwrap().status.reason(), "ClusterRefused");
}

#[test]
fn broken_warm_clusters_are_replaced_ever_more_slowly() {
    let mut bench = Bench::new(json!({"purposeMappings": {"p": purpose("Exclusive", json!({"warm": 1}))}}));
    bench.settle();
    let lives: Vec<usize> = (0..4)
        .map(|_| {
            let broken = bench.clusters()[0].key.clone();
            bench.planes.patch(&broken, &json!({"status": {"observedGeneration": 1, "phase": "Error"}}));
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
            bench.planes.patch(&cluster, &json!({"metadata": marked, "status": status}));
            let tasks = bench.scheduler.take_pending(&bench.planes);
            tasks.iter().for_each(|task| bench.scheduler.reconcile(&mut bench.planes, task.clone()));
            bench.settle();
            let status = bench.planes.get::<ClusterRequestSpec>(&request).unwrap().status.clone();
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
