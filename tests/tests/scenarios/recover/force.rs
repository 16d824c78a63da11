//! What happens to spaces when state is lost or their cluster is dead.

use berth_host::files;
use berth_tests::*;

use super::{audited, crash};

/// Makes spaces of the account `shop`, and waits until they are ready.
async fn spaces(plane: &Plane, names: &[String]) {
    plane.apply(object(Kind::Account, "shop", json!({}))).await;
    let space = |name: &String| {
        let mut namespace = core("Namespace", name);
        namespace["metadata"]["labels"] = json!({"kiosk.sh/account": "shop"});
        namespace
    };
    plane.apply_all(names.iter().map(space)).await;
    for name in names {
        in_phase(plane, name, "Ready").await;
    }
}

async fn in_phase(plane: &Plane, space: &str, phase: &str) {
    let phase = format!(r#""phase":"{phase}""#);
    plane.wait(Kind::Namespace, space, |space| annotation(space, "berth.dev/status").contains(&phase)).await;
}

/// Guards against an empty cache that is read as a deletion, and then against a finalizer that waits for ever for a
/// dead cluster.
#[tokio::test]
async fn spaces_outlive_a_lost_bus_and_only_force_ends_the_wait_for_a_dead_cluster() {
    let (berth, plane) = Berth::up("").await;
    let target = berth.request("real --purpose dev").await;
    let proxy = Proxy::to(&target.login.server).await;
    let login = Login { server: format!("https://{}", proxy.address), ..target.login.clone() };
    berth.file("site", login.to_yaml("site", "admin"));
    berth.ok("import site --kubeconfig site --purpose shared --label berth.dev/spaces=true").await;
    let names: Vec<String> = (0..20).map(|n| format!("space{n}")).collect();
    spaces(&plane, &names).await;
    let data = |space: &String| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "data", "namespace": space}});
    target.apply_all(names.iter().map(data)).await;
    let tenant_namespace = berth.request("tenant --purpose shared").await.login.namespace.unwrap();
    assert_eq!(plane.assigned("tenant").await, "clusters/site");
    let kept = async || {
        let all = target.api.list(&Resource::CONFIG_MAPS.within("").with("fieldSelector", "metadata.name=data")).await;
        let active =
            target.api.list(&Resource::NAMESPACES.within("").with("fieldSelector", "status.phase=Active")).await;
        let is_space = |namespace: &&Value| text(&namespace["metadata"]["name"]).starts_with("space");
        (all.unwrap().len(), active.unwrap().iter().filter(is_space).count())
    };

    crash(&berth).await;
    files::remove(&berth.folder.join("nats")).unwrap();
    berth.ok("up").await;
    // Once a new space is ready, every service has planned from the rebuilt state.
    spaces(&plane, &["later".into()]).await;
    assert_eq!(kept().await, (20, 20));
    plane.all_in(Kind::Cluster, 2, "Ready").await;

    assert_says(berth.refuses("force-delete cluster/site --yes").await, "is not being deleted");
    proxy.answer(|_| (503, "closed".into()));
    plane.delete(Kind::Cluster, "clusters/site").await;
    let stuck = plane.await_message(Kind::Cluster, "clusters/site", "berth force-delete cluster/clusters/site").await;
    assert_says(message(&stuck), "cannot be used");
    assert_says(message(&stuck), "for its spaces and for its requests");
    assert_says(berth.refuses("force-delete cluster/site").await, "Add --yes");
    assert!(audited(&berth, "forced").await.is_empty());

    let left = berth.ok("force-delete cluster/site --yes --reason flood").await;
    let log = audited(&berth, "forced").await.concat();
    for leftover in
        [&proxy.address, "the namespace space19", &tenant_namespace, "default/tenant in plane platform, whose token"]
    {
        assert_says(&left, leftover);
        assert_says(&log, leftover);
    }
    assert_says(&log, "flood");
    plane.gone(Kind::ClusterRequest, "tenant").await;
    plane.wait_all(Kind::Delivery, <[Value]>::is_empty).await;
    plane.wait_all(Kind::Access, |all| all.iter().all(|access| access["spec"]["cluster"] != "site")).await;
    let is_space = |namespace: &Value| namespace["metadata"]["labels"]["kiosk.sh/account"].is_string();
    plane.wait_all(Kind::Namespace, |all| !all.iter().any(is_space)).await;
    assert_eq!((plane.list(Kind::Cluster).await.len(), kept().await), (1, (20, 20)));
}

#[tokio::test]
async fn spaces_and_deliveries_without_owners_are_adopted_or_destroyed() {
    let (berth, plane) = Berth::up("").await;
    let target = berth.request("real --purpose dev").await;
    berth.file("site", target.kubeconfig());
    berth.ok("import site --kubeconfig site --label berth.dev/spaces=true").await;
    spaces(&plane, &["given".into(), "dropped".into()]).await;
    for name in ["stays", "goes"] {
        let clusters = json!({"matchLabels": {"berth.dev/spaces": "true"}});
        plane
            .apply(object(Kind::Bundle, name, json!({"clusters": clusters, "manifests": [core("ConfigMap", name)]})))
            .await;
        until("it has arrived", async || target.has_config_map(name).await).await;
    }
    let deliveries = plane.list(Kind::Delivery).await;
    let of = |bundle: &str| {
        name_of(&deliveries.iter().find(|own| own["spec"]["source"]["name"] == bundle).unwrap()["metadata"])
    };
    assert_says(berth.refuses("destroy space/dropped --yes").await, "its Account shop exists");
    assert_says(berth.refuses(&format!("destroy delivery/{} --yes", of("goes"))).await, "Bundle goes exists");

    berth.kill("watcher-platform").await;
    plane.patch(Kind::Account, "shop", json!({"status": {"namespaces": []}})).await;
    for (kind, name) in [(Kind::Account, "shop"), (Kind::Bundle, "stays"), (Kind::Bundle, "goes")] {
        plane.patch(kind, name, json!({"metadata": {"finalizers": []}})).await;
        plane.delete(kind, name).await;
    }
    berth.ok("up").await;
    in_phase(&plane, "given", "Orphaned").await;

    assert_says(berth.refuses("adopt space/given").await, "--account");
    plane.apply(object(Kind::Account, "heir", json!({}))).await;
    berth.ok("adopt space/given --account heir").await;
    berth.ok("destroy space/dropped --yes").await;
    berth.ok(&format!("adopt delivery/{}", of("stays"))).await;
    berth.ok(&format!("destroy delivery/{} --yes", of("goes"))).await;
    in_phase(&plane, "given", "Ready").await;
    target.gone(Kind::Namespace, "dropped").await;
    plane.gone(Kind::Delivery, &of("stays")).await;
    plane.gone(Kind::Delivery, &of("goes")).await;
    assert!(target.has_config_map("stays").await && !target.has_config_map("goes").await);
    assert_eq!(target.get(Kind::Namespace, "given").await.unwrap()["metadata"]["labels"]["kiosk.sh/account"], "heir");
}
