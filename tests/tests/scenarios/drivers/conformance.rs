//! One conformance suite, which every driver must pass.

use berth_tests::*;

/// Every driver's cluster must work, be adopted by the next worker, revoke access, and leave nothing when it is
/// released.
/// `real` counts the real clusters that the driver has made. The purpose has the profile's name.
async fn conforms(berth: &Berth, plane: &Plane, profile: &str, real: impl AsyncFn() -> usize) {
    assert_eq!(real().await, 0);
    let first = berth.request(&format!("a --purpose {profile}")).await;
    let name = plane.assigned("a").await;
    let cluster = plane.phase(Kind::Cluster, &name, "Ready").await;
    assert_eq!((&cluster["status"]["apiServer"], real().await), (&json!(first.login.server), 1));
    assert!(text(&cluster["metadata"]["labels"]["clusters.openmcp.cloud/k8sversion"]).starts_with("1."));
    first.apply(core("ConfigMap", "data")).await;

    // The next worker starts with no state in memory, and the changed spec makes it run the driver again.
    berth.kill("provider-1").await;
    plane.patch(Kind::Cluster, &name, json!({"spec": {"purposes": [profile, "more"]}})).await;
    berth.ok("up").await;
    plane.phase(Kind::Cluster, &name, "Ready").await;
    plane.apply(access("second", "a", "view")).await;
    let second = plane.granted("second").await;
    assert!(first.has_config_map("data").await && second.has_config_map("data").await);
    assert_eq!(real().await, 1);

    plane.delete(Kind::AccessRequest, "second").await;
    plane.gone(Kind::AccessRequest, "second").await;
    assert!(!second.may_list(Resource::CONFIG_MAPS, "default").await);

    berth.ok("release a").await;
    assert_eq!((plane.get(Kind::Cluster, &name).await, real().await), (None, 0));
    assert!(plane.api.list(&Resource::SECRETS.within("berth-system")).await.unwrap().is_empty());
}

#[tokio::test]
async fn the_local_driver_neither_makes_a_cluster_twice_nor_leaks_one() {
    let (berth, plane) = Berth::up("").await;
    plane.purposes(json!({"local": purpose("local", "Exclusive", json!({}))})).await;
    conforms(&berth, &plane, "local", async || berth.local_clusters().len()).await;
}

#[tokio::test]
async fn the_exec_driver_neither_makes_a_cluster_twice_nor_leaks_one() {
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "script").await;
    driver.hook(r#"cat > "$0.input""#);
    plane
        .patch(
            Kind::ProviderConfig,
            "script",
            json!({"spec": {"profiles": [{"name": "script", "parameters": {"text": "$(exit 1) \"'\n"}}]}}),
        )
        .await;
    plane.phase(Kind::ProviderConfig, "script", "Ready").await;
    conforms(&berth, &plane, "script", async || driver.cluster_count()).await;
    let input: Value = serde_json::from_str(&berth.read("drivers/script.input")).unwrap();
    assert_eq!(
        (&input["cluster"]["spec"]["profile"], &input["parameters"]["text"]),
        (&json!("script"), &json!("$(exit 1) \"'\n"))
    );
    assert_eq!((driver.calls("ensure"), driver.calls("delete")), (2, 1));
}

#[tokio::test]
async fn the_import_driver_removes_only_what_berth_has_added() {
    let (berth, plane) = Berth::up("--plane target").await;
    let target = berth.plane("target").await;
    plane.apply(kubeconfig_secret("theirs", "kubeconfig", &target.kubeconfig())).await;
    let spec = json!({"profile": "import", "tenancy": "Exclusive", "clusterConfigs": [{"name": "theirs"}]});
    plane.purposes(json!({"import": {"template": {"spec": spec}}})).await;
    let bindings = async || target.api.list(&Resource::CLUSTER_ROLE_BINDINGS.within("")).await.unwrap().len();
    let before = bindings().await;
    conforms(&berth, &plane, "import", async || usize::from(bindings().await > before)).await;
    assert!(target.has_config_map("data").await);
    until("Berth's namespace is gone", async || {
        target.api.get(&Resource::NAMESPACES.object("", "accessrequests")).await.unwrap().is_none()
    })
    .await;
}

