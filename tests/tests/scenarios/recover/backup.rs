//! `berth backup` and `berth restore`.

use std::os::unix::fs::MetadataExt;

use berth_host::files;
use berth_tests::*;
use futures::{StreamExt, future::join_all};

use super::reason;

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

/// Guards against a restore that creates clusters again instead of adopting those that still run.
#[tokio::test]
async fn a_restore_adopts_what_it_knows_and_keeps_what_it_does_not() {
    let (berth, plane) = Berth::up("--plane team").await;
    let requests = ["a --purpose dev", "b --purpose dev", "c --purpose dev --plane team"];
    let clusters = join_all(requests.map(|arguments| berth.request(arguments))).await;
    let saved = plane.all_in(Kind::Cluster, 3, "Ready").await;
    // Add enough objects that the backup has to read more than one page of etcd's keys.
    plane.apply_all((0..300).map(|n| core("ConfigMap", &format!("filler-{n}")))).await;
    berth.ok("backup saved").await;
    let file = berth.scratch.path().join("saved");
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);

    let fourth = berth.request("d --purpose dev").await;
    for cluster in clusters.iter().chain([&fourth]) {
        cluster.apply(core("ConfigMap", "data")).await;
    }
    let newest = plane.get(Kind::Cluster, &plane.assigned("d").await).await.unwrap();
    let stray = annotation(&newest, "berth.dev/identity");
    let pids = || saved.iter().chain([&newest]).map(|own| berth.servers(own).api_server.pid().unwrap()).collect();
    let (running, etcd): (Vec<i32>, _) = (pids(), berth.pid("platform-etcd").await);

    let mut damaged = std::fs::read(&file).unwrap();
    damaged[5000] ^= 1;
    berth.file("damaged", &damaged);
    berth.file("foreign", "kind: Cluster\n");
    assert_says(berth.refuses("restore damaged --yes").await, "checksum does not match");
    assert_says(berth.refuses("restore damaged --check").await, "checksum does not match");
    assert_says(berth.refuses("restore foreign --yes").await, "not a file of `berth backup`");
    assert_says(berth.refuses("restore saved").await, "Add --yes");
    assert_says(berth.refuses("backup foreign").await, "is not a backup");
    assert_eq!(berth.pid("platform-etcd").await, etcd);

    // Delete these files while the servers and services are still running.
    for lost in ["planes", "nats", "settings.json", "services", "kubeconfig", "bus.json", "bus", "host-id", "run"] {
        until("it is lost", async || files::remove(&berth.folder.join(lost)).is_ok()).await;
    }
    berth.ok("restore saved --yes").await;

    // The kubeconfig from before still works, and a watch from an earlier resourceVersion is told that it is too old.
    let restored = plane.all_in(Kind::Cluster, 3, "Ready").await;
    assert!(restored.iter().map(uid).eq(saved.iter().map(uid)) && plane.has_config_map("filler-299").await);
    assert!(restored.iter().all(|cluster| version(cluster) > version(&newest)));
    let stale = plane.api.watch(&Resource::from(Kind::Cluster).within(""), &version(&newest).to_string()).await;
    assert_says(Box::pin(stale.unwrap()).next().await.unwrap().unwrap_err().to_string(), "too old");
    berth.plane("team").await.phase(Kind::ClusterRequest, "c", "Granted").await;
    for cluster in &clusters {
        assert!(cluster.has_config_map("data").await);
    }
    assert_eq!(pids(), running);

    let orphans: Value = serde_json::from_str(&berth.ok("get orphans -o json").await).unwrap();
    let [orphan] = &orphans["items"].as_array().unwrap()[..] else { panic!("{orphans}") };
    assert_eq!((text(&orphan["kind"]), text(&orphan["metadata"]["name"])), ("StrayCluster", stray));
    assert_says(berth.refuses(&format!("destroy stray/{stray}")).await, "add --yes");
    let known = annotation(&saved[0], "berth.dev/identity");
    assert_says(berth.refuses(&format!("destroy stray/{known} --yes")).await, "no stray cluster");
    berth.ok(&format!("adopt stray/{stray} --request again --purpose dev")).await;
    assert!(berth.request("again --purpose dev").await.has_config_map("data").await);
    assert_eq!(pids(), running);

    berth.ok("restore saved --yes").await;
    berth.ok(&format!("destroy stray/{stray} --yes")).await;
    assert_eq!((berth.local_clusters().len(), berth.servers(&newest).api_server.pid()), (3, None));
}

