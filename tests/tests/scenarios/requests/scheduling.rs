//! The scheduler on a real plane.

use berth_tests::*;

use super::limits::watch_limits;

/// Makes twenty requests at once, and waits until each is bound only to the Cluster that its status names. Returns the
/// number of Clusters.
async fn burst(plane: &Plane) -> usize {
    plane.apply_all((0..20).map(|n| request(&format!("r{n}"), "three"))).await;
    let requests = plane.all_in(Kind::ClusterRequest, 20, "Granted").await;
    let is_settled = |all: &[Value]| {
        all.iter().map(|cluster| tenants(cluster).len()).sum::<usize>() == 20
            && all.iter().all(|cluster| !tenants(cluster).is_empty())
    };
    let clusters = plane.wait_all(Kind::Cluster, is_settled).await;
    for request in requests {
        let cluster =
            clusters.iter().find(|cluster| name_of(&cluster["metadata"]) == name_of(&request["status"]["cluster"]));
        assert!(tenants(cluster.unwrap()).contains(&text(&request["metadata"]["uid"])));
    }
    clusters.len()
}

/// Guards against overbooking by a scheduler that checks for room and then binds, with no reservation between.
#[tokio::test]
async fn two_schedulers_fill_seven_clusters_with_twenty_requests() {
    let (_berth, plane) = Berth::up("--workers 0 --replicas 2").await;
    plane.purposes(json!({"three": purpose("none", "Shared", json!({"tenancyCount": 3}))})).await;
    let limits = watch_limits(&plane, 3, 7).await;
    tokio::select! { () = limits => unreachable!(), clusters = burst(&plane) => assert_eq!(clusters, 7) }
}

/// Leader election is made to fail here. Two leaders may leave clusters partly empty, but must never overbook one.
#[tokio::test]
async fn two_schedulers_that_both_lead_never_overbook() {
    let (berth, plane) = Berth::up("--workers 0").await;
    plane.purposes(json!({"three": purpose("none", "Shared", json!({"tenancyCount": 3}))})).await;
    // NATS ends a subscription that a reload forbids. Each scheduler loses its subscription to the other's heartbeats
    // while it leads, so both go on leading.
    let (accounts, first) = (berth.read("bus/accounts.conf"), berth.pid("scheduler").await);
    let no_heartbeats = accounts.replace("berth.presence.scheduler", "nothing").replace("berth.presence.*", "nobody");
    berth.reload_accounts(&no_heartbeats).await;
    signal(first, Signal::STOP);
    berth.reload_accounts(&accounts).await;
    let second = format!("127.0.0.1:{}", berth_host::free_port([127, 0, 0, 1].into()).unwrap());
    let _second = berth.spawn(&format!("scheduler --health {second}"));
    plane.apply(request("witness", "unknown")).await;
    plane.phase(Kind::ClusterRequest, "witness", "Pending").await;
    plane.delete(Kind::ClusterRequest, "witness").await;
    plane.gone(Kind::ClusterRequest, "witness").await;
    berth.reload_accounts(&no_heartbeats).await;
    signal(first, Signal::CONT);
    let addresses = [berth.health_address("scheduler").await, second];
    until("the first is awake", async || berth.endpoint("scheduler", "/readyz").await.contains(" 200 ")).await;

    let limits = watch_limits(&plane, 3, 40).await;
    tokio::select! { () = limits => unreachable!(), clusters = burst(&plane) => assert!(clusters >= 7) }
    let both = async |name| metric(&addresses[0], name).await + metric(&addresses[1], name).await;
    assert!(both("leader").await == 2 && both("conflicts_total").await > 0, "they did not race");
}

#[tokio::test]
async fn configuration_is_live_and_an_invalid_one_leaves_the_last_good_one_in_force() {
    let (berth, plane) = Berth::up("--workers 0").await;
    plane.apply(request("early", "new")).await;
    assert_says(message(&plane.phase(Kind::ClusterRequest, "early", "Pending").await), "known purposes: dev, shared");
    plane.purposes(json!({"new": purpose("none", "Exclusive", json!({}))})).await;
    plane.assigned("early").await;

    let refused = plane.try_apply(object(Kind::SchedulerConfig, "default", json!({"strategy": "Best"}))).await;
    assert_says(refused.unwrap_err().to_string(), "Balanced");
    plane
        .patch(
            Kind::SchedulerConfig,
            "default",
            json!({"spec": {"purposeMappings": {"new": {"tenancyCount": 2}, "dev": null}}}),
        )
        .await;
    assert_says(
        message(&plane.phase(Kind::SchedulerConfig, "default", "Invalid").await),
        "purposeMappings.new.tenancyCount",
    );
    berth.kill("scheduler").await;
    berth.ok("up").await;
    plane.place(request("still", "dev")).await;

    // If only the API server's validation rejects a template, the error is reported on the request, and blocks no other
    // purpose.
    let mut refused = purpose("none", "Exclusive", json!({}));
    refused["template"]["metadata"]["annotations"] = json!({"not a key": "x"});
    plane.purposes(json!({"new": {"tenancyCount": 0}, "refused": refused})).await;
    plane.apply(request("unlucky", "refused")).await;
    plane.await_message(Kind::ClusterRequest, "unlucky", "not a key").await;
    plane.place(request("lucky", "new")).await;
}

