//! Processes are killed, and each piece of work is still done exactly once.

use berth_tests::*;

const SERVICES: [&str; 5] = ["watcher-platform", "scheduler", "access-granter", "provider-1", "nats"];

#[tokio::test]
async fn killing_any_service_in_mid_request_or_mid_release_leaves_one_cluster_or_none() {
    // While the gate file exists, no API server starts. So a request cannot be granted before the kill, however late
    // that comes.
    let berth = Berth::unstarted();
    let (gate, clusters) = (berth.scratch.path().join("gate"), berth.folder.join("clusters"));
    let wait_at_gate = format!(r#"while [ "$1" != --version ] && [ -e '{}' ]; do sleep 0.05; done"#, gate.display());
    berth.wrap_api_server(&wait_at_gate);
    berth.ok("up").await;
    let plane = berth.plane("platform").await;
    for service in SERVICES {
        let pid = berth.pid(service).await;
        std::fs::write(&gate, "").unwrap();
        plane.apply_all([request("a", "dev"), access("a", "a", "cluster-admin")]).await;
        // The cluster's etcd runs, and the worker has not yet recorded that the cluster exists.
        until("the cluster is starting", async || !processes_in(&clusters).is_empty()).await;
        signal(pid, Signal::KILL);
        assert_ne!(plane.get(Kind::AccessRequest, "a").await.unwrap()["status"]["phase"], "Granted");
        until("it is gone", async || berth.process(service).await.is_none()).await;
        std::fs::remove_file(&gate).unwrap();
        berth.ok("up").await;
        assert!(plane.granted("a").await.may_list(Resource::NAMESPACES, "").await);
        assert_eq!(
            (plane.list(Kind::Cluster).await.len(), berth.local_clusters().len(), processes_in(&clusters).len()),
            (1, 1, 3),
            "{service}"
        );

        // Suspend the service first, so that the release cannot finish before the kill.
        signal(berth.pid(service).await, Signal::STOP);
        plane.delete(Kind::AccessRequest, "a").await;
        plane.delete(Kind::ClusterRequest, "a").await;
        if ["access-granter", "provider-1"].contains(&service) {
            plane.wait_all(Kind::Cluster, |all| all.iter().all(|cluster| tenants(cluster).is_empty())).await;
        } else if service == "scheduler" {
            plane.gone(Kind::AccessRequest, "a").await;
        }
        berth.kill(service).await;
        berth.ok("up").await;
        for kind in [Kind::ClusterRequest, Kind::AccessRequest, Kind::Cluster, Kind::Access] {
            plane.wait_all(kind, <[Value]>::is_empty).await;
        }
        assert!(berth.local_clusters().is_empty() && processes_in(&clusters).is_empty(), "{service}");
        assert!(plane.api.list(&Resource::SECRETS.within("")).await.unwrap().is_empty(), "{service}");
    }
}

#[tokio::test]
async fn killing_any_service_amid_a_burst_leaves_one_cluster_for_each_request() {
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    let names: Vec<String> = (0..12).map(|n| format!("r{n}")).collect();
    for service in SERVICES {
        let pid = berth.pid(service).await;
        plane.apply_all(names.iter().flat_map(|name| [request(name, "quick"), access(name, name, "view")])).await;
        signal(pid, Signal::KILL);
        until("it is gone", async || berth.process(service).await.is_none()).await;
        berth.ok("up").await;
        plane.all_in(Kind::AccessRequest, names.len(), "Granted").await;
        assert_eq!(
            (plane.list(Kind::Cluster).await.len(), driver.cluster_count()),
            (names.len(), names.len()),
            "{service}"
        );

        let pid = berth.pid(service).await;
        for name in &names {
            plane.delete(Kind::AccessRequest, name).await;
            plane.delete(Kind::ClusterRequest, name).await;
        }
        signal(pid, Signal::KILL);
        until("it is gone", async || berth.process(service).await.is_none()).await;
        berth.ok("up").await;
        for kind in [Kind::ClusterRequest, Kind::AccessRequest, Kind::Cluster, Kind::Access] {
            plane.wait_all(kind, <[Value]>::is_empty).await;
        }
        assert_eq!(driver.cluster_count(), 0, "{service}");
    }
}

/// Guards against a second cluster being made when creation outlasts every timeout on the bus, and its worker dies
/// before it has recorded the result.
#[tokio::test]
async fn a_slow_creation_is_adopted_by_the_next_worker() {
    let (berth, plane) = Berth::up("--workers 2").await;
    let driver = StandIn::install(&berth, &plane, "slow").await;
    driver.close_gate();
    let name = plane.place(request("a", "slow")).await;
    until("the cluster exists", async || driver.cluster_count() == 1).await;
    let first = plane.get(Kind::Cluster, &name).await.unwrap();
    berth.kill(annotation(&first, "berth.dev/worker")).await;
    plane
        .wait(Kind::Cluster, &name, |cluster| {
            annotation(cluster, "berth.dev/worker") != annotation(&first, "berth.dev/worker")
        })
        .await;
    assert_eq!(driver.calls("ensure"), 1, "the dead worker's program still runs, so no second one starts");
    driver.open_gate();
    let ready = plane.phase(Kind::Cluster, &name, "Ready").await;
    assert_eq!(
        (annotation(&ready, "berth.dev/identity"), driver.cluster_count()),
        (annotation(&first, "berth.dev/identity"), 1)
    );
}

/// Guards against a deletion that is lost because it races with a status write.
#[tokio::test]
async fn deleting_while_the_provider_writes_status_always_ends_with_nothing() {
    let (berth, plane) = Berth::shared("").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    let churn = async |n: u64| {
        let name = format!("default/c{n}");
        for round in 0..50 {
            plane.apply(object(Kind::Cluster, &name, json!({"profile": "quick", "tenancy": "Exclusive"}))).await;
            // Each round deletes the Cluster after a different one of the worker's writes.
            let stage = [&["metadata", "finalizers"][..], &["status", "phase"], &["status", "endpoints", "0"]]
                [round % 3]
                .join("/");
            plane.wait(Kind::Cluster, &name, |cluster| cluster.pointer(&format!("/{stage}")).is_some()).await;
            plane.delete(Kind::Cluster, &name).await;
            plane.delete(Kind::Cluster, &name).await;
            plane.gone(Kind::Cluster, &name).await;
        }
    };
    futures::future::join_all((0..4).map(churn)).await;
    assert_eq!((driver.cluster_count(), driver.calls("delete") >= 200), (0, true));
    assert!(plane.api.list(&Resource::SECRETS.within("berth-system")).await.unwrap().is_empty());
}

#[tokio::test]
async fn the_bus_can_be_deleted_and_is_rebuilt_from_the_plane() {
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    let kept = berth.request("kept --purpose quick").await;
    plane
        .apply(object(
            Kind::ClusterProfile,
            "doomed",
            json!({"providerRef": {}, "providerConfigRef": {}, "supportedVersions": []}),
        ))
        .await;
    let (admin, _) = connect(&berth.folder.join("bus.json")).await;
    let doomed =
        async || last_state(&admin, "berth.state.platform.clusterprofile._.doomed").await.map(|(change, _)| change);
    until("it is mirrored", async || doomed().await.as_deref() == Some("dev.berth.object.changed")).await;

    // What changes while the watcher is away is found when it lists again.
    berth.kill("watcher-platform").await;
    plane.delete(Kind::ClusterProfile, "doomed").await;
    berth.ok("up").await;
    assert_eq!(doomed().await.as_deref(), Some("dev.berth.object.deleted"));

    let before = plane.list(Kind::Cluster).await;
    assert!(!berth.read("logs/scheduler.log").contains("every kind"), "the bus did not narrow the consumer");
    berth.kill("nats").await;
    std::fs::remove_dir_all(berth.folder.join("nats")).unwrap();
    berth.ok("up").await;
    berth.request("later --purpose quick").await;
    assert_eq!(
        plane.get(Kind::Cluster, &name_of(&before[0]["metadata"])).await.unwrap()["metadata"],
        before[0]["metadata"]
    );
    assert_eq!((driver.cluster_count(), driver.calls("delete")), (2, 0));
    assert!(kept.may_list(Resource::NAMESPACES, "").await);
}
