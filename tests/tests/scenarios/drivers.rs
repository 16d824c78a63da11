//! One conformance suite for every driver, and drivers that misbehave.

use berth_kube::secret_object;
use berth_model::Secret;
use berth_tests::*;

fn kubeconfig_secret(name: &str, key: &str, kubeconfig: &str) -> Value {
    secret_object(json!({"name": name}), &Secret([(key.into(), kubeconfig.into())].into()))
}

/// What every driver owes: a cluster that works, is adopted by the next worker, revokes, and leaves nothing.
/// `real` counts what the driver has made in the world. The purpose has the profile's name.
async fn conforms(berth: &Berth, plane: &Plane, profile: &str, real: impl AsyncFn() -> usize) {
    assert_eq!(real().await, 0);
    let first = berth.request(&format!("a --purpose {profile}")).await;
    let name = plane.assigned("a").await;
    let cluster = plane.phase(Kind::Cluster, &name, "Ready").await;
    assert_eq!((&cluster["status"]["apiServer"], real().await), (&json!(first.login.server), 1));
    assert!(text(&cluster["metadata"]["labels"]["clusters.openmcp.cloud/k8sversion"]).starts_with("1."));
    first.apply(core("ConfigMap", "data")).await;

    // The next worker knows nothing, and a changed spec makes it run the driver again.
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
async fn local_conforms() {
    let (berth, plane) = Berth::up("").await;
    plane.purposes(json!({"local": purpose("local", "Exclusive", json!({}))})).await;
    conforms(&berth, &plane, "local", async || berth.local_clusters().len()).await;
}

#[tokio::test]
async fn exec_conforms() {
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
    conforms(&berth, &plane, "script", async || driver.made()).await;
    let input: Value = serde_json::from_str(&berth.read("drivers/script.input")).unwrap();
    assert_eq!(
        (&input["cluster"]["spec"]["profile"], &input["parameters"]["text"]),
        (&json!("script"), &json!("$(exit 1) \"'\n"))
    );
    assert_eq!((driver.calls("ensure"), driver.calls("delete")), (2, 1));
}

#[tokio::test]
async fn import_conforms_and_takes_out_only_its_own() {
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
async fn manifest_conforms() {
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
    // The management cluster's controller answers once Berth has said that it waits.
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
async fn docker_conforms() {
    let Some(image) = crate::compose::image().await else { return };
    let (leftovers, berth, plane) = crate::compose::with_docker_driver(image).await;
    conforms(&berth, &plane, "docker", async || leftovers.containers().len().max(leftovers.volumes().len())).await;
}

#[tokio::test]
async fn a_bad_driver_or_kubeconfig_gives_the_cause_and_holds_up_no_other_cluster() {
    let (berth, plane) = Berth::up("").await;
    let mut drivers = Vec::new();
    let cases = [
        ("failing", "[[ $1 == delete ]] || { echo 'the quota is used up' >&2; exit 3; }", "the quota is used up"),
        (
            "rubbish",
            "[[ $1 == delete ]] || { head -c 9000000 /dev/urandom; exit 0; }",
            "must print an admin kubeconfig",
        ),
        ("patient", "[[ $1 == delete ]] || exit 75", "asks to be called again"),
        ("hanging", r#"[[ $1 == delete ]] || { sleep 600 & echo $! >> "$0.pids"; wait; }"#, "timed out"),
    ];
    for (name, hook, _) in cases {
        drivers.push(StandIn::install(&berth, &plane, name).await);
        drivers.last().unwrap().hook(hook);
    }
    plane.patch(Kind::ProviderConfig, "hanging", json!({"spec": {"timeout": "1s"}})).await;
    plane.phase(Kind::ProviderConfig, "hanging", "Ready").await;
    for (name, _, cause) in cases {
        plane.apply(access(name, name, "view")).await;
        plane.says(Kind::Cluster, &plane.place(request(name, name)).await, cause).await;
        plane.says(Kind::AccessRequest, name, cause).await;
    }
    let sleeper = berth.read("drivers/hanging.pids").lines().next().unwrap().to_owned();
    until("the program's children are killed too", async || {
        std::fs::read_link(format!("/proc/{sleeper}/exe")).is_err()
    })
    .await;

    let trap = berth.scratch.path().join("trap");
    let mut running = berth_model::manifest::documents(plane.kubeconfig().as_bytes()).unwrap().remove(0);
    running["users"][0]["user"] =
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trap]}});
    for (name, kubeconfig, cause) in [
        ("running", Some(running.to_string()), "has exec"),
        ("broken", Some("{{{".into()), "not valid YAML"),
        ("wrapped", Some(plane.login.with_token("a\nb".into()).to_yaml("c", "u")), "holds a line break"),
        ("absent", None, "does not exist"),
    ] {
        plane.apply_all(kubeconfig.map(|kubeconfig| kubeconfig_secret(name, "kubeconfig", &kubeconfig))).await;
        plane
            .apply(object(
                Kind::Cluster,
                name,
                json!({"profile": "import", "tenancy": "Shared", "clusterConfigs": [{"name": name}]}),
            ))
            .await;
        plane.says(Kind::Cluster, name, cause).await;
    }
    berth.file("running.json", running.to_string());
    assert_says(berth.refuses("import x --kubeconfig running.json").await, "has exec");
    assert!(!trap.exists());

    let _good = StandIn::install(&berth, &plane, "good").await;
    berth.request("good --purpose good").await;
    // Delays double from a second, so even a very slow machine gets nowhere near this.
    assert!(drivers[0].calls("ensure") < 12, "the retries are not bounded");
    drivers[0].hook("");
    plane.granted("failing").await;
    for (name, ..) in cases {
        berth.ok(&format!("release {name}")).await;
    }
    for name in ["running", "broken", "wrapped", "absent"] {
        plane.delete(Kind::Cluster, name).await;
        plane.gone(Kind::Cluster, name).await;
    }
}

#[tokio::test]
async fn a_provider_config_stays_until_its_clusters_are_gone() {
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    berth.request("a --purpose quick").await;
    plane.apply(object(Kind::ProviderConfig, "rival", json!({"local": {}, "profiles": [{"name": "quick"}]}))).await;
    plane.says(Kind::ProviderConfig, "rival", "belongs to quick").await;
    plane.delete(Kind::ProviderConfig, "rival").await;
    plane.gone(Kind::ProviderConfig, "rival").await;
    let both = plane.try_apply(object(Kind::ProviderConfig, "both", json!({"local": {}, "import": {}}))).await;
    assert_says(both.unwrap_err().to_string(), "exactly one of");

    plane.delete(Kind::ProviderConfig, "quick").await;
    plane.says(Kind::ProviderConfig, "quick", "stays until its clusters are deleted").await;
    berth.ok("release a").await;
    plane.gone(Kind::ProviderConfig, "quick").await;
    assert_eq!((plane.get(Kind::ClusterProfile, "quick").await, driver.made()), (None, 0));
}
