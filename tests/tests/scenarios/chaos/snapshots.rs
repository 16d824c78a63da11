//! Kills the worker at each step of saving, forking, sleeping and waking. Each step is recognized by the files that
//! have appeared in the state folder, and a seeded delay varies the moment of the kill within the step.

use std::{path::Path, time::Duration};

use berth_host::files;
use berth_tests::*;

use super::setting;

#[tokio::test]
async fn a_killed_worker_loses_and_leaks_no_snapshot_fork_or_sleeper() {
    let (berth, plane) = Berth::supervised("").await;
    plane.purposes(json!({"preview": purpose("local", "Exclusive", json!({"sleepAfter": "1h"}))})).await;
    berth.request("original --purpose dev").await.apply(core("ConfigMap", "data")).await;
    let (original, snapshots) = (berth.local_clusters(), berth.folder.join("snapshots"));
    let fork_has = |file: &str| {
        berth.local_clusters().iter().any(|folder| !original.contains(folder) && folder.join(file).exists())
    };
    let is_running = |pid: i32| Path::new(&format!("/proc/{pid}/cwd")).exists();
    for seed in setting("BERTH_CHAOS_SEEDS").unwrap_or(vec![1]) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut kill_when = async |step: &str, has_begun: &dyn Fn() -> bool| {
            let worker =
                eventually("a worker runs", async || berth.pids().await.get("provider-1").copied().ok_or("none")).await;
            in_time(async {
                while !has_begun() {
                    tokio::time::sleep(Duration::from_millis(2)).await;
                }
            })
            .await;
            tokio::time::sleep(Duration::from_millis(rng.u64(..20 * seed.clamp(1, 10)))).await;
            println!("seed {seed}: killing the worker as it {step}");
            signal(worker, Signal::KILL);
            until("it is gone", async || !is_running(worker)).await;
        };

        plane.apply(object(Kind::ClusterSnapshot, "base", json!({"request": "original"}))).await;
        kill_when("saves", &|| !files::entries(&snapshots).is_empty()).await;
        plane.phase(Kind::ClusterSnapshot, "base", "Ready").await;
        plane
            .apply_all([
                annotated(request("fork", "preview"), "berth.dev/snapshot", "base"),
                access("fork", "fork", "view"),
            ])
            .await;
        kill_when("fills the fork's store", &|| fork_has("etcd.pid")).await;
        kill_when("starts the fork", &|| fork_has("apiserver.pid")).await;
        let fork = plane.granted("fork").await;

        let cluster = plane.assigned("fork").await;
        let sleep_after = async |after: &str| {
            plane
                .patch(Kind::Cluster, &cluster, json!({"metadata": {"annotations": {"berth.dev/sleep-after": after}}}))
                .await
        };
        // This is longer than the interval between the supervisor's probes. If those counted as calls, the cluster
        // would never sleep.
        sleep_after("8s").await;
        kill_when("stops the servers", &|| fork_has("asleep")).await;
        assert!(berth.servers(&plane.asleep("fork").await).etcd.pid().is_none());
        sleep_after("1h").await;
        let has_woken = || !fork_has("asleep");
        assert!(tokio::join!(fork.read_through_sleep("data"), kill_when("wakes it", &has_woken)).0.unwrap().is_some());

        assert_eq!(walk(&snapshots).len(), 2, "one folder with one file");
        berth.ok("snapshot --delete --name base").await;
        plane.delete(Kind::AccessRequest, "fork").await;
        berth.ok("release fork").await;
        assert!(walk(&snapshots).is_empty() && berth.local_clusters() == original);
        assert_eq!(processes_in(&berth.folder.join("clusters")), processes_in(&original[0]));
    }
}
