//! Changing a purpose that has tenants, a deletion that is blocked, and a quota that Kubernetes would ignore.

use berth_tests::*;

#[tokio::test]
async fn a_blocked_deletion_and_an_ignored_quota_say_so_and_an_outdated_cluster_is_drained() {
    let (berth, plane) = Berth::up("").await;
    let mut team = purpose("local", "Shared", json!({}));
    team["template"]["metadata"]["labels"] = json!({"berth.dev/spaces": "true", "berth.dev/kept": "true", "clusters.openmcp.cloud/delete-without-requests": "false"});
    let publish = async |name: &str, spec: &Value| {
        berth.file("purpose.json", object(Kind::ClusterPurpose, name, spec.clone()).to_string());
        berth.ok("publish -f purpose.json").await;
    };
    publish("team", &team).await;
    publish("other", &purpose("local", "Exclusive", json!({"maxTTL": "soon"}))).await;
    plane.await_message(Kind::ClusterPurpose, "other", "spec.maxTTL").await;
    berth.request("mine --purpose team").await;
    let name = plane.assigned("mine").await;
    let admin = Plane::of(
        &berth.servers(&plane.get(Kind::Cluster, &name).await.unwrap()).admin().unwrap().to_yaml("cluster", "admin"),
    )
    .await;
    plane.apply_all([account("web", &["ana"], json!({})), quota("web", json!({"nvidia.com/gpu": 1, "pods": 2}))]).await;
    plane.create_space("shop", "web", "").await.unwrap();
    assert_ne!(
        plane.await_message(Kind::AccountQuota, "web", "Write it as requests.nvidia.com/gpu").await["status"]["phase"],
        "Enforced"
    );

    team["template"]["metadata"]["labels"]["tier"] = "gold".into();
    publish("team", &team).await;
    plane.await_message(Kind::Cluster, &name, "the purpose team now asks for the label tier=gold").await;
    let left = berth.ok(&format!("drain {name}")).await;
    ["ClusterRequest default/mine", "Space shop"].iter().for_each(|tenant| assert_says(&left, tenant));

    let spec = json!({"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": true});
    admin.apply(json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.example.com"}, "spec": spec})).await;
    plane.delete_space("shop").await.unwrap();
    berth.ok("release mine --no-wait").await;
    plane.await_message(Kind::ClusterRequest, "mine", "example.com/v1").await;
    for object in ["space/shop", "request/mine"] {
        until("explain names the API", async || {
            berth.ok(&format!("explain {object}")).await.contains("delete that APIService")
        })
        .await;
    }
    admin.kubectl("delete apiservice v1.example.com").await;
    plane.gone(Kind::ClusterRequest, "mine").await;
    plane.gone(Kind::Cluster, &name).await;
}