#[tokio::test]
async fn a_full_purpose_queues_first_come_first_served() {
    let (_berth, plane) = Berth::shared("--workers 0").await;
    let limits = watch_limits(&plane, 1, 2).await;
    let test = async {
        plane.purposes(json!({"few": purpose("none", "Exclusive", json!({"maxClusters": 2}))})).await;
        let first = plane.place(request("z", "few")).await;
        plane.place(request("y", "few")).await;
        for name in ["x", "w", "v"] {
            plane.apply(request(name, "few")).await;
            plane.wait(Kind::ClusterRequest, name, |request| !request["metadata"]["finalizers"].is_null()).await;
        }
        let at = async |name: &str, position: i64| {
            plane.wait(Kind::ClusterRequest, name, |request| request["status"]["queuePosition"] == position).await
        };
        assert_says(message(&at("v", 3).await), "position 3");

        // A deleted Cluster counts towards maxClusters until it is gone, and the deletion of its request waits for that
        // too.
        plane.patch(Kind::Cluster, &first, json!({"metadata": {"finalizers": [plane.get(Kind::Cluster, &first).await.unwrap()["metadata"]["finalizers"][0], "test/slow"]}})).await;
        plane.delete(Kind::ClusterRequest, "z").await;
        plane.await_message(Kind::ClusterRequest, "z", "waiting until").await;
        at("x", 1).await;
        plane.patch(Kind::Cluster, &first, json!({"metadata": {"finalizers": []}})).await;
        plane.gone(Kind::ClusterRequest, "z").await;
        plane.assigned("x").await;
        at("w", 1).await;
        at("v", 2).await;
    };
    tokio::select! { () = limits => unreachable!(), () = test => {} }
}

#[tokio::test]
async fn time_to_live_is_enforced_limited_and_extended() {
    let (berth, plane) = Berth::shared("--workers 0").await;
    plane.purposes(json!({"capped": purpose("none", "Exclusive", json!({"maxTTL": "3h"}))})).await;
    let lifetime = async |name: &str| {
        let request = plane.phase(Kind::ClusterRequest, name, "Granted").await;
        let time = |value: &Value| text(value).parse::<berth_model::Time>().unwrap();
        (time(&request["status"]["expiresAt"]) - time(&request["metadata"]["creationTimestamp"])).num_minutes()
    };
    let timed = |name, ttl| annotated(request(name, "capped"), "berth.dev/ttl", ttl);
    plane
        .apply_all([
            timed("short", "1s"),
            timed("long", "100h"),
            timed("hour", "1h"),
            timed("odd", "2 days"),
            request("endless", "capped"),
        ])
        .await;
    assert_eq!([lifetime("long").await, lifetime("endless").await, lifetime("hour").await], [180, 180, 60]);
    plane.await_message(Kind::ClusterRequest, "long", "maxTTL limits it to 3h").await;
    plane.await_message(Kind::ClusterRequest, "odd", "\"2 days\" is not a duration").await;
    plane.gone(Kind::ClusterRequest, "short").await;

    berth.ok("extend hour --by 30m").await;
    assert_eq!(lifetime("hour").await, 90);
    berth.ok("extend hour --ttl 9h").await;
    assert_eq!(lifetime("hour").await, 180);
    assert_eq!(annotation(&plane.get(Kind::ClusterRequest, "hour").await.unwrap(), "berth.dev/ttl"), "3h");
    plane.apply(timed("exact", "3h")).await;
    assert_eq!(lifetime("exact").await, 180);
    // A refused extension leaves nothing behind that a later, higher maxTTL would put into effect.
    for name in ["hour", "exact", "endless"] {
        let asked = async || {
            plane.get(Kind::ClusterRequest, name).await.unwrap()["metadata"]["annotations"]["berth.dev/ttl"].clone()
        };
        let before = asked().await;
        assert_says(berth.refuses(&format!("extend {name} --by 1h")).await, "maxTTL");
        assert_eq!(asked().await, before, "{name}");
    }
    assert_says(berth.refuses("extend nothing --by 1h").await, "no request named nothing");
}

