//! Bundles: add-ons on every matching cluster.

use berth_tests::*;

use super::fleet;

fn bundle(name: &str, labels: Value, manifests: Value) -> Value {
    object(Kind::Bundle, name, json!({"clusters": {"matchLabels": labels}, "manifests": manifests}))
}

#[tokio::test]
async fn a_bundle_follows_its_selector_and_is_kept_as_it_says() {
    let (_berth, plane, a, b) = fleet().await;
    let (widgets, maps) = (resource("example.com/v1", "widgets"), Resource::CONFIG_MAPS);
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    // The objects are listed in the wrong order on purpose: the Widget needs the CRD and the Namespace that follow it.
    let add_on = |size: i32| {
        json!([
            {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w", "namespace": "tools"}, "size": size},
            config_map("settings", json!({})),
            {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"}, "spec": spec},
            core("Namespace", "tools"),
        ])
    };
    plane.apply(bundle("tools", json!({"site": "a"}), add_on(1))).await;
    assert_eq!(plane.phase(Kind::Bundle, "tools", "Applied").await["status"]["applied"], 1);
    let widget = a.admin.find(widgets.clone(), "tools", "w").await.unwrap();
    assert!(b.admin.get(Kind::Namespace, "tools").await.is_none() && plane.list(Kind::Delivery).await.len() == 1);

    // Only the difference is applied.
    let applied = a.admin.calls("APPLY", "configmaps").await;
    plane.apply(bundle("tools", json!({"site": "a"}), add_on(2))).await;
    a.admin.await_object(widgets.clone(), "tools", "w", |widget| widget["size"] == 2).await;
    plane.patch(Kind::Cluster, "clusters/b", json!({"metadata": {"labels": {"site": "a"}}})).await;
    plane.wait(Kind::Bundle, "tools", |bundle| bundle["status"]["applied"] == 2).await;
    assert_eq!(b.admin.find(widgets.clone(), "tools", "w").await.unwrap()["size"], 2);
    assert_eq!(a.admin.calls("APPLY", "configmaps").await, applied);

    a.admin.api.delete(&widgets.object("tools", "w"), json!({})).await.unwrap();
    a.admin
        .await_object(widgets.clone(), "tools", "w", |new| new["metadata"]["uid"] != widget["metadata"]["uid"])
        .await;
    a.admin
        .api
        .merge(&maps.object("default", "settings"), &json!({"metadata": {"labels": null, "annotations": null}}))
        .await
        .unwrap();
    a.admin.await_object(maps.clone(), "default", "settings", |map| map["metadata"]["labels"].is_object()).await;

    // An object that Berth does not own is not overwritten, and a Bundle with an error keeps its last good objects.
    let theirs = a.admin.api.create(&maps.within("default"), &config_map("theirs", json!({"a": "b"}))).await.unwrap();
    plane.apply(bundle("tools", json!({"site": "a"}), json!([config_map("theirs", json!({}))]))).await;
    plane.await_message(Kind::Bundle, "tools", "ConfigMap default/theirs exists").await;
    plane.apply(bundle("tools", json!({"site": "a"}), json!([{"kind": "ConfigMap"}]))).await;
    plane.await_message(Kind::Bundle, "tools", "spec.manifests[0]: apiVersion is missing").await;
    assert!(a.admin.has_config_map("settings").await);
    plane.apply(bundle("tools", json!({"site": "a"}), json!([config_map("settings", json!({}))]))).await;
    plane.phase(Kind::Bundle, "tools", "Applied").await;
    a.admin.gone(Kind::Namespace, "tools").await;
    assert_eq!(a.admin.find(maps.clone(), "default", "theirs").await, Some(theirs));

    plane.patch(Kind::Cluster, "clusters/a", json!({"metadata": {"labels": {"site": "none"}}})).await;
    a.admin.await_absent(maps.clone(), "default", "settings").await;
    assert!(b.admin.has_config_map("settings").await);
    plane.delete(Kind::Cluster, "clusters/b").await;
    plane.gone(Kind::Cluster, "clusters/b").await;
    assert!(!b.admin.has_config_map("settings").await);
    plane.wait_all(Kind::Delivery, <[Value]>::is_empty).await;
}

#[tokio::test]
async fn a_warm_cluster_is_ready_only_with_its_bundles() {
    let (berth, plane) = Berth::shared("").await;
    StandIn::install(&berth, &plane, "pool").await;
    let selector = json!({"berth.dev/warm": "true"});
    plane
        .apply(bundle(
            "base",
            selector.clone(),
            json!([{"apiVersion": "example.com/v1", "kind": "Unknown", "metadata": {"name": "x"}}]),
        ))
        .await;
    plane.purposes(json!({"pool": {"warm": 1}})).await;
    let waiting = plane
        .wait_all(Kind::Cluster, |all| all.len() == 1 && message(&all[0]).contains("it refuses Bundle base"))
        .await;
    assert_eq!(waiting[0]["status"]["phase"], "Progressing");
    plane.apply(bundle("base", selector, json!([config_map("base", json!({}))]))).await;
    plane.all_in(Kind::Cluster, 1, "Ready").await;
    assert!(plane.has_config_map("base").await);
    plane.delete(Kind::Bundle, "base").await;
    plane.gone(Kind::Bundle, "base").await;
    assert!(!plane.has_config_map("base").await);
}
