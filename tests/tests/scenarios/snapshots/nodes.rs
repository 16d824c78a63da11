//! Snapshots and sleep of clusters with a node.

use berth_tests::*;

#[tokio::test]
async fn two_forks_serve_a_volume_and_diverge_and_one_wakes_for_its_page() {
    let Some(image) = image().await else { return };
    let (berth, plane) = Berth::up_with_nodes(image, "").await;
    plane.docker_purpose("app", json!({"nodes": 1, "ports": {"http": 30080}}), json!({})).await;
    plane.purposes(json!({"preview": purpose("app", "Exclusive", json!({"sleepAfter": "1h"}))})).await;
    let original = berth.request("original --purpose app").await;
    berth.ok(&format!("load original {BUSYBOX}")).await;
    let (mut claim, mut service, mut pod) = (
        core("PersistentVolumeClaim", "data"),
        core("Service", "web"),
        busybox_pod("web", "exec httpd -f -p 8080 -h /data"),
    );
    claim["spec"] = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    service["spec"] =
        json!({"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 8080, "nodePort": 30080}]});
    pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod["spec"]}});
    original
        .apply_all([
            claim,
            service,
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}),
        ])
        .await;
    original.exec_until_ok("deployment/web", "echo saved >/data/index.html").await;
    let file = format!("berth-{}:/var/lib/berth/kubeconfig", plane.identity("original").await);
    docker_with(&["cp", &file, berth.scratch.path().to_str().unwrap()], "").await;
    let certificate = Login::parse(&std::fs::read(berth.scratch.path().join("kubeconfig")).unwrap()).unwrap();
    berth.ok("snapshot original --name app").await;
    berth.ok("release original").await;

    let (a, b) = tokio::join!(
        berth.request("a --purpose app --snapshot app"),
        berth.request("b --purpose preview --snapshot app")
    );
    for (name, fork) in [("a", &a), ("b", &b)] {
        await_page(&plane.published(name, "http").await, "saved").await;
        fork.exec_until_ok("deployment/web", &format!("echo {name} >>/data/index.html")).await;
        for old in [&original.login, &certificate] {
            let api = Api::new(&Login { server: fork.login.server.clone(), ca: fork.login.ca.clone(), ..old.clone() })
                .await
                .unwrap();
            assert_eq!(api.user().await.unwrap_err().code(), Some(401));
        }
    }
    await_page(&plane.published("a", "http").await, "saved\na\n").await;
    assert_says(berth.ok("logs --request a kubelet --tail 5").await, "kubelet-node-1 | ");
    berth.ok("release a").await;

    let sleep_after = async |after: &str| {
        plane
            .patch(
                Kind::Cluster,
                &plane.assigned("b").await,
                json!({"metadata": {"annotations": {"berth.dev/sleep-after": after}}}),
            )
            .await
    };
    sleep_after("1s").await;
    plane.asleep("b").await;
    let container = format!("berth-{}", plane.identity("b").await);
    until("only its init and Berth run", async || run_docker(&format!("top {container}")).await.lines().count() == 3)
        .await;
    sleep_after("1h").await;
    await_page(&plane.published("b", "http").await, "saved\nb\n").await;
    assert_says(b.kubectl("get nodes").await, "node-1");

    let volume =
        format!("berth-snapshot-{}", text(&plane.get(Kind::ClusterSnapshot, "app").await.unwrap()["metadata"]["uid"]));
    docker_with(
        &["run", "--rm", &format!("--volume={volume}:/snapshot"), BUSYBOX, "sh", "-c", "echo x >>/snapshot/node-1.tar"],
        "",
    )
    .await;
    assert_says(berth.refuses("request damaged --purpose app --snapshot app").await, "it is damaged: node-1.tar");
    berth.ok("down --purge").await;
    assert_eq!(run_docker(&format!("volume ls --quiet --filter=name={volume}")).await, "");
}
