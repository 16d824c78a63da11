//! Workers and standby replicas can be scaled, and can fail, independently of each other.

use std::collections::BTreeMap;

use berth_tests::*;

fn shares(clusters: &[Value]) -> BTreeMap<&str, usize> {
    let mut shares = BTreeMap::new();
    clusters.iter().for_each(|cluster| *shares.entry(annotation(cluster, "berth.dev/worker")).or_default() += 1);
    shares
}

#[tokio::test]
async fn clusters_follow_the_workers_without_being_made_again() {
    let (berth, plane) = Berth::up("--concurrency 2").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    driver.close_gate();
    plane.apply_all((0..6).map(|n| request(&format!("r{n}"), "quick"))).await;
    until("the backlog shows", async || {
        berth.metric("provider-1", "provider_backlog").await == 4 && driver.cluster_count() == 2
    })
    .await;
    // The first worker has already claimed two of the waiting Clusters. They must move to the new workers all the same.
    berth.ok("scale provider=3").await;
    until("every cluster has a slot", async || driver.cluster_count() == 6).await;
    driver.open_gate();
    plane.all_in(Kind::Cluster, 6, "Ready").await;
    plane.wait_all(Kind::Cluster, |all| shares(all).values().eq(&[2, 2, 2])).await;
    berth.kill("provider-2").await;
    plane.wait_all(Kind::Cluster, |all| shares(all) == [("provider-1", 3), ("provider-3", 3)].into()).await;

    // A paused worker loses its clusters, and changes nothing when it wakes.
    let paused = berth.pid("provider-3").await;
    signal(paused, Signal::STOP);
    plane.wait_all(Kind::Cluster, |all| shares(all) == [("provider-1", 6)].into()).await;
    signal(paused, Signal::CONT);
    plane.wait_all(Kind::Cluster, |all| shares(all).values().eq(&[3, 3])).await;

    berth.ok("scale provider=1").await;
    plane.wait_all(Kind::Cluster, |all| shares(all) == [("provider-1", 6)].into()).await;
    plane.apply_all((0..6).map(|n| access(&format!("r{n}"), &format!("r{n}"), "view"))).await;
    plane.all_in(Kind::AccessRequest, 6, "Granted").await;
    assert_eq!((driver.calls("ensure"), driver.calls("delete")), (6, 0));
}

#[tokio::test]
async fn standbys_take_over_and_every_service_reports_on_itself() {
    let berth = Berth::unstarted();
    succeeds(berth.command("up --replicas 2").env("BERTH_LOG_FORMAT", "json")).await;
    let plane = berth.plane("platform").await;
    StandIn::install(&berth, &plane, "quick").await;
    for service in ["watcher-platform", "scheduler", "access-granter", "provider-1"] {
        for path in ["/healthz", "/readyz"] {
            assert_says(berth.endpoint(service, path).await, " 200 ");
        }
        let log = berth.read(format!("logs/{service}.log"));
        assert!(
            !log.is_empty()
                && log.lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["message"].is_string())
        );
    }
    for service in ["watcher-platform", "scheduler", "access-granter"] {
        let replicas = [service.to_owned(), format!("{service}.2")];
        let leader =
            async || match [berth.metric(&replicas[0], "leader").await, berth.metric(&replicas[1], "leader").await] {
                [1, 0] => Ok(&replicas[0]),
                [0, 1] => Ok(&replicas[1]),
                other => Err(other),
            };
        berth.kill(eventually("exactly one leads", leader).await).await;
    }
    assert!(berth.request("a --purpose quick").await.may_list(Resource::NAMESPACES, "").await);
    berth.ok("release a").await;
}

#[tokio::test]
async fn replicas_share_the_planes_and_each_can_do_without_the_other() {
    let (berth, plane) = Berth::up("--replicas 2 --plane edge").await;
    let edge = berth.plane("edge").await;
    StandIn::install(&berth, &plane, "quick").await;
    let grant = async |name: &str| {
        edge.apply_all([request(name, "quick"), access(name, name, "view")]).await;
        edge.phase(Kind::AccessRequest, name, "Granted").await;
    };
    let (services, mut granted) = (["scheduler", "access-granter"], 0);
    // Each leader keeps serving the tenant plane until a heartbeat tells it that the other replica is ready.
    let standbys = eventually("the replicas that do not lead write too", async || {
        granted += 1;
        grant(&format!("r{granted}")).await;
        let mut busy = Vec::new();
        for replica in services.into_iter().flat_map(|service| [service.to_owned(), format!("{service}.2")]) {
            if berth.metric(&replica, "leader").await == 0 && berth.metric(&replica, "operations_total").await > 0 {
                busy.push(replica);
            }
        }
        if matches!(&busy[..], [first, second] if first.starts_with(services[0]) && second.starts_with(services[1])) {
            Ok(busy)
        } else {
            Err(busy)
        }
    })
    .await;
    for standby in standbys {
        berth.kill(&standby).await;
    }
    grant("alone").await;
}

#[tokio::test]
async fn a_worker_with_its_own_credentials_leaves_none_in_the_plane() {
    let (berth, plane) = Berth::up("--plane edge").await;
    let edge = berth.plane("edge").await;
    berth.file("edge.kubeconfig", edge.kubeconfig());
    let context = berth.ok("group add edge").await;
    // This worker has a state folder of its own, as it would on another host, and connects with only the bus context.
    berth.file("edge.json", std::fs::read(context.trim()).unwrap());
    let _worker = berth.spawn("provider --dir elsewhere --group edge --bus edge.json --own-kubeconfig edge.kubeconfig");
    succeeds(berth.command("publish -f").arg(root().join("examples/providers/own-credentials.yaml"))).await;
    plane.phase(Kind::Cluster, "edge", "Ready").await;
    plane.purposes(json!({"edge": purpose("edge", "Shared", json!({}))})).await;

    let granted = berth.request("a --purpose edge").await;
    assert_eq!(granted.login.server, edge.login.server);
    assert!(granted.may_list(Resource::SECRETS, granted.login.namespace.as_ref().unwrap()).await);
    let secrets = plane.api.list(&Resource::SECRETS.within("")).await.unwrap();
    assert_eq!(secrets.iter().map(|secret| name_of(&secret["metadata"])).collect::<Vec<_>>(), ["default/a.kubeconfig"]);
}
