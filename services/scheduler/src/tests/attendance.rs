//! Tests the status that the scheduler reports for clusters whose workers are busy or dead.

use berth_bus::{Role, presence::Heartbeat};
use berth_model::{Reason, kinds::cluster_phase::*};

use super::*;
use crate::heartbeats::{HeartbeatCounter, MAX_MISSED};

/// A scheduler that receives workers' heartbeats. The profile `p` belongs to the group `g`, and `foreign` to another
/// provider.
struct Listener {
    bench: Bench,
    count: HeartbeatCounter,
    sent: u64,
}

impl Listener {
    fn new(purpose: Value) -> Self {
        let mut bench = Bench::new(json!({"purposeMappings": {"p": purpose}}));
        let spec = json!({"providerRef": {"name": "g"}, "providerConfigRef": {"name": "c"}, "supportedVersions": []});
        for (name, annotations) in [("p", json!({well_known::PARAMETERS: "{}"})), ("foreign", json!({}))] {
            let key = Key::platform(Kind::ClusterProfile, "", name).unwrap();
            bench.planes.create(&key, &json!({"metadata": {"annotations": annotations}, "spec": spec}));
        }
        bench.settle();
        Self { bench, count: HeartbeatCounter::new(DnsLabel::fixed("own")), sent: 0 }
    }

    /// Advances the clock while these workers send heartbeats, each from a host named after it. Returns how many writes
    /// the scheduler made.
    fn listen(&mut self, seconds: u32, workers: &[&'static str]) -> usize {
        let mut writes = 0;
        for _ in 0..seconds {
            self.sent += 1;
            let workers = workers.iter().map(|id| (Role::Provider(DnsLabel::fixed("g")), *id));
            for (role, id) in workers.chain([(Role::Scheduler, "own")]) {
                let beat = Heartbeat {
                    id: DnsLabel::fixed(id),
                    number: self.sent,
                    host: id.into(),
                    leading: false,
                    leaving: false,
                };
                self.count.record(&role, beat).into_iter().for_each(|change| self.bench.scheduler.engine.apply(change));
            }
            self.bench.pass(1);
            writes += self.bench.scheduler.counts.writes;
        }
        writes
    }

    fn cluster(&mut self, name: &str, profile: &str) -> Key {
        let key = Key::platform(Kind::Cluster, "x", name).unwrap();
        self.bench.planes.create(&key, &json!({"spec": {"profile": profile, "tenancy": "Shared", "purposes": ["p"]}}));
        key
    }

    /// Claims a cluster and sets its status as a worker would, which also pins the cluster to that worker's host.
    fn claim(&mut self, key: &Key, worker: &str, phase: &str, reason: Reason) {
        let annotations = json!({well_known::WORKER: worker, well_known::HOST: worker});
        let metadata = json!({"finalizers": [well_known::PROVIDER_FINALIZER], "labels": {well_known::PROVIDER: "g"}, "annotations": annotations});
        let ready = json!({"type": "Ready", "status": "True", "reason": reason.as_str(), "message": "", "lastTransitionTime": self.bench.planes.now});
        let status = json!({"observedGeneration": 1, "phase": phase, "conditions": [ready]});
        self.bench.planes.patch(key, &json!({"metadata": metadata, "status": status}));
    }

    fn status(&self, key: &Key) -> (&str, Reason) {
        let status = &self.bench.planes.get::<ClusterSpec>(key).unwrap().status;
        (&status.phase, status.reason().into())
    }
}

#[test]
fn a_dead_workers_warm_cluster_is_reported_once_and_neither_replaced_nor_joined_by_another() {
    let mut listener = Listener::new(purpose("Exclusive", json!({"warm": 1})));
    let warm = listener.bench.clusters()[0].key.clone();
    listener.claim(&warm, "a", READY, Reason::Serving);
    assert_eq!(listener.listen(30, &["a"]), 0);
    assert_eq!(listener.listen(MAX_MISSED - 1, &[]) + listener.listen(1, &["a"]), 0, "a restart changes no status");

    assert_eq!(listener.listen(600, &[]), 1);
    assert_eq!(listener.status(&warm), (UNKNOWN, Reason::NoWorker));
    assert!(matches!(listener.bench.clusters()[..], [own] if !own.status.is_ready() && !own.meta.is_deleting()));
    listener.listen(1, &["a"]);
    listener.claim(&warm, "a", READY, Reason::Serving);
    assert_eq!(listener.listen(30, &["a"]), 0);
}

#[test]
fn time_in_which_the_scheduler_hears_nothing_does_not_count_against_a_worker() {
    let mut listener = Listener::new(purpose("Shared", json!({})));
    let cluster = listener.cluster("c", "p");
    listener.claim(&cluster, "a", READY, Reason::Serving);
    listener.bench.pass(600);
    assert_eq!(listener.listen(MAX_MISSED, &[]) + listener.listen(1, &["a"]), 0, "it has only just started");
    for _ in 0..3 {
        assert_eq!(listener.listen(MAX_MISSED - 1, &[]), 0);
        // The bus restarts, and one of the scheduler's own heartbeats is lost.
        listener.sent += 1;
    }
    assert_eq!(listener.listen(MAX_MISSED + 1, &[]), 1);
}

#[test]
fn a_report_leaves_foreign_clusters_the_brake_and_known_failures_as_they_are() {
    let mut listener = Listener::new(purpose("Shared", json!({})));
    let cases = [
        ("foreign", (READY, Reason::Serving), (READY, Reason::Serving)),
        ("p", (TERMINATING, Reason::Braked), (TERMINATING, Reason::Braked)),
        ("p", (TERMINATING, Reason::Deleting), (TERMINATING, Reason::NoWorker)),
        ("p", (TERMINATING, Reason::Protected), (UNKNOWN, Reason::NoWorker)),
        ("p", (ERROR, Reason::DriverFailed), (ERROR, Reason::NoWorker)),
    ];
    for (n, (profile, (phase, reason), after)) in cases.into_iter().enumerate() {
        let cluster = listener.cluster(&format!("c{n}"), profile);
        listener.claim(&cluster, "a", phase, reason);
        listener.listen(30, &[]);
        assert_eq!(listener.status(&cluster), after);
    }
}

#[test]
fn a_cluster_on_a_host_without_a_worker_is_reported_and_gets_tenants_last() {
    let mut listener = Listener::new(purpose("Shared", json!({})));
    let [stranded, served] = ["a", "b"].map(|name| listener.cluster(name, "p"));
    listener.claim(&stranded, "a", READY, Reason::Serving);
    listener.claim(&served, "b", READY, Reason::Serving);
    assert_eq!(listener.listen(30, &["b"]), 1);
    assert!(listener.bench.clusters()[0].status.message().contains("on the cluster's host"));
    let request = listener.bench.request("x", "r", json!({}));
    listener.bench.settle();
    assert_eq!(listener.bench.cluster_of(&request), Some(served));
}

#[test]
fn an_unclaimed_cluster_says_whether_its_workers_are_busy_or_absent() {
    let mut listener = Listener::new(purpose("Shared", json!({})));
    let cluster = listener.cluster("c", "p");
    for (workers, status) in [
        (&["a"][..], (PROGRESSING, Reason::WaitingForWorker)),
        (&[][..], (UNKNOWN, Reason::NoWorker)),
        (&["b"][..], (PROGRESSING, Reason::WaitingForWorker)),
    ] {
        assert_eq!(listener.listen(30, workers), 1);
        assert_eq!(listener.status(&cluster), status);
    }
}
