//! How soon a Bundle arrives, drift is repaired and idle quota moves, on real clusters.

use std::time::{Duration, Instant};

use berth_kube::WatchEvent;
use berth_tests::*;
use futures::{StreamExt, future::join_all};

use crate::{median, report, seconds};

const CLUSTERS: usize = 10;
const ROUNDS: usize = 5;

/// Opens a watch at once, and returns a future that resolves when the watch delivers an object that meets the
/// condition.
async fn watch_for(
    cluster: &Plane,
    resource: Resource,
    namespace: &str,
    holds: impl Fn(&Value) -> bool,
) -> impl Future<Output = ()> {
    let mut events = Box::pin(cluster.api.watch(&resource.within(namespace), "").await.unwrap());
    async move {
        let is_match = |event: WatchEvent| ["ADDED", "MODIFIED"].contains(&&*event.change) && holds(&event.object);
        while !is_match(events.next().await.unwrap().unwrap()) {}
    }
}

fn report_slowest(what: &str, samples: Vec<Duration>, limit: u64) -> bool {
    let slowest = *samples.iter().max().unwrap();
    report(&format!("{what}, median of {ROUNDS}"), seconds(median(samples)), "", true);
    report("  the slowest", seconds(slowest), &format!("at most {limit} s"), slowest <= Duration::from_secs(limit))
}

async fn bundles(plane: &Plane, clusters: &[Plane]) -> bool {
    let (mut changes, mut repairs) = (Vec::new(), Vec::new());
    for round in 0..=ROUNDS {
        let data = json!({"round": round.to_string()});
        let waits = join_all(
            clusters
                .iter()
                .map(|cluster| watch_for(cluster, Resource::CONFIG_MAPS, "default", |map| map["data"] == data)),
        )
        .await;
        let started = Instant::now();
        plane
            .apply(object(
                Kind::Bundle,
                "all",
                json!({"clusters": {}, "manifests": [config_map("add-on", data.clone())]}),
            ))
            .await;
        join_all(waits).await;
        // The first round creates the Bundle instead of changing it, and is not counted.
        changes.extend((round > 0).then(|| started.elapsed()));
        plane.phase(Kind::Bundle, "all", "Applied").await;
    }
    for cluster in &clusters[..ROUNDS] {
        let old = cluster.find(Resource::CONFIG_MAPS, "default", "add-on").await.unwrap()["metadata"].take();
        let back = watch_for(cluster, Resource::CONFIG_MAPS, "default", |map| {
            map["metadata"]["name"] == "add-on" && map["metadata"]["uid"] != old["uid"]
        })
        .await;
        let started = Instant::now();
        cluster.api.delete(&Resource::CONFIG_MAPS.object("default", "add-on"), json!({})).await.unwrap();
        back.await;
        repairs.push(started.elapsed());
    }
    report_slowest(&format!("a Bundle's change is on {CLUSTERS} clusters"), changes, 1)
        & report_slowest("a deleted object is back", repairs, 2)
}

/// Measures from creating the pod that uses up a space's share of its account's quota until the cluster enforces a
/// larger share.
async fn quotas(plane: &Plane, clusters: &[Plane]) -> bool {
    let (mut creations, mut moves) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let (name, space) = (format!("team-{round}"), format!("team-{round}-0"));
        plane.apply_all([account(&name, &["ana"], json!({})), quota(&name, json!({"pods": 10}))]).await;
        plane.create_space(&format!("{name}-1"), &name, "c1").await.unwrap();
        let started = Instant::now();
        plane.create_space(&space, &name, "c0").await.unwrap();
        creations.push(started.elapsed());
        let share = |quota: &Value| text(&quota["status"]["hard"]["pods"]).parse::<usize>().unwrap();
        let first = share(&clusters[0].all(Resource::QUOTAS, &space).await[0]);
        for _ in 1..first {
            clusters[0].create_pod_when_quota_allows(&space, "").await;
        }
        let (grown, started) =
            (watch_for(&clusters[0], Resource::QUOTAS, &space, |quota| share(quota) > first).await, Instant::now());
        clusters[0].create_pod(&space, "").await.unwrap();
        grown.await;
        moves.push(started.elapsed());
    }
    report(&format!("creating a second space under a quota, median of {ROUNDS}"), seconds(median(creations)), "", true);
    report_slowest("idle quota reaches a full space", moves, 2)
}

pub async fn measure() -> bool {
    let (berth, plane) = Berth::up("").await;
    for n in 0..CLUSTERS {
        let mut cluster = object(Kind::Cluster, &format!("c{n}"), json!({"profile": "local", "tenancy": "Shared"}));
        cluster["metadata"]["labels"] = json!({"berth.dev/spaces": "true"});
        plane.apply(cluster).await;
    }
    let admins = plane
        .all_in(Kind::Cluster, CLUSTERS, "Ready")
        .await
        .into_iter()
        .map(|cluster| berth.servers(&cluster).admin().unwrap());
    let clusters = join_all(admins.map(async |login| Plane::of(&login.to_yaml("cluster", "admin")).await)).await;
    bundles(&plane, &clusters).await & quotas(&plane, &clusters).await
}