#[tokio::test]
async fn the_manifest_driver_neither_makes_a_cluster_twice_nor_leaks_one() {
    let (berth, plane) = Berth::up("--plane management").await;
    let management = berth.plane("management").await;
    plane.apply(kubeconfig_secret("management", "kubeconfig", &management.kubeconfig())).await;
    let order = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "order-${NAME}"}, "data": {"size": "${size}"}});
    let manifest = json!({
        "managementSecretRef": {"namespace": "default", "name": "management"},
        "objects": [order],
        "kubeconfigSecret": {"namespace": "default", "name": "order-${NAME}-kubeconfig", "key": "value"},
    });
    plane
        .apply(object(
            Kind::ProviderConfig,
            "managed",
            json!({"manifest": manifest, "profiles": [{"name": "managed", "parameters": {"size": "a: [b"}}]}),
        ))
        .await;
    plane.purposes(json!({"managed": purpose("managed", "Exclusive", json!({}))})).await;

    let orders = async || {
        management
            .api
            .list(&Resource::CONFIG_MAPS.within("default").with("labelSelector", "berth.dev/makes-cluster"))
            .await
            .unwrap()
    };
    // Stands in for the management cluster's controller. It creates the kubeconfig Secret only once Berth reports that
    // it is waiting for it.
    let controller = async {
        plane
            .wait_all(Kind::Cluster, |all| {
                all.iter().any(|cluster| message(cluster).contains("waiting for the key value"))
            })
            .await;
        let order = orders().await.remove(0);
        assert_eq!(order["data"]["size"], "a: [b");
        management
            .apply(kubeconfig_secret(
                &format!("{}-kubeconfig", text(&order["metadata"]["name"])),
                "value",
                &management.kubeconfig(),
            ))
            .await;
    };
    tokio::join!(controller, conforms(&berth, &plane, "managed", async || orders().await.len()));
}

#[tokio::test]
async fn the_docker_driver_neither_makes_a_cluster_twice_nor_leaks_one() {
    let Some(image) = image().await else { return };
    let (test_clusters, berth, plane) = with_docker_driver(image).await;
    conforms(&berth, &plane, "docker", async || test_clusters.containers().len().max(test_clusters.volumes().len()))
        .await;

    // If a cluster's volume is deleted while Berth runs, its request reports that, and a restore brings the data back.
    let first = berth.request("b --purpose docker").await;
    first.apply(core("ConfigMap", "data")).await;
    berth.ok("backup saved --clusters").await;
    assert!(first.has_config_map("data").await);

    // If a restore is killed before it has replaced anything, the next restore keeps the cluster's newer data. Locking
    // the folder `run` blocks the first restore at that point, once it has paused the cluster.
    first.apply(core("ConfigMap", "later")).await;
    let lock = std::fs::File::open(berth.folder.join("run")).unwrap();
    lock.lock().unwrap();
    let mut restore = berth.spawn("restore saved --yes --replace-clusters");
    until("the cluster is held", async || test_clusters.volumes().len() == 2).await;
    restore.kill().await.unwrap();
    drop(lock);
    berth.ok("restore saved --yes").await;
    assert!(first.has_config_map("later").await);

    let worker = berth.pid("provider-1").await;
    signal(worker, Signal::STOP);
    run_docker(&format!("rm --force {}", test_clusters.containers().join(" "))).await;
    run_docker(&format!("volume rm {}", test_clusters.volumes().join(" "))).await;
    signal(worker, Signal::CONT);
    plane.await_message(Kind::ClusterRequest, "b", "Docker had no volume").await;
    plane.await_message(Kind::Cluster, &plane.assigned("b").await, "its data was lost").await;
    berth.ok("restore saved --yes").await;
    assert!(!first.may_list(Resource::CONFIG_MAPS, "default").await);
    until("its data is back", async || {
        let found = plane.granted("b").await.api.get(&Resource::CONFIG_MAPS.object("default", "data")).await;
        found.is_ok_and(|data| data.is_some())
    })
    .await;
    assert_eq!((test_clusters.containers().len(), test_clusters.volumes().len()), (1, 1));
}
