//! `berth adopt` and `berth destroy`, for orphans that are still objects in a plane.

use berth_tests::*;

use super::audited;

#[tokio::test]
async fn clusters_and_namespaces_whose_requests_are_missing_are_adopted_or_destroyed() {
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "ci").await;
    plane.purposes(json!({"team": purpose("ci", "Shared", json!({"tenancyCount": 5}))})).await;
    let mut clusters = Vec::new();
    for name in ["kept", "given", "lost"] {
        clusters.push(plane.place(request(name, "ci")).await);
    }
    let [kept, given, lost] = &clusters[..] else { unreachable!() };
    let mut namespaces = Vec::new();
    for name in ["stays", "goes", "lives"] {
        let namespace = berth.request(&format!("{name} --purpose team")).await.login.namespace.unwrap();
        let accesses = plane.list(Kind::Access).await;
        let owns_namespace =
            |access: &&Value| access["spec"]["homeNamespace"] == namespace && access["spec"]["token"].is_null();
        namespaces.push((name_of(&accesses.iter().find(owns_namespace).unwrap()["metadata"]), namespace));
    }
    let shared = plane.assigned("lives").await;
    assert_says(berth.refuses(&format!("destroy cluster/{lost} --yes")).await, "is no orphan");
    assert_says(berth.refuses(&format!("destroy access/{} --yes", namespaces[1].0)).await, "is no orphan");

    // Delete the requests while the watcher is down, so that no service sees a deletion, as after a restore.
    berth.kill("watcher-platform").await;
    for name in ["kept", "given", "lost", "stays", "goes"] {
        plane.patch(Kind::ClusterRequest, name, json!({"metadata": {"finalizers": []}})).await;
        plane.delete(Kind::ClusterRequest, name).await;
    }
    berth.ok("up").await;

    berth.ok(&format!("adopt cluster/{kept}")).await;
    berth.ok(&format!("adopt cluster/{given} --request heir")).await;
    assert_eq!(&plane.assigned("heir").await, given);
    assert!(berth.request("heir --purpose ci").await.may_list(Resource::NAMESPACES, "").await);
    assert_says(berth.refuses(&format!("destroy cluster/{lost}")).await, "its real cluster");
    berth.ok(&format!("destroy cluster/{lost} --yes")).await;
    plane.gone(Kind::Cluster, lost).await;

    berth.ok(&format!("adopt access/{}", namespaces[0].0)).await;
    berth.ok(&format!("destroy access/{} --yes", namespaces[1].0)).await;
    berth.ok(&format!("destroy cluster/{shared} --yes")).await;
    plane.gone(Kind::Namespace, &namespaces[1].1).await;
    plane.gone(Kind::Access, &namespaces[0].0).await;
    assert_eq!(plane.get(Kind::Namespace, &namespaces[0].1).await.unwrap()["status"]["phase"], "Active");
    assert_eq!(tenants(&plane.phase(Kind::Cluster, &shared, "Ready").await).len(), 1);
    assert!(tenants(&plane.phase(Kind::Cluster, kept, "Ready").await).is_empty());

    // The adopted cluster fully belongs to its new request, so releasing that request destroys it.
    berth.ok("release heir").await;
    plane.gone(Kind::Cluster, given).await;
    assert_eq!(driver.cluster_count(), 2);
    assert_eq!((audited(&berth, "adopted").await.len(), audited(&berth, "discarded").await.len()), (3, 3));
}
