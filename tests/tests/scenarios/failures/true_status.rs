//! Statuses stay accurate when all workers stop, or come back under another address.

use berth_tests::*;

const NO_WORKER: &str = "no worker of the provider group default is running";

#[tokio::test]
async fn without_a_worker_nothing_says_ready_or_busy_and_nothing_is_replaced() {
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    plane.purposes(json!({"pooled": purpose("quick", "Exclusive", json!({"warm": 1}))})).await;
    let kubeconfig = berth.ok("request held --purpose quick").await;
    plane.all_in(Kind::Cluster, 2, "Ready").await;
    let held = plane.assigned("held").await;
    let spec =
        json!({"providerRef": {"name": "theirs"}, "providerConfigRef": {"name": "theirs"}, "supportedVersions": []});
    plane.apply(object(Kind::ClusterProfile, "foreign", spec)).await;
    plane.apply(object(Kind::Cluster, "foreign", json!({"profile": "foreign", "tenancy": "Shared"}))).await;
    let ready = json!({"status": {"phase": "Ready", "observedGeneration": 1}});
    let foreign = plane.patch(Kind::Cluster, "foreign", ready).await;

    berth.ok("scale provider=0").await;
    assert_says(berth.refuses("doctor").await, "no worker is running");
    plane.apply_all([access("second", "held", "view"), request("new", "quick"), access("new", "new", "view")]).await;
    let is_reported =
        |cluster: &&Value| message(cluster).contains(NO_WORKER) && readiness(cluster)["status"] == "Unknown";
    plane.wait_all(Kind::Cluster, |all| all.iter().filter(is_reported).count() == 3).await;
    for name in ["second", "new"] {
        plane.await_message(Kind::AccessRequest, name, NO_WORKER).await;
    }
    let at_rest = plane.list(Kind::Cluster).await;
    assert_says(berth.ok("get clusters").await, "Unknown");
    let explained = berth.command(&format!("explain cluster/{held}")).output().await.unwrap();
    assert_says(String::from_utf8_lossy(&explained.stdout), NO_WORKER);
    eventually("`berth request` says why it waits", async || {
        let printed = berth.refuses("request new --purpose quick --timeout 2s").await;
        if printed.contains(NO_WORKER) { Ok(()) } else { Err(printed) }
    })
    .await;
    assert_eq!(berth.ok("request held --purpose quick").await, kubeconfig, "what was granted works on");
    assert_eq!(plane.list(Kind::Cluster).await, at_rest);

    berth.ok("scale provider=1").await;
    plane.all_in(Kind::Cluster, 4, "Ready").await;
    plane.all_in(Kind::AccessRequest, 3, "Granted").await;
    assert_eq!((driver.calls("ensure"), driver.calls("delete")), (3, 0));
    assert_eq!(plane.get(Kind::Cluster, "foreign").await, Some(foreign));
    assert_says(berth.ok("doctor").await, "provider group default");
}

#[tokio::test]
async fn clusters_and_their_grants_follow_a_new_advertised_name() {
    let (berth, plane) = Berth::up("").await;
    let before = berth.request("a --purpose dev").await;
    before.apply(core("ConfigMap", "kept")).await;

    berth.ok("up --advertise berth.test").await;
    let url = before.login.server.replace("127.0.0.1", "berth.test");
    plane.wait(Kind::Cluster, &plane.assigned("a").await, |cluster| cluster["status"]["apiServer"] == url).await;
    let login = eventually("the kubeconfig has the new name", async || {
        let login = plane.granted("a").await.login;
        if login.server == url { Ok(login) } else { Err(login.server) }
    })
    .await;
    // The name does not resolve, so connect to loopback and check the certificate against it.
    let login = Login { server: before.login.server.clone(), server_name: Some("berth.test".into()), ..login };
    assert!(Plane::of(&login.to_yaml("cluster", "user")).await.has_config_map("kept").await);

    // The cluster's URL stays the same this time, and `berth up` must still wait until the cluster listens on the new
    // address.
    berth.ok("up --listen 127.0.0.2 --advertise berth.test").await;
    let login = Login { server: login.server.replace("127.0.0.1", "127.0.0.2"), ..login };
    assert!(Plane::of(&login.to_yaml("cluster", "user")).await.has_config_map("kept").await);
}