#[tokio::test]
async fn a_restore_hands_out_no_used_warm_cluster_and_revives_no_team() {
    let ((berth, plane), (other, others)) = futures::join!(Berth::up(""), Berth::up("--workers 0"));
    let driver = StandIn::install(&berth, &plane, "ci").await;
    // A worker marks a used cluster inside that cluster. So the stand-in must not point at the plane that is restored.
    driver.prints(&others.kubeconfig());
    berth.ok("user add old --namespace old").await;
    let team = Plane::of(&berth.read("users/old/kubeconfig")).await;
    let brief = plane.place(annotated(request("brief", "ci"), "berth.dev/ttl", "1h")).await;
    plane.purposes(json!({"ci": {"warm": 1}})).await;
    let all = plane.all_in(Kind::Cluster, 2, "Ready").await;
    let warm = all.iter().map(|cluster| name_of(&cluster["metadata"])).find(|name| *name != brief).unwrap();

    // In the backup this request has expired. The scheduler is stopped, so it does not act on that, and the request is
    // extended just after the backup.
    berth.kill("scheduler").await;
    let ttl = |ttl| json!({"metadata": {"annotations": {"berth.dev/ttl": ttl}}});
    plane.patch(Kind::ClusterRequest, "brief", ttl("1s")).await;
    plane.patch(Kind::ClusterRequest, "brief", json!({"status": {"expiresAt": "2020-01-01T00:00:00Z"}})).await;
    berth.ok("backup saved").await;
    plane.patch(Kind::ClusterRequest, "brief", ttl("1h")).await;
    berth.ok("up").await;
    berth.request("first --purpose ci").await;
    assert_eq!(plane.assigned("first").await, warm);
    berth.ok("user remove old").await;

    // Queue a request on the bus. No worker runs, so none can report that the warm cluster has been used.
    berth.ok("scale provider=0").await;
    berth.kill("watcher-platform").await;
    let (admin, _) = connect(&berth.folder.join("bus.json")).await;
    let queue = async |name| {
        admin.request("berth.apply.platform.admin", request(name, "ci").to_string().into()).await.unwrap();
    };
    queue("second").await;
    berth.ok("restore saved --yes").await;
    assert_ne!(plane.assigned("second").await, warm);
    assert!(!team.may_list(Kind::ClusterRequest.into(), "old").await);

    berth.ok("scale provider=1").await;
    plane.await_message(Kind::Cluster, &warm, "it has served a request").await;
    assert_says(message(&plane.wait(Kind::Cluster, &brief, |own| reason(own) == "Braked").await), "backup");
    assert_eq!(driver.calls("delete"), 0);
    assert_ne!(plane.place(request("third", "ci")).await, warm);
    // The annotation keeps the cluster out of the pool, whatever its status says later.
    assert_eq!(annotation(&plane.get(Kind::Cluster, &warm).await.unwrap(), "berth.dev/used"), "true");
    let third = plane.phase(Kind::Cluster, &plane.assigned("third").await, "Ready").await;

    berth.kill("watcher-platform").await;
    queue("dropped").await;
    berth.ok("restore saved --yes --drop-events").await;
    berth.file("later.json", core("ConfigMap", "later").to_string());
    berth.ok("publish -f later.json").await;
    assert!(plane.get(Kind::ClusterRequest, "dropped").await.is_none());
    // This cluster was made after the backup. Its driver cannot list clusters, so it is found through the worker's own
    // record.
    assert_says(berth.ok("get orphans").await, annotation(&third, "berth.dev/identity"));
    let stray = format!("stray/{}", annotation(&third, "berth.dev/identity"));
    assert_says(berth.refuses(&format!("destroy {stray} --yes")).await, "only a worker can run");
    assert_says(berth.refuses(&format!("adopt {stray} --profile local")).await, "which did not make");
    assert!(super::audited(&berth, "discarded").await.is_empty());
    let drill = Berth::unstarted();
    assert_says(fails(drill.command("restore --yes").arg(berth.scratch.path().join("saved"))).await, "would take over");

    others.place(request("own", "dev")).await;
    let refusal = fails(other.command("restore --yes").arg(berth.scratch.path().join("saved"))).await;
    assert_says(refusal, "another installation's");
    assert!(others.get(Kind::ClusterRequest, "own").await.is_some());
}

/// The bus' store is replaced by an older copy. No old event may undo a later one.
#[tokio::test]
async fn a_bus_that_goes_back_in_time_catches_up_and_books_nothing_twice() {
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "ci").await;
    let publish = async |name: &str, flags: &str| {
        berth.file("request.json", request(name, "ci").to_string());
        berth.ok(&format!("publish -f request.json {flags}")).await
    };
    publish("early", "").await;
    plane.all_in(Kind::Cluster, 1, "Ready").await;
    let (store, copy) = (berth.folder.join("nats"), berth.scratch.path().join("copy"));
    berth.kill("nats").await;
    succeeds(tool("cp").arg("-a").args([&store, &copy])).await;
    berth.ok("up").await;

    publish("early", "--delete").await;
    for n in 0..5 {
        publish(&format!("r{n}"), "").await;
    }
    plane.gone(Kind::ClusterRequest, "early").await;
    let before = plane.all_in(Kind::Cluster, 5, "Ready").await;
    berth.kill("nats").await;
    files::remove(&store).unwrap();
    std::fs::rename(&copy, &store).unwrap();
    berth.ok("up").await;

    publish("late", "").await;
    let after = plane.all_in(Kind::Cluster, 6, "Ready").await;
    assert!(before.iter().all(|old| after.iter().any(|new| (uid(new), tenants(new)) == (uid(old), tenants(old)))));
    assert!(after.iter().all(|cluster| tenants(cluster).len() == 1) && driver.cluster_count() == 6);
    plane.all_in(Kind::ClusterRequest, 6, "Granted").await;
    let (admin, _) = connect(&berth.folder.join("bus.json")).await;
    let state = async |name| last_state(&admin, &format!("berth.state.platform.clusterrequest.default.{name}")).await;
    assert_eq!(state("early").await.unwrap().0, "dev.berth.object.deleted");
    assert_eq!(state("r4").await.unwrap().1["status"]["phase"], "Granted");
}
