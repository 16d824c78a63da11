//! Berth takes over a plane from OpenControlPlane's scheduler.

use berth_model::manifest;
use berth_tests::*;

#[tokio::test]
async fn a_plane_that_their_scheduler_filled_is_taken_over_without_moving_a_request() {
    let (berth, plane) = Berth::up("--workers 0").await;
    berth.kill("scheduler").await;
    // Three requests are bound to a cluster that has room for two, as a race in OpenControlPlane's scheduler can leave
    // it.
    let mut finalizers = Vec::new();
    for name in ["a", "b", "c"] {
        let mut theirs = request(name, "two");
        theirs["metadata"]["finalizers"] = json!(["clusters.openmcp.cloud/request"]);
        finalizers.push(format!("{TENANT}{}", text(&plane.apply(theirs).await["metadata"]["uid"])));
        let status =
            json!({"phase": "Granted", "observedGeneration": 1, "cluster": {"name": "old", "namespace": "default"}});
        plane.patch(Kind::ClusterRequest, name, json!({"status": status})).await;
    }
    let mut old = object(Kind::Cluster, "old", json!({"profile": "theirs", "tenancy": "Shared", "purposes": ["two"]}));
    old["metadata"]["finalizers"] = json!(finalizers);
    old["metadata"]["labels"] = json!({"clusters.openmcp.cloud/delete-without-requests": "true"});
    let old = plane.apply(old).await;

    let mut config_map = core("ConfigMap", "operator");
    let config = json!({"managedControlPlane": {}, "scheduler": {"purposeMappings": {"two": purpose("theirs", "Shared", json!({"tenancyCount": 2, "typo": 1}))}}});
    config_map["data"] = json!({"config": manifest::to_yaml(&config), "later": "scheduler: {strategy: Simple}"});
    berth.file("map.json", config_map.to_string());
    let imported = berth.command("config import map.json").output().await.unwrap();
    assert_says(String::from_utf8_lossy(&imported.stderr), "scheduler.purposeMappings.two.typo");
    berth.file("config.yaml", imported.stdout);
    berth.ok("publish -f config.yaml").await;
    berth.ok("up").await;

    assert_eq!(plane.phase(Kind::SchedulerConfig, "default", "Active").await["spec"]["strategy"], "Simple");
    assert_ne!(plane.place(request("d", "two")).await, "default/old");
    for name in ["a", "b", "c"] {
        plane.await_message(Kind::ClusterRequest, name, "assigned to Cluster default/old").await;
    }
    assert_eq!(plane.get(Kind::Cluster, "old").await, Some(old));
    for name in ["a", "b", "c"] {
        plane.delete(Kind::ClusterRequest, name).await;
    }
    plane.gone(Kind::Cluster, "old").await;
}
