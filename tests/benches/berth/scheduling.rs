//! Bursts of requests against the floor: the same writes with no controller.
//!
//! With `BERTH_BENCH_KUBECONFIG`, it drives whichever scheduler serves that plane. The floor is measured in the same
//! plane, on copies of the two kinds under another group.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use berth_kube::{Path, WatchEvent};
use berth_tests::*;
use futures::{StreamExt, stream};

use crate::{compare, median, profile::Profile, report};

const WRITERS: usize = 32;
const BURST: usize = 1000;
const ROUNDS: usize = 5;
const FLOOR: &str = "floor.berth.dev";
pub const SHARED: &str = "bench-shared";
pub const EXCLUSIVE: &str = "bench-exclusive";

/// One side of a comparison: a namespace of its own, and either the real kinds or the copies.
struct Side<'a> {
    plane: &'a Plane,
    namespace: String,
    is_floor: bool,
}

impl<'a> Side<'a> {
    async fn new(plane: &'a Plane, is_floor: bool) -> Self {
        let namespace = format!("bench-{}", fastrand::u32(..));
        plane.apply(core("Namespace", &namespace)).await;
        Self { plane, namespace, is_floor }
    }

    fn resource(&self, kind: Kind) -> Resource {
        let own = Resource::from(kind);
        if self.is_floor { Resource { api_version: format!("{FLOOR}/v1alpha1").into(), ..own } } else { own }
    }

    fn path(&self, n: usize) -> Path {
        self.resource(Kind::ClusterRequest).object(&self.namespace, &format!("r{n}"))
    }

    async fn create(&self, kind: Kind, n: usize, spec: Value) {
        let resource = self.resource(kind);
        let object = json!({"apiVersion": resource.api_version, "kind": kind.name(), "metadata": {"name": format!("r{n}")}, "spec": spec});
        self.plane.api.create(&resource.within(&self.namespace), &object).await.unwrap();
    }

    /// Creates a request. On the floor it also makes the writes that Berth would, with or without one for a Cluster.
    async fn ask(&self, n: usize, purpose: &str, has_cluster: bool) {
        self.create(Kind::ClusterRequest, n, json!({"purpose": purpose})).await;
        if !self.is_floor {
            return;
        }
        let api = &self.plane.api;
        let (now, arrival) = (chrono::Utc::now(), json!({berth_model::well_known::ARRIVAL: "1000000000000000"}));
        let marks = json!({"finalizers": ["clusters.openmcp.cloud/request"], "annotations": arrival});
        api.merge(&self.path(n), &json!({"metadata": marks})).await.unwrap();
        if has_cluster {
            self.create(Kind::Cluster, n, json!({"profile": "none", "tenancy": "Exclusive", "purposes": [purpose]}))
                .await;
        }
        let ready = json!({"type": "Ready", "status": "True", "reason": "Assigned", "message": "assigned to Cluster c/c", "observedGeneration": 1, "lastTransitionTime": now});
        let status = json!({"observedGeneration": 1, "phase": "Granted", "cluster": {"name": "c", "namespace": "c"}, "conditions": [ready]});
        api.merge(&self.path(n).join("status"), &json!({"status": status})).await.unwrap();
    }

    async fn release(&self, n: usize) {
        self.plane.api.delete(&self.path(n), json!({})).await.unwrap();
        if self.is_floor {
            self.plane.api.merge(&self.path(n), &json!({"metadata": {"finalizers": null}})).await.unwrap();
        }
    }

    /// The time from the start of `work` until a watch has shown `count` requests as done.
    async fn time(
        &self,
        count: usize,
        work: impl Future<Output = ()>,
        is_done: impl Fn(&WatchEvent) -> bool,
    ) -> Duration {
        let requests = self.resource(Kind::ClusterRequest).within(&self.namespace);
        let (_, mut from) = self.plane.api.page(&requests, &mut String::new()).await.unwrap();
        let mut events = Box::pin(self.plane.api.watch(&requests, &from).await.unwrap());
        let (started, mut done) = (Instant::now(), HashSet::new());
        let watch = async {
            while done.len() < count {
                // The server ends a watch that falls behind.
                let Some(Ok(event)) = events.next().await else {
                    events = Box::pin(self.plane.api.watch(&requests, &from).await.unwrap());
                    continue;
                };
                from = text(&event.object["metadata"]["resourceVersion"]).into();
                done.extend(is_done(&event).then(|| text(&event.object["metadata"]["name"]).to_owned()));
            }
        };
        tokio::join!(work, watch);
        started.elapsed()
    }

    async fn burst(&self, count: usize, purpose: &str) -> Duration {
        let work = stream::iter(0..count).for_each_concurrent(WRITERS, |n| self.ask(n, purpose, purpose == EXCLUSIVE));
        self.time(count, work, is_granted).await
    }

    async fn release_all(&self, count: usize) -> Duration {
        let work = stream::iter(0..count).for_each_concurrent(WRITERS, |n| self.release(n));
        self.time(count, work, |event| event.change == "DELETED").await
    }

    /// One after another, each on an idle plane.
    async fn singles(&self) -> Duration {
        let mut samples = Vec::new();
        for n in 0..41 {
            samples.push(self.time(1, self.ask(n, SHARED, true), is_granted).await);
        }
        self.release_all(41).await;
        median(samples)
    }
}

/// Berth's time and the floor's right after it. The machine's speed drifts, so only such neighbours are compared.
struct Round {
    own: Duration,
    floor: Duration,
    profiles: String,
}

