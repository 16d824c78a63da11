//! Bursts of requests, compared with a baseline that makes the same writes with no controller.
//!
//! With `BERTH_BENCH_KUBECONFIG`, it measures whichever scheduler serves that plane. The baseline is measured in the
//! same plane, on copies of the ClusterRequest and Cluster CRDs under another API group.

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
/// The API group of the baseline's copies of the CRDs.
const BASELINE_GROUP: &str = "floor.berth.dev";
pub const SHARED: &str = "bench-shared";
pub const EXCLUSIVE: &str = "bench-exclusive";

/// One side of a comparison: a namespace of its own, and either the real kinds or the copies.
struct Side<'a> {
    plane: &'a Plane,
    namespace: String,
    is_baseline: bool,
}

impl<'a> Side<'a> {
    async fn new(plane: &'a Plane, is_baseline: bool) -> Self {
        let namespace = format!("bench-{}", fastrand::u32(..));
        plane.apply(core("Namespace", &namespace)).await;
        Self { plane, namespace, is_baseline }
    }

    fn resource(&self, kind: Kind) -> Resource {
        let real = Resource::from(kind);
        if self.is_baseline {
            Resource { api_version: format!("{BASELINE_GROUP}/v1alpha1").into(), ..real }
        } else {
            real
        }
    }

    fn path(&self, n: usize) -> Path {
        self.resource(Kind::ClusterRequest).object(&self.namespace, &format!("r{n}"))
    }

    async fn create(&self, kind: Kind, n: usize, spec: Value) {
        let resource = self.resource(kind);
        let object = json!({"apiVersion": resource.api_version, "kind": kind.name(), "metadata": {"name": format!("r{n}")}, "spec": spec});
        self.plane.api.create(&resource.within(&self.namespace), &object).await.unwrap();
    }

    /// Creates a request. For the baseline it also makes the writes that the scheduler would make, including a new
    /// Cluster if `has_cluster` is set.
    async fn create_request(&self, n: usize, purpose: &str, has_cluster: bool) {
        self.create(Kind::ClusterRequest, n, json!({"purpose": purpose})).await;
        if !self.is_baseline {
            return;
        }
        let api = &self.plane.api;
        let (now, arrival) = (chrono::Utc::now(), json!({berth_model::well_known::ARRIVAL: "1000000000000000"}));
        let metadata = json!({"finalizers": ["clusters.openmcp.cloud/request"], "annotations": arrival});
        api.merge(&self.path(n), &json!({"metadata": metadata})).await.unwrap();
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
        if self.is_baseline {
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
        let work = stream::iter(0..count)
            .for_each_concurrent(WRITERS, |n| self.create_request(n, purpose, purpose == EXCLUSIVE));
        self.time(count, work, is_granted).await
    }

    async fn release_all(&self, count: usize) -> Duration {
        let work = stream::iter(0..count).for_each_concurrent(WRITERS, |n| self.release(n));
        self.time(count, work, |event| event.change == "DELETED").await
    }

    /// The median time to grant a request when requests are made one after another on an idle plane.
    async fn singles(&self) -> Duration {
        let mut samples = Vec::new();
        for n in 0..41 {
            samples.push(self.time(1, self.create_request(n, SHARED, true), is_granted).await);
        }
        self.release_all(41).await;
        median(samples)
    }
}

/// Berth's time, and the baseline's time measured right after it. The machine's speed drifts, so only times from the
/// same round are compared.
struct Round {
    measured: Duration,
    baseline: Duration,
    profiles: String,
}

impl Round {
    fn ratio(&self) -> f64 {
        self.measured.div_duration_f64(self.baseline)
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
        measured: impl Future<Output = Duration>,
        baseline: impl Future<Output = Duration>,
    ) {
        let before = writes(plane).await;
        let (measured, measured_profile) = profiled(berth, measured).await;
        self.writes += writes(plane).await - before;
        let (baseline, baseline_profile) = profiled(berth, baseline).await;
        self.rounds.push(Round { measured, baseline, profiles: measured_profile + &baseline_profile });
    }

    fn report(mut self, what: &str, limit: f64) -> bool {
        self.rounds.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
        let [least, middle, most] = [0, ROUNDS / 2, ROUNDS - 1].map(|n| &self.rounds[n]);
        let is_met = compare(&format!("{what}, median round of {ROUNDS}"), middle.measured, middle.baseline, limit);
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

async fn install_baseline_crds(plane: &Plane) {
    for kind in [Kind::ClusterRequest, Kind::Cluster] {
        let real = plane.find(Resource::CRDS, "", &format!("{}.{}", kind.plural(), kind.group())).await.unwrap();
        let (name, mut spec) = (format!("{}.{BASELINE_GROUP}", kind.plural()), real["spec"].clone());
        (spec["group"], spec["names"]) = (BASELINE_GROUP.into(), json!({"kind": kind.name(), "plural": kind.plural()}));
        plane.apply(json!({"apiVersion": real["apiVersion"], "kind": real["kind"], "metadata": {"name": name}, "spec": spec})).await;
        plane.api.established(&Resource::CRDS.object("", &name)).await.unwrap();
    }
}

/// Starts an installation whose two purposes use a profile that no worker serves, so that only the scheduler is
/// measured.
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
    install_baseline_crds(&plane).await;
    let sides = async || (Side::new(&plane, false).await, Side::new(&plane, true).await);
    let (measured, baseline) = sides().await;
    // The first calls to a new CRD are slow, so warm up the baseline's copies before measuring.
    baseline.singles().await;
    let baseline = Side::new(&plane, true).await;
    met &= compare("one request on an idle plane, median", measured.singles().await, baseline.singles().await, 2.0);

    let installation = (berth.as_ref(), &plane);
    let (mut shared, mut release, mut exclusive) = (Rounds::default(), Rounds::default(), Rounds::default());
    for _ in 0..ROUNDS {
        let (measured, baseline) = sides().await;
        shared.add(installation, measured.burst(BURST, SHARED), baseline.burst(BURST, SHARED)).await;
        release.add(installation, measured.release_all(BURST), baseline.release_all(BURST)).await;
    }
    let thousand = median(shared.rounds.iter().map(|round| round.measured).collect());
    met &= shared.report("1,000 Shared requests", 1.15) & release.report("releasing them", 1.5);
    for _ in 0..ROUNDS {
        let (measured, baseline) = sides().await;
        exclusive.add(installation, measured.burst(BURST, EXCLUSIVE), baseline.burst(BURST, EXCLUSIVE)).await;
        measured.release_all(BURST).await;
    }
    met &= exclusive.report("1,000 Exclusive requests", 1.15);
    // Add 500 clusters. With the 500 for the Shared requests below, the last figures are measured with 1,000 clusters.
    Side::new(&plane, false).await.burst(500, EXCLUSIVE).await;
    let measured = Side::new(&plane, false).await;
    met &= compare("10,000 Shared requests, for each 1,000", measured.burst(10_000, SHARED).await / 10, thousand, 1.3);
    if let Some(berth) = &berth {
        met &= crate::footprint::under_load(berth, &plane).await;
    }
    met
}
