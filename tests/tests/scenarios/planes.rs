//! Many planes, and teams.

use std::process::Stdio;

use berth_tests::*;
use tokio::io::{AsyncBufReadExt, BufReader};

#[tokio::test]
async fn a_frozen_plane_delays_no_other_and_loses_nothing() {
    let (berth, plane) = Berth::up("--plane a --plane b").await;
    let (a, b) = (berth.plane("a").await, berth.plane("b").await);
    let driver = StandIn::install(&berth, &plane, "quick").await;
    let before = berth.request("same --purpose quick --plane a").await;
    driver.close_gate();
    a.apply_all([request("midway", "quick"), access("midway", "midway", "view")]).await;
    plane.wait_all(Kind::Access, |all| all.len() == 2).await;

    let frozen = berth.pid("a-apiserver").await;
    signal(frozen, Signal::STOP);
    driver.open_gate();
    berth.file("queued.json", request("queued", "quick").to_string());
    assert_says(berth.refuses("publish -f queued.json --plane a --timeout 1s").await, "The event is queued");
    berth.request("same --purpose quick --plane b").await;
    until("a's watcher has given it up", async || berth.endpoint("watcher-a", "/readyz").await.contains(" 503 ")).await;
    berth.request("later --purpose quick --plane b").await;
    berth.ok("release later --plane b").await;
    assert!(before.may_list(Resource::NAMESPACES, "").await);

    signal(frozen, Signal::CONT);
    a.all_in(Kind::ClusterRequest, 3, "Granted").await;
    a.granted("midway").await;
    plane.all_in(Kind::Cluster, 4, "Ready").await;
    assert_ne!(a.assigned("same").await, b.assigned("same").await);

    // A tenant plane holds its own requests and Secrets, and nothing else of Berth's.
    assert_eq!(
        (b.list(Kind::ClusterRequest).await.len(), b.api.list(&Resource::SECRETS.within("")).await.unwrap().len()),
        (1, 1)
    );
    assert_eq!(b.api.list(&Resource::CRDS.within("")).await.unwrap().len(), 2);
    assert!(plane.list(Kind::ClusterRequest).await.is_empty());

    // A purpose can be closed to a plane, and a forged status gets neither a binding nor access.
    plane.purposes(json!({"quick": {"planes": ["a"]}})).await;
    b.apply(request("forged", "quick")).await;
    b.await_message(Kind::ClusterRequest, "forged", "not open to plane b").await;
    let stolen = a.get(Kind::ClusterRequest, "same").await.unwrap()["status"]["cluster"].take();
    b.patch(Kind::ClusterRequest, "forged", json!({"status": {"phase": "Granted", "cluster": stolen}})).await;
    b.apply(access("forged", "forged", "view")).await;
    b.phase(Kind::AccessRequest, "forged", "Denied").await;
    b.await_message(Kind::ClusterRequest, "forged", "does not belong to it").await;
}

#[tokio::test]
async fn an_existing_api_server_can_be_added_and_removing_it_destroys_nothing() {
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    let existing = berth.request("existing --purpose dev").await;
    berth.file("existing.kubeconfig", existing.kubeconfig());
    berth.ok("plane add theirs --kubeconfig existing.kubeconfig").await;
    assert_says(berth.refuses("plane add again --kubeconfig existing.kubeconfig").await, "is the plane theirs");
    let watcher = Plane::of(&berth.read("services/watcher-theirs/kubeconfig")).await;
    assert!(watcher.may_list(Kind::ClusterRequest.into(), "").await);
    assert!(
        !watcher.may_list(Resource::SECRETS, "").await && !watcher.may_list(Resource::CONFIG_MAPS, "default").await
    );
    let stranger =
        watcher.api.as_bus_user(&"unlisted".parse().unwrap()).get(&Plane::path(Kind::ClusterRequest, "a")).await;
    assert_says(stranger.unwrap_err().to_string(), "cannot impersonate");

    let granted = berth.request("a --purpose quick --plane theirs").await;
    berth.ok("plane remove theirs --kubeconfig existing.kubeconfig").await;
    assert!(
        berth.process("watcher-theirs").await.is_none() && !watcher.may_list(Kind::ClusterRequest.into(), "").await
    );
    berth.ok("down").await;
    berth.ok("up").await;
    berth.request("witness --purpose quick").await;
    assert!(granted.may_list(Resource::NAMESPACES, "").await);
    assert_eq!((driver.cluster_count(), existing.list(Kind::ClusterRequest).await.len()), (2, 1));

    berth.ok("plane add theirs --kubeconfig existing.kubeconfig").await;
    berth.ok("release a --plane theirs").await;
    assert_eq!(driver.cluster_count(), 1);
}

