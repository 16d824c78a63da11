//! Drivers that misbehave, and ProviderConfigs that are wrong or still in use.

use berth_tests::*;

#[tokio::test]
async fn a_bad_driver_or_kubeconfig_gives_the_cause_and_holds_up_no_other_cluster() {
    let (berth, plane) = Berth::shared("").await;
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
    let started = std::time::Instant::now();
    for (name, _, cause) in cases {
        plane.apply(access(name, name, "view")).await;
        plane.await_message(Kind::Cluster, &plane.place(request(name, name)).await, cause).await;
        plane.await_message(Kind::AccessRequest, name, cause).await;
    }
    // On a slow machine, the first call may time out before it has started its child.
    let sleeper = eventually("the program has started a child", async || {
        let pids = std::fs::read_to_string(berth.folder.join("drivers/hanging.pids")).unwrap_or_default();
        pids.lines().next().map(String::from).ok_or("it has written no pid")
    })
    .await;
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
        plane.await_message(Kind::Cluster, name, cause).await;
    }

    assert!(!trap.exists());

    let _good = StandIn::install(&berth, &plane, "good").await;
    berth.request("good --purpose good").await;
    // The back-off doubles from a second to a minute, so the number of calls allowed grows with the time taken.
    let (calls, took) = (drivers[0].calls("ensure"), started.elapsed());
    assert!(calls as u64 <= 8 + took.as_secs() / 30, "the retries are not bounded: {calls} in {took:?}");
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
    let (berth, plane) = Berth::shared("").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    berth.request("a --purpose quick").await;
    plane.apply(object(Kind::ProviderConfig, "rival", json!({"local": {}, "profiles": [{"name": "quick"}]}))).await;
    plane.await_message(Kind::ProviderConfig, "rival", "belongs to quick").await;
    plane.delete(Kind::ProviderConfig, "rival").await;
    plane.gone(Kind::ProviderConfig, "rival").await;
    let both = plane.try_apply(object(Kind::ProviderConfig, "both", json!({"local": {}, "import": {}}))).await;
    assert_says(both.unwrap_err().to_string(), "exactly one of");

    plane.delete(Kind::ProviderConfig, "quick").await;
    plane.await_message(Kind::ProviderConfig, "quick", "stays until its clusters are deleted").await;
    berth.ok("release a").await;
    plane.gone(Kind::ProviderConfig, "quick").await;
    assert_eq!((plane.get(Kind::ClusterProfile, "quick").await, driver.cluster_count()), (None, 0));
}
