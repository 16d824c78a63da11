//! `berth bundle` against `kubectl apply --server-side`, with kube-prometheus.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use berth_tests::*;
use futures::future::join_all;

use crate::{compare, median, report, seconds};

/// Requests fresh clusters. Each measurement gets its own, so that neither `berth bundle` nor kubectl finds the other's
/// objects.
async fn new_clusters(berth: &Berth, count: usize) -> Vec<Plane> {
    let clusters =
        join_all((0..count).map(async |number| berth.request(&format!("r{number} --purpose dev")).await)).await;
    // A new cluster's controllers are busy for their first moments.
    tokio::time::sleep(Duration::from_secs(3)).await;
    clusters
}

async fn release(berth: &Berth, count: usize) {
    join_all((0..count).map(async |number| berth.ok(&format!("release r{number}")).await)).await;
}

/// kubectl cannot apply a CRD and its objects in one command, so these are the commands of kube-prometheus' README.
async fn by_kubectl(cluster: &Plane, manifests: &Path) {
    let apply = async |folder: &Path| {
        cluster.try_kubectl(&["apply", "--server-side", "--filename", folder.to_str().unwrap()]).await.unwrap()
    };
    apply(&manifests.join("setup")).await;
    cluster.kubectl("wait --for=condition=Established --all crds").await;
    apply(manifests).await;
}

pub async fn measure() -> bool {
    let Some(addons) = addons() else { return false };
    let (berth, plane) = Berth::up("").await;
    let (manifests, mut met) = (kube_prometheus(&berth, &addons).await, true);
    for (count, rounds, limit) in [(1, 3, 1.5), (10, 1, 1.2)] {
        let (mut measured, mut baseline) = (vec![], vec![]);
        for _ in 0..rounds {
            let (clusters, started) = (new_clusters(&berth, count).await, Instant::now());
            join_all(clusters.iter().map(|cluster| by_kubectl(cluster, &manifests))).await;
            baseline.push(started.elapsed());
            release(&berth, count).await;
            let (_clusters, started) = (new_clusters(&berth, count).await, Instant::now());
            succeeds(berth.command("bundle monitoring --clusters= --wait -f").arg(&manifests)).await;
            measured.push(started.elapsed());
            release(&berth, count).await;
            plane.delete(Kind::Bundle, "monitoring").await;
            plane.gone(Kind::Bundle, "monitoring").await;
        }
        met &= compare(
            &format!("kube-prometheus on {count} clusters, against kubectl"),
            median(measured),
            median(baseline),
            limit,
        );
    }
    berth.file("large.yaml", vec![b'#'; 33 << 20]);
    let started = Instant::now();
    assert_says(berth.refuses("bundle large --clusters= -f large.yaml").await, "32 MB");
    met & report("refusing 33 MB", seconds(started.elapsed()), "", true)
}
