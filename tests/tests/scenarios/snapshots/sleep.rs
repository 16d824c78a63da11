//! A `local` cluster that sleeps.

use berth_tests::*;

#[tokio::test]
async fn a_call_wakes_a_cluster_and_access_that_ended_meanwhile_is_gone() {
    let (berth, plane) = Berth::up("").await;
    plane.purposes(json!({"preview": purpose("local", "Exclusive", json!({"sleepAfter": "4s"}))})).await;
    let mine = berth.request("mine --purpose preview").await;
    plane.apply_all([access("guest", "mine", "view"), access("forgotten", "mine", "view")]).await;
    let guests = [plane.granted("guest").await, plane.granted("forgotten").await];
    mine.read_through_sleep("data").await.unwrap();
    mine.apply(core("ConfigMap", "data")).await;
    let cluster = plane.asleep("mine").await;
    let servers = berth.servers(&cluster);
    assert_eq!(readiness(&cluster)["status"], "True");
    assert_eq!(processes_in(&berth.folder.join("clusters")), [servers.wake_proxy.pid().unwrap()]);

    // Neither a Bundle nor a restart of Berth wakes it.
    let mut addon = core("ConfigMap", "addon");
    addon["metadata"]["namespace"] = "default".into();
    plane.apply(object(Kind::Bundle, "addon", json!({"clusters": {}, "manifests": [addon]}))).await;
    plane.wait_all(Kind::Delivery, |all| all.len() == 1).await;
    berth.ok("down").await;
    berth.ok("up").await;
    assert!(servers.api_server.pid().is_none() && servers.wake_proxy.pid().is_some());

    // Both grants end, and their holders call, while no worker runs to revoke them. One grant's Access is even removed
    // without its finalizer having run.
    berth.kill("provider-1").await;
    for name in ["guest", "forgotten"] {
        plane.delete(Kind::AccessRequest, name).await;
    }
    let is_ending = |access: &&Value| access["metadata"]["deletionTimestamp"].is_string();
    let accesses = plane.wait_all(Kind::Access, |all| all.iter().filter(is_ending).count() == 2).await;
    let forgotten = accesses.iter().find(|access| access["spec"]["request"]["name"] == "forgotten").unwrap();
    plane.patch(Kind::Access, &name_of(&forgotten["metadata"]), json!({"metadata": {"finalizers": null}})).await;
    let calls = futures::future::join_all(guests.iter().map(|guest| guest.read_through_sleep("data")));
    for answer in tokio::join!(calls, berth.ok("up")).0 {
        assert!(matches!(answer.unwrap_err().code(), Some(401 | 403)));
    }
    plane.phase(Kind::Bundle, "addon", "Applied").await;

    plane.asleep("mine").await;
    assert_says(
        mine.kubectl(&format!("get configmaps --cache-dir={}", berth.scratch.path().join("cache").display())).await,
        "addon",
    );
    assert_eq!(readiness(&plane.asleep("mine").await)["status"], "True");
    berth.ok("release mine").await;
    assert!(berth.local_clusters().is_empty() && processes_in(&berth.folder.join("clusters")).is_empty());

    let _driver = StandIn::install(&berth, &plane, "quick").await;
    plane.purposes(json!({"quick": {"sleepAfter": "1s"}})).await;
    berth.request("other --purpose quick").await;
    assert_says(text(&condition(&plane.list(Kind::Cluster).await[0], "Asleep")["message"]), "it cannot sleep");
    assert_says(berth.refuses("snapshot other --name no").await, "cannot save a cluster");
    assert_says(berth.refuses("logs --request other").await, "cannot read a cluster's logs");
}
