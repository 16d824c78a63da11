//! How long a new `local` cluster takes while half of the other clusters hang, compared with when none does.

use std::time::Instant;

use berth_tests::*;

use crate::{cold::by_berth, compare, median, report, seconds};

/// Half of these clusters hang. That is four, a worker's default limit on concurrent driver operations of one kind.
const CLUSTERS: usize = 8;
const ROUNDS: usize = 5;

/// Suspends the API servers of these clusters, and returns once their worker has noticed.
async fn hang(berth: &Berth, plane: &Plane, clusters: &[Value]) -> Vec<i32> {
    let pids: Vec<i32> = clusters.iter().map(|cluster| berth.servers(cluster).api_server.pid().unwrap()).collect();
    pids.iter().for_each(|pid| signal(*pid, Signal::STOP));
    for cluster in clusters {
        plane.phase(Kind::Cluster, &name_of(&cluster["metadata"]), "Not Ready").await;
    }
    pids
}

pub async fn measure() -> bool {
    let (berth, plane) = Berth::up("").await;
    plane.purposes(json!({"cold": purpose("local", "Exclusive", json!({}))})).await;
    plane.apply_all((0..CLUSTERS).map(|n| request(&format!("r{n}"), "dev"))).await;
    let clusters = plane.all_in(Kind::Cluster, CLUSTERS, "Ready").await;
    let (victims, mut measured, mut baseline) = (&clusters[..CLUSTERS / 2], Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        baseline.push(by_berth(&plane).await);
        let pids = hang(&berth, &plane, victims).await;
        measured.push(by_berth(&plane).await);
        // On a slow machine the worker may have restarted them already.
        let running = victims.iter().filter_map(|cluster| berth.servers(cluster).api_server.pid());
        running.filter(|pid| pids.contains(pid)).for_each(|pid| signal(pid, Signal::CONT));
        plane.all_in(Kind::Cluster, CLUSTERS, "Ready").await;
    }
    let what = format!("a new cluster with {} of {CLUSTERS} hung, median of {ROUNDS}", victims.len());
    let is_met = compare(&what, median(measured), median(baseline), 1.5);

    let started = Instant::now();
    hang(&berth, &plane, victims).await;
    plane.all_in(Kind::Cluster, CLUSTERS, "Ready").await;
    report("from the hang until all are repaired", seconds(started.elapsed()), "", true);
    is_met
}
