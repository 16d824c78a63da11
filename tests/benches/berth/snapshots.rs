//! Starting a cluster from a snapshot (a *fork*) compared with preparing a new one each time, and the memory and CPU
//! time that a sleeping cluster uses.

use std::time::{Duration, Instant};

use berth_host::activity;
use berth_tests::*;
use tokio::time::sleep;

use crate::{compare, footprint::megabytes, median, report, seconds};

const ROUNDS: usize = 5;
const SLEEPERS: usize = 20;
const REST: Duration = Duration::from_secs(10);

/// From `berth request` until a first call has been answered.
async fn timed_request(berth: &Berth, arguments: &str) -> (Duration, Plane) {
    let started = Instant::now();
    let cluster = berth.request(arguments).await;
    cluster.has_config_map("any").await;
    (started.elapsed(), cluster)
}

pub async fn measure_forks() -> bool {
    let Some(addons) = addons() else { return false };
    let (berth, plane) = Berth::up("").await;
    let crds = kube_prometheus(&berth, &addons).await.join("setup");
    let (mut empty, mut prepared, mut cold, mut warm) = (vec![], vec![], vec![], vec![]);
    for round in 0..ROUNDS {
        let (started, (took, cluster)) = (Instant::now(), timed_request(&berth, "r --purpose dev").await);
        cluster.try_kubectl(&["apply", "--server-side", "--filename", crds.to_str().unwrap()]).await.unwrap();
        cluster.deploy_hello().await;
        cluster.all(resource("monitoring.coreos.com/v1", "thanosrulers"), "").await;
        prepared.push(started.elapsed());
        empty.push(took);
        if round == 0 {
            berth.ok("snapshot r --name base").await;
        }
        berth.ok("release r").await;
        cold.push(timed_request(&berth, "r --purpose dev --snapshot base").await.0);
        berth.ok("release r").await;
    }
    plane.purposes(json!({"ci": purpose("local", "Exclusive", json!({"warm": 1, "snapshot": {"namespace": "default", "name": "base"}}))})).await;
    for _ in 0..ROUNDS {
        plane.all_in(Kind::Cluster, 1, "Ready").await;
        // Let the pooled cluster settle, as it normally would before it is claimed. A new API server is busy with its
        // CRDs at first.
        sleep(Duration::from_secs(4)).await;
        warm.push(timed_request(&berth, "r --purpose ci").await.0);
        berth.ok("release r").await;
    }
    let (prepared, warm) = (median(prepared), median(warm));
    report("a new cluster with kube-prometheus' CRDs and an application", seconds(prepared), "", true);
    report("the same from a warm pool of its snapshot", seconds(warm), "", true);
    let ratio = prepared.div_duration_f64(warm);
    report("  times as fast", format!("{ratio:.1}"), "at least 20", ratio >= 20.0)
        & compare("a cold fork, against an empty cluster", median(cold), median(empty), 1.3)
}

pub async fn measure_sleep() -> bool {
    let (berth, plane) = Berth::supervised("").await;
    plane.purposes(json!({"preview": purpose("local", "Exclusive", json!({"sleepAfter": "1s"}))})).await;
    let (mut cold, mut clusters, mut waking) = (vec![], vec![], vec![]);
    for number in 0..SLEEPERS {
        let (took, cluster) = timed_request(&berth, &format!("r{number} --purpose preview")).await;
        cold.push(took);
        clusters.push(cluster);
    }
    for number in 0..SLEEPERS {
        plane.asleep(&format!("r{number}")).await;
    }
    let (pids, worker) = (processes_in(&berth.folder.join("clusters")), berth.pid("provider-1").await);
    let cpu_time = || (pids.iter().map(|pid| activity::cpu_time(*pid)).sum::<Duration>(), activity::cpu_time(worker));
    let (before, ()) = (cpu_time(), sleep(REST).await);
    let (clusters_time, worker_time) = (cpu_time().0 - before.0, cpu_time().1 - before.1);
    let each = pids.iter().map(|pid| megabytes(*pid)).sum::<f64>() / SLEEPERS as f64;
    for (number, cluster) in clusters.iter().enumerate().take(ROUNDS) {
        let started = Instant::now();
        cluster.kubectl("get namespaces").await;
        waking.push(started.elapsed());
        plane.asleep(&format!("r{number}")).await;
    }
    report(
        &format!("memory of each of {SLEEPERS} sleeping clusters"),
        format!("{each:.1} MB"),
        "at most 15 MB",
        each <= 15.0,
    ) & report(
        &format!("their processor time in {} s", REST.as_secs()),
        seconds(clusters_time),
        "none",
        clusters_time.is_zero(),
    ) & report("  their worker's", seconds(worker_time), "", true)
        & compare("`kubectl get` that wakes one, against a cold start", median(waking), median(cold), 1.2)
}
