//! A roll-out on clusters with real nodes.

use berth_tests::*;

use super::await_healthy;

#[tokio::test]
async fn a_version_that_never_becomes_ready_stops_at_the_first_cluster() {
    let Some(image) = image().await else { return };
    for (version, command) in
        [("good", "echo good >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"), ("bad", "exec sleep 3600")]
    {
        docker_with(
            &["build", &format!("--tag=berth-test-shop:{version}"), "-"],
            &format!("FROM {BUSYBOX}\nCMD {command}"),
        )
        .await;
    }
    let (berth, plane) = Berth::up_with_nodes(image, "").await;
    plane
        .docker_purpose(
            "shop",
            json!({"nodes": 1, "ports": {"http": 30080}, "images": ["berth-test-shop:good", "berth-test-shop:bad"]}),
            json!({}),
        )
        .await;
    let mut pages = futures::future::join_all(["a", "b", "c"].map(async |name| {
        berth.request(&format!("{name} --purpose shop")).await;
        (plane.assigned(name).await, plane.published(name, "http").await)
    }))
    .await;
    pages.sort();
    let objects = |version: &str| {
        let container = json!({"name": "web", "image": format!("berth-test-shop:{version}"), "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}});
        let pod = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"terminationGracePeriodSeconds": 0, "containers": [container]}});
        let spec =
            json!({"strategy": {"type": "Recreate"}, "selector": {"matchLabels": {"app": "web"}}, "template": pod});
        let mut service = core("Service", "web");
        service["spec"] =
            json!({"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 8080, "nodePort": 30080}]});
        json!([service, {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}])
    };
    ["good", "bad"]
        .iter()
        .for_each(|version| drop(berth.file(&format!("{version}.json"), objects(version).to_string())));
    berth.ok("bundle shop -f good.json --clusters= --batch 1 --wait").await;
    await_healthy(&plane, "shop").await;
    berth.file(
        "inline.json",
        object(
            Kind::Bundle,
            "shop",
            json!({"clusters": {}, "manifests": [core("ConfigMap", "a")], "rollout": {"batch": 1}}),
        )
        .to_string(),
    );
    assert_says(berth.ok("diff -f inline.json").await, "stage 3 of 3");

    berth.ok("bundle shop -f bad.json").await;
    let others = async || {
        plane
            .list(Kind::Delivery)
            .await
            .split_off(1)
            .into_iter()
            .map(|delivery| delivery["spec"].clone())
            .collect::<Vec<_>>()
    };
    plane.await_message(Kind::Bundle, "shop", "Replicas is 0 of 1. The roll-out waits at stage 1 of 3").await;
    let before = others().await;
    for service in ["tenancy", "provider-1", "watcher-platform", "scheduler", "nats"] {
        berth.kill(service).await;
    }
    berth.ok("up").await;
    // Once this marker Bundle has been applied everywhere, every restarted service has also reconciled the roll-out.
    plane
        .apply(object(Kind::Bundle, "marker", json!({"clusters": {}, "manifests": [core("ConfigMap", "marker")]})))
        .await;
    plane.phase(Kind::Bundle, "marker", "Applied").await;
    plane.delete(Kind::Bundle, "marker").await;
    plane.gone(Kind::Bundle, "marker").await;
    assert_eq!(
        (others().await, &plane.get(Kind::Bundle, "shop").await.unwrap()["status"]["applied"]),
        (before, &json!(1))
    );
    assert_says(berth.ok("explain bundle/shop").await, "--undo");
    for (_, page) in &pages[1..] {
        await_page(page, "good").await;
    }
    berth.ok("bundle shop --undo --wait").await;
    await_healthy(&plane, "shop").await;
    await_page(&pages[0].1, "good").await;
}
