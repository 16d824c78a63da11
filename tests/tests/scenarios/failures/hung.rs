//! Clusters and drivers that hang.

use berth_tests::*;

/// Every call hangs while the gate is closed, except those for the Cluster `sound`.
const HANG: &str = r#"[[ $BERTH_CLUSTER == sound-* ]] || while [[ -f $0.gate ]]; do sleep 0.2; done"#;

fn has_reason(cluster: &Value, reason: &str) -> bool {
    readiness(cluster)["reason"] == reason
}

/// The worker runs with a concurrency of one, so a single hung operation of each kind could block all others.
#[tokio::test]
async fn hung_repairs_teardowns_and_creations_hold_up_no_new_cluster() {
    let (berth, plane) = Berth::up("--concurrency 1").await;
    let create = async |name: &str, profile: &str| {
        plane.apply(object(Kind::Cluster, name, json!({"profile": profile, "tenancy": "Exclusive"}))).await;
    };
    let (old, new) = (StandIn::install(&berth, &plane, "old").await, StandIn::install(&berth, &plane, "new").await);
    // Neither driver times out within the test. An operation gives up its slot after a fraction of its timeout, so
    // those of `old` keep their slots throughout, and those of `new` soon give them up.
    for (name, timeout) in [("old", "10h"), ("new", "4m")] {
        plane.patch(Kind::ProviderConfig, name, json!({"spec": {"timeout": timeout}})).await;
        plane.phase(Kind::ProviderConfig, name, "Ready").await;
    }
    let proxy = Proxy::to(&plane.login.server).await;
    old.prints(&plane.kubeconfig().replace(&plane.login.server, &format!("https://{}", proxy.address)));
    for name in ["broken-1", "broken-2", "deleted-1", "deleted-2"] {
        create(name, "old").await;
    }
    plane.all_in(Kind::Cluster, 4, "Ready").await;

    for driver in [&old, &new] {
        driver.close_gate();
        driver.hook(HANG);
    }
    for name in ["deleted-1", "deleted-2"] {
        plane.delete(Kind::Cluster, name).await;
    }
    until("a teardown hangs", async || old.calls("delete") == 1).await;
    proxy.cut();
    until("a repair hangs", async || old.calls("ensure") == 5).await;
    create("hanging", "new").await;
    until("a creation hangs", async || new.calls("ensure") == 1).await;
    create("sound", "new").await;
    plane.phase(Kind::Cluster, "sound", "Ready").await;

    plane.wait(Kind::Cluster, "hanging", |cluster| has_reason(cluster, "DriverSlow")).await;
    for phase in ["Not Ready", "Terminating"] {
        let waits = |cluster: &&Value| cluster["status"]["phase"] == phase && message(cluster).contains("a free slot");
        plane.wait_all(Kind::Cluster, |all| all.iter().filter(waits).count() == 1).await;
    }
    assert_eq!((old.calls("ensure"), old.calls("delete")), (5, 1), "each kind of work keeps to its slots");

    proxy.pass();
    old.open_gate();
    new.open_gate();
    plane.all_in(Kind::Cluster, 4, "Ready").await;
    assert_eq!((old.cluster_count(), new.cluster_count()), (2, 2));
}

#[tokio::test]
async fn a_local_cluster_whose_api_server_hangs_is_restarted_with_its_data() {
    let (berth, plane) = Berth::up("").await;
    let user = berth.request("a --purpose dev").await;
    user.apply(core("ConfigMap", "kept")).await;
    let name = plane.assigned("a").await;
    let servers = berth.servers(&plane.phase(Kind::Cluster, &name, "Ready").await);
    let api_server = servers.api_server.pid().unwrap();
    signal(api_server, Signal::STOP);
    plane.phase(Kind::Cluster, &name, "Not Ready").await;
    plane.phase(Kind::Cluster, &name, "Ready").await;
    assert_ne!(servers.api_server.pid(), Some(api_server));
    assert!(Plane::of(&user.kubeconfig()).await.has_config_map("kept").await);

    // The API server's own probe does not cover the controller manager.
    signal(servers.controllers.pid().unwrap(), Signal::STOP);
    plane.await_message(Kind::Cluster, &name, "its controller-manager is suspended").await;
}