#[tokio::test]
async fn requests_are_placed_by_labels_and_version_and_never_on_a_closed_cluster() {
    let (_berth, plane) = Berth::shared("--workers 0").await;
    let versions = json!([{"version": "1.33.5"}, {"version": "1.34.1"}]);
    plane
        .apply(object(
            Kind::ClusterProfile,
            "theirs",
            json!({"providerRef": {"name": "x"}, "providerConfigRef": {}, "supportedVersions": versions}),
        ))
        .await;
    let existing = |name: &str, tenancy: &str, labels: Value| {
        let mut cluster = object(
            Kind::Cluster,
            name,
            json!({"profile": "theirs", "tenancy": tenancy, "purposes": ["any"], "kubernetes": {"version": "1.34.1"}}),
        );
        cluster["metadata"]["labels"] = labels;
        cluster
    };
    let eu = json!({"region": "eu"});
    plane.apply(existing("a-exclusive", "Exclusive", eu.clone())).await;
    plane.apply(existing("a-cordoned", "Shared", json!({"region": "eu", "berth.dev/cordoned": "true"}))).await;
    plane.apply(existing("a-broken", "Shared", eu.clone())).await;
    plane.patch(Kind::Cluster, "a-broken", json!({"status": {"phase": "Error", "observedGeneration": 1}})).await;
    plane.apply_all([existing("eu", "Shared", eu), existing("us", "Shared", json!({"region": "us"}))]).await;
    plane.purposes(json!({"any": purpose("theirs", "Shared", json!({}))})).await;

    let requiring = |name, key: &str, value| annotated(request(name, "any"), &format!("berth.dev/{key}"), value);
    assert_eq!(plane.place(requiring("a", "cluster-labels", "region=eu")).await, "default/eu");
    assert_eq!(plane.place(requiring("b", "cluster-labels", "region in (eu, asia)")).await, "default/eu");
    assert_eq!(
        plane.place(requiring("c", "kubernetes-version", "1.34")).await,
        "default/us",
        "Balanced takes the emptier"
    );
    let older = plane.place(requiring("d", "kubernetes-version", "1.33")).await;
    assert_eq!(plane.get(Kind::Cluster, &older).await.unwrap()["spec"]["kubernetes"]["version"], "1.33");
    plane
        .apply_all([requiring("e", "kubernetes-version", "1.20"), requiring("f", "cluster-labels", "region=mars")])
        .await;
    plane.await_message(Kind::ClusterRequest, "e", "offers 1.33.5, 1.34.1").await;
    plane.await_message(Kind::ClusterRequest, "f", "no cluster with room has the labels").await;
    plane.apply(existing("mars", "Shared", json!({"region": "mars"}))).await;
    assert_eq!(plane.assigned("f").await, "default/mars");
}

#[tokio::test]
async fn a_local_cluster_is_upgraded_in_place_and_protection_keeps_it() {
    let (berth, plane) = Berth::up("").await;
    let mine = berth.request("mine --purpose dev --kubernetes-version 1.33").await;
    let minor = async || mine.api.get(&berth_kube::Path::fixed("/version")).await.unwrap().unwrap()["minor"].take();
    assert_eq!(minor().await, "33");
    mine.apply(core("ConfigMap", "data")).await;
    let name = plane.assigned("mine").await;
    let want = async |version: &str| {
        plane.patch(Kind::Cluster, &name, json!({"spec": {"kubernetes": {"version": version}}})).await
    };

    want("1.34").await;
    plane.phase(Kind::Cluster, &name, "Ready").await;
    assert!(minor().await == "34" && mine.has_config_map("data").await);
    for (version, cause) in [("1.33", "downgrade"), ("1.99", "not supported")] {
        want(version).await;
        assert_eq!(plane.await_message(Kind::Cluster, &name, cause).await["status"]["phase"], "Ready");
    }
    // While the spec asks for a refused version, a restart brings the cluster back with the version that it had.
    berth.ok("down").await;
    berth.ok("up").await;
    assert_eq!(minor().await, "34");

    let protect = async |value: Value| {
        plane.patch(Kind::Cluster, &name, json!({"metadata": {"labels": {"berth.dev/protected": value}}})).await
    };
    protect(json!("true")).await;
    berth.ok("release mine").await;
    assert!(plane.get(Kind::Cluster, &name).await.unwrap()["metadata"]["deletionTimestamp"].is_null());
    assert_ne!(
        plane.place(annotated(request("mine", "dev"), "berth.dev/ttl", "1h")).await,
        name,
        "a used cluster is never handed out again"
    );
    plane.delete(Kind::Cluster, &name).await;
    let held = plane.await_message(Kind::Cluster, &name, "it is protected").await;
    assert!(berth.servers(&held).is_running());
    protect(Value::Null).await;
    plane.gone(Kind::Cluster, &name).await;
    assert!(!berth.servers(&held).is_running());
}