impl Round {
    fn ratio(&self) -> f64 {
        self.own.div_duration_f64(self.floor)
    }
}

/// One comparison, made several times over.
#[derive(Default)]
struct Rounds {
    rounds: Vec<Round>,
    writes: u64,
}

impl Rounds {
    async fn add(
        &mut self,
        (berth, plane): (Option<&Berth>, &Plane),
        own: impl Future<Output = Duration>,
        floor: impl Future<Output = Duration>,
    ) {
        let before = writes(plane).await;
        let (own, own_profile) = profiled(berth, own).await;
        self.writes += writes(plane).await - before;
        let (floor, floor_profile) = profiled(berth, floor).await;
        self.rounds.push(Round { own, floor, profiles: own_profile + &floor_profile });
    }

    fn report(mut self, what: &str, limit: f64) -> bool {
        self.rounds.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
        let [least, middle, most] = [0, ROUNDS / 2, ROUNDS - 1].map(|n| &self.rounds[n]);
        let is_met = compare(&format!("{what}, median round of {ROUNDS}"), middle.own, middle.floor, limit);
        report("  in all rounds", format!("{:.2} to {:.2}", least.ratio(), most.ratio()), "", true);
        let each = self.writes as f64 / (ROUNDS * BURST) as f64;
        report("  writes for each request, with the user's own", format!("{each:.2}"), "", true);
        print!("{}", middle.profiles);
        is_met
    }
}

async fn profiled(berth: Option<&Berth>, work: impl Future<Output = Duration>) -> (Duration, String) {
    let profile = berth.map(Profile::start);
    (work.await, profile.map(Profile::finish).unwrap_or_default())
}

/// The API server's count of writes to requests and clusters, failed ones included.
async fn writes(plane: &Plane) -> u64 {
    plane.calls_of(&["POST", "PUT", "PATCH", "APPLY", "DELETE"], &["clusterrequests", "clusters"]).await
}

fn is_granted(event: &WatchEvent) -> bool {
    event.object["status"]["phase"] == "Granted"
}

async fn install_floor(plane: &Plane) {
    for kind in [Kind::ClusterRequest, Kind::Cluster] {
        let real = plane.find(Resource::CRDS, "", &format!("{}.{}", kind.plural(), kind.group())).await.unwrap();
        let (name, mut spec) = (format!("{}.{FLOOR}", kind.plural()), real["spec"].clone());
        (spec["group"], spec["names"]) = (FLOOR.into(), json!({"kind": kind.name(), "plural": kind.plural()}));
        plane.apply(json!({"apiVersion": real["apiVersion"], "kind": real["kind"], "metadata": {"name": name}, "spec": spec})).await;
        plane.api.established(&Resource::CRDS.object("", &name)).await.unwrap();
    }
}

/// A Berth whose two purposes have a profile that nobody serves, so that only the scheduler works.
pub async fn start() -> (Berth, Plane) {
    let (berth, plane) = Berth::up("").await;
    plane.purposes(json!({SHARED: purpose("none", "Shared", json!({"tenancyCount": 20})), EXCLUSIVE: purpose("none", "Exclusive", json!({}))})).await;
    (berth, plane)
}

pub async fn measure() -> bool {
    let (berth, plane) = match std::env::var("BERTH_BENCH_KUBECONFIG") {
        Ok(file) => (None, Plane::of(&std::fs::read_to_string(file).unwrap()).await),
        Err(_) => Some(start().await).map(|(berth, plane)| (Some(berth), plane)).unwrap(),
    };
    let mut met = match &berth {
        Some(berth) => crate::footprint::memory(berth, "idle", 25).await,
        None => true,
    };
    install_floor(&plane).await;
    let sides = async || (Side::new(&plane, false).await, Side::new(&plane, true).await);
    let (own, floor) = sides().await;
    // The first calls to a new kind are slow, so both sides start warm.
    floor.singles().await;
    let floor = Side::new(&plane, true).await;
    met &= compare("one request on an idle plane, median", own.singles().await, floor.singles().await, 2.0);

    let measured = (berth.as_ref(), &plane);
    let (mut shared, mut release, mut exclusive) = (Rounds::default(), Rounds::default(), Rounds::default());
    for _ in 0..ROUNDS {
        let (own, floor) = sides().await;
        shared.add(measured, own.burst(BURST, SHARED), floor.burst(BURST, SHARED)).await;
        release.add(measured, own.release_all(BURST), floor.release_all(BURST)).await;
    }
    let thousand = median(shared.rounds.iter().map(|round| round.own).collect());
    met &= shared.report("1,000 Shared requests", 1.15) & release.report("releasing them", 1.5);
    for _ in 0..ROUNDS {
        let (own, floor) = sides().await;
        exclusive.add(measured, own.burst(BURST, EXCLUSIVE), floor.burst(BURST, EXCLUSIVE)).await;
        own.release_all(BURST).await;
    }
    met &= exclusive.report("1,000 Exclusive requests", 1.15);
    // So that the last figures are with 1,000 clusters.
    Side::new(&plane, false).await.burst(500, EXCLUSIVE).await;
    let own = Side::new(&plane, false).await;
    met &= compare("10,000 Shared requests, for each 1,000", own.burst(10_000, SHARED).await / 10, thousand, 1.3);
    if let Some(berth) = &berth {
        met &= crate::footprint::under_load(berth, &plane).await;
    }
    met
}