/// Guards against a failed list that is read as an empty one, which would tombstone every object.
#[tokio::test]
async fn failing_lists_delete_nothing_and_the_watcher_recovers_by_itself() {
    let (berth, plane) = Berth::up("--plane a").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    let granted = berth.request("kept --purpose quick --plane a").await;
    let mut plain = tool("kubectl");
    plain
        .args(["proxy", "--port=0"])
        .env("KUBECONFIG", berth.folder.join("planes/a/kubeconfig"))
        .stdout(Stdio::piped());
    let mut plain = plain.spawn().unwrap();
    let announced = BufReader::new(plain.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let proxy = Proxy::to(announced.rsplit(' ').next().unwrap()).await;
    berth.file(
        "mock.kubeconfig",
        Login { server: format!("http://{}", proxy.address), ..Login::default() }.to_yaml("mock", "mock"),
    );
    berth.kill("watcher-a").await;
    let _watcher = berth.spawn("watcher --plane a --kubeconfig mock.kubeconfig");

    let (admin, _) = connect(&berth.folder.join("bus.json")).await;
    let marker = async || last_state(&admin, "berth.state.a.plane._.a").await.unwrap().1["spec"].take();
    type Answer = fn(&str) -> (u16, String);
    let faults: [(&str, Answer); 4] = [
        ("broken inside", |_| (500, json!({"message": "broken inside"}).to_string())),
        ("not for you", |_| (403, json!({"message": "not for you"}).to_string())),
        ("is not a list", |_| (200, "<html>Please log in</html>".into())),
        ("page two", |request| match request.contains("continue=more") {
            true => (500, json!({"message": "page two"}).to_string()),
            false => (200, json!({"items": [], "metadata": {"continue": "more", "resourceVersion": "1"}}).to_string()),
        }),
    ];
    for (cause, answer) in faults {
        proxy.answer(answer);
        eventually("the plane shows as degraded", async || {
            Some(marker().await)
                .filter(|spec| spec["synced"] == false && text(&spec["message"]).contains(cause))
                .ok_or(cause)
        })
        .await;
        for kind in ["clusterrequest", "accessrequest"] {
            assert_eq!(
                last_state(&admin, &format!("berth.state.a.{kind}.default.kept")).await.unwrap().0,
                "dev.berth.object.changed"
            );
        }
    }
    proxy.pass();
    berth.request("later --purpose quick --plane a").await;
    assert_eq!((driver.cluster_count(), driver.calls("delete")), (2, 0));
    assert!(granted.may_list(Resource::NAMESPACES, "").await);
}

#[tokio::test]
async fn a_new_watcher_reads_more_pages_than_it_holds_ahead() {
    let (berth, plane) = Berth::up("").await;
    berth.kill("watcher-platform").await;
    let names = || (0..1501).map(|n| format!("p{n}"));
    let spec =
        json!({"providerRef": {"name": "nobody"}, "providerConfigRef": {"name": "none"}, "supportedVersions": []});
    plane.apply_all(names().map(|name| object(Kind::ClusterProfile, &name, spec.clone()))).await;
    let _watcher = berth.spawn("watcher");
    // The scheduler decides nothing until the plane is synced, so this status shows that every list has ended.
    plane.apply(request("after", "unknown")).await;
    plane.await_message(Kind::ClusterRequest, "after", "unknown").await;

    let (admin, _) = connect(&berth.folder.join("bus.json")).await;
    for name in names() {
        let state = last_state(&admin, &format!("berth.state.platform.clusterprofile._.{name}")).await;
        assert_eq!(state.map(|(_, profile)| profile["spec"].clone()).as_ref(), Some(&spec), "{name}");
    }
}

#[tokio::test]
async fn a_team_works_from_either_file_alone_over_tls_until_it_is_removed() {
    // Another loopback address stands in for one that other hosts reach.
    let (berth, plane) = Berth::up("--listen 127.0.0.2 --advertise 127.0.0.2 --tls").await;
    berth.ok("user add team --namespace ours").await;
    assert_says(berth.refuses("user add spy --namespace berth-system").await, "admin credentials");
    let mut context: Value = serde_json::from_str(&berth.read("users/team/bus.json")).unwrap();
    context["ca"] = json!("/not/on/the/other/host");
    berth.file("by-bus/bus.json", context.to_string());
    berth.file("by-kubeconfig/kubeconfig", berth.read("users/team/kubeconfig"));
    context["ca_pem"] = json!("");
    (context["ca"], context["url"]) = (json!(""), json!(text(&context["url"]).replace("tls:", "nats:")));
    berth.file("plain.json", context.to_string());
    berth.refuses("release a --bus plain.json").await;

    for flags in ["--dir by-bus", "--dir by-kubeconfig"] {
        let granted = berth.request(&format!("a --purpose dev {flags}")).await;
        assert!(
            granted.login.server.starts_with("https://127.0.0.2:") && granted.may_list(Resource::NAMESPACES, "").await
        );
        assert!(plane.get(Kind::ClusterRequest, "ours/a").await.is_some());
        berth.ok(&format!("release a {flags}")).await;
        berth.ok(&format!("run --purpose dev {flags} -- true")).await;
        assert_says(berth.refuses(&format!("request a --purpose dev --namespace default {flags}")).await, "forbidden");
    }
    berth.file("config.json", object(Kind::SchedulerConfig, "default", json!({})).to_string());
    assert_says(berth.refuses("publish -f config.json --dir by-bus").await, "forbidden");

    // A later user of the same name does not make the old files work again.
    for command in ["user remove team", "user add team --namespace ours"] {
        berth.ok(command).await;
        until("the old files are refused", async || {
            let refused = async |flags: &str| {
                !berth.command(&format!("release a {flags} --timeout 1s")).output().await.unwrap().status.success()
            };
            refused("--dir by-bus").await && refused("--dir by-kubeconfig").await
        })
        .await;
    }
}
