//! Warm pools.

use berth_tests::*;

use super::limits::watch_limits;

fn warm(clusters: &[Value]) -> Vec<String> {
    let is_warm = |cluster: &&Value| {
        cluster["metadata"]["labels"]["berth.dev/warm"] == "true" && cluster["status"]["phase"] == "Ready"
    };
    clusters.iter().filter(is_warm).map(|cluster| name_of(&cluster["metadata"])).collect()
}

/// Waits until there are `all` Clusters, of which `ready` are warm and Ready, and returns the names of the latter.
async fn pool(plane: &Plane, all: usize, ready: usize) -> Vec<String> {
    warm(&plane.wait_all(Kind::Cluster, |clusters| clusters.len() == all && warm(clusters).len() == ready).await)
}

#[tokio::test]
async fn a_pool_refills_follows_its_template_and_never_hands_a_used_cluster_out_again() {
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "ci").await;
    plane.purposes(json!({"ci": {"warm": 2}})).await;
    let first = pool(&plane, 2, 2).await;
    berth.request("a --purpose ci").await;
    let used = plane.assigned("a").await;
    assert!(first.contains(&used));
    assert!(!pool(&plane, 3, 2).await.contains(&used));

    // Simulate a restore: the request is gone from the plane, and its used Cluster is labelled as warm again.
    berth.ok("down").await;
    berth.ok("up --workers 0").await;
    berth.kill("scheduler").await;
    berth.kill("watcher-platform").await;
    plane.patch(Kind::ClusterRequest, "a", json!({"metadata": {"finalizers": []}})).await;
    plane.delete(Kind::ClusterRequest, "a").await;
    let forgotten = json!({"finalizers": ["berth.dev/provider"], "labels": {"berth.dev/warm": "true"}, "annotations": {"berth.dev/holder": null}});
    plane.patch(Kind::Cluster, &used, json!({"metadata": forgotten})).await;
    plane.patch(Kind::SchedulerConfig, "default", json!({"spec": {"purposeMappings": {"ci": {"warm": 3}}}})).await;
    berth.ok("up --workers 1").await;
    plane.await_message(Kind::Cluster, &used, "it has served a request").await;
    let second = pool(&plane, 4, 3).await;

    plane.purposes(json!({"ci": {"warm": 1, "template": {"metadata": {"labels": {"new": "yes"}}}}})).await;
    plane
        .wait_all(Kind::Cluster, |all| all.len() == 2 && warm(all).len() == 1 && !second.contains(&warm(all)[0]))
        .await;
    plane.purposes(json!({"ci": null})).await;
    pool(&plane, 1, 0).await;
    assert_eq!((driver.cluster_count(), plane.get(Kind::Cluster, &used).await.is_some()), (1, true));
}

/// A binding takes two writes, to the Cluster and to the request. Guards against a crash between them.
#[tokio::test]
async fn half_made_bindings_heal_and_the_limit_holds() {
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "ci").await;
    let limits = watch_limits(&plane, 1, 10).await;
    let test = async {
        plane.purposes(json!({"ci": {"warm": 2, "maxClusters": 10}})).await;
        let warm = pool(&plane, 2, 2).await;
        // Take away the watcher's right to write a request's status, so that the scheduler is killed exactly between
        // its two writes.
        let role = Resource::CLUSTER_ROLES.object("", "berth:watcher");
        let mut rules = plane.api.get(&role).await.unwrap().unwrap()["rules"].take();
        rules.as_array_mut().unwrap().retain(|rule| rule["resources"][0] != "clusterrequests/status");
        plane.api.merge(&role, &json!({"rules": rules})).await.unwrap();
        let watcher = Plane::of(&berth.read("services/watcher-platform/kubeconfig")).await;
        until("it is refused", async || {
            watcher.api.get(&Plane::path(Kind::ClusterRequest, "x").join("status")).await.is_err()
        })
        .await;
        plane.apply_all((0..10).map(|n| request(&format!("r{n}"), "ci"))).await;
        plane
            .wait_all(Kind::Cluster, |all| all.iter().filter(|cluster| tenants(cluster).len() == 1).count() == 10)
            .await;
        berth.kill("scheduler").await;
        assert!(plane.list(Kind::ClusterRequest).await.iter().all(|request| request["status"].is_null()));

        berth.ok("up").await;
        let requests = plane.all_in(Kind::ClusterRequest, 10, "Granted").await;
        let granted: std::collections::BTreeSet<String> =
            requests.iter().map(|request| name_of(&request["status"]["cluster"])).collect();
        assert!(granted.len() == 10 && warm.iter().all(|warm| granted.contains(warm)));
        plane.all_in(Kind::Cluster, 10, "Ready").await;
        assert_eq!(driver.cluster_count(), 10);
    };
    tokio::select! { () = limits => unreachable!(), () = test => {} }
}

/// Guards against a broken cluster at the head of the pool, which would be offered to every request.
#[tokio::test]
async fn a_broken_warm_cluster_is_passed_over_and_replaced() {
    let (berth, plane) = Berth::up("").await;
    plane.purposes(json!({"ci": purpose("local", "Exclusive", json!({"warm": 1}))})).await;
    let oldest = pool(&plane, 1, 1).await.remove(0);
    plane.purposes(json!({"ci": {"warm": 2}})).await;
    let healthy = pool(&plane, 2, 2).await.into_iter().find(|name| *name != oldest).unwrap();

    // While etcd is paused, the worker cannot mend the cluster by restarting its API server.
    let servers = berth.servers(&plane.get(Kind::Cluster, &oldest).await.unwrap());
    signal(servers.etcd.pid().unwrap(), Signal::STOP);
    signal(servers.api_server.pid().unwrap(), Signal::KILL);
    plane.wait(Kind::Cluster, &oldest, |cluster| cluster["status"]["phase"] != "Ready").await;
    assert!(berth.request("a --purpose ci").await.may_list(Resource::NAMESPACES, "").await);
    assert_eq!(plane.assigned("a").await, healthy);
    plane.gone(Kind::Cluster, &oldest).await;
    pool(&plane, 3, 2).await;
    assert_eq!(berth.local_clusters().len(), 3);
}
