//! Clusters that lose their data, and backups that include it.

use berth_host::files;
use berth_tests::*;

use super::{audited, reason};

/// Runs a command that must succeed, and returns its stderr.
async fn messages(berth: &Berth, arguments: &str) -> String {
    let output = berth.command(arguments).output().await.unwrap();
    let messages = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{arguments}: {messages}");
    messages
}

/// Waits until the request `a` of this plane has a kubeconfig that works.
async fn working_access(plane: &Plane) -> Plane {
    eventually("access is granted again", async || {
        let cluster = plane.granted("a").await;
        cluster.api.list(&Resource::CONFIG_MAPS.within("default")).await.map(|_| cluster)
    })
    .await
}

async fn await_audited(berth: &Berth, action: &str, count: usize) {
    until(&format!("the audit log says {action}"), async || audited(berth, action).await.len() == count).await;
}

#[tokio::test]
async fn a_cluster_whose_data_is_gone_does_not_come_back_as_if_nothing_had_happened() {
    let (berth, plane) = Berth::up("--plane team").await;
    let team = berth.plane("team").await;
    berth.request("a --purpose dev --plane team").await.apply(core("ConfigMap", "data")).await;
    let name = team.assigned("a").await;
    berth.ok("backup saved").await;
    berth.ok("down --purge").await;

    assert_says(messages(&berth, "restore saved --yes").await, &format!("{name} has lost its data"));
    let cluster = plane.phase(Kind::Cluster, &name, "Ready").await;
    assert_eq!(reason(&cluster), "DataLost");
    assert_eq!(reason(&team.await_message(Kind::ClusterRequest, "a", "its data was lost").await), "DataLost");
    assert_says(berth.ok("explain clusterrequest/a --plane team").await, "Remedy: Put its contents back");
    await_audited(&berth, "lost", 1).await;
    assert!(!working_access(&team).await.has_config_map("data").await);

    // The data-lost annotation can be removed. It is set again when the cluster's folder is deleted while its servers
    // run.
    plane.patch(Kind::Cluster, &name, json!({"metadata": {"annotations": {"berth.dev/data-lost": null}}})).await;
    team.wait(Kind::ClusterRequest, "a", |request| reason(request) == "Assigned").await;
    let (folder, worker) = (berth.local_clusters().remove(0), berth.pid("provider-1").await);
    let old_servers = processes_in(&folder);
    signal(worker, Signal::STOP);
    until("it is deleted", async || files::remove(&folder).is_ok()).await;
    signal(worker, Signal::CONT);
    team.await_message(Kind::ClusterRequest, "a", "its data was lost").await;
    working_access(&team).await;
    await_audited(&berth, "lost", 2).await;
    assert!(!old_servers.is_empty() && processes_in(&berth.folder).iter().all(|pid| !old_servers.contains(pid)));
}

#[tokio::test]
async fn a_backup_with_clusters_brings_back_their_data_and_no_revoked_token() {
    let (berth, plane) = Berth::up("").await;
    let driver = StandIn::install(&berth, &plane, "ci").await;
    let (first, elsewhere) = (berth.request("a --purpose dev").await, plane.place(request("b", "ci")).await);
    let name = plane.assigned("a").await;
    // Add enough objects that the backup has to read more than one page of etcd's keys.
    first.apply_all((0..300).map(|n| core("ConfigMap", &format!("data-{n}")))).await;
    plane.apply(access("brief", "a", "view")).await;
    let revoked = plane.granted("brief").await;
    plane.phase(Kind::Cluster, &elsewhere, "Ready").await;
    assert_says(messages(&berth, "backup saved --clusters").await, &format!("{elsewhere}: its driver is exec"));
    assert_says(berth.refuses("restore saved").await, "the data of 1 of its clusters");
    plane.delete(Kind::AccessRequest, "brief").await;
    plane.gone(Kind::AccessRequest, "brief").await;

    // A cluster that still has its data keeps what is newer than the backup.
    first.apply(core("ConfigMap", "later")).await;
    assert_says(messages(&berth, "restore saved --yes").await, "keeps its present data");
    assert!(first.has_config_map("later").await);

    berth.ok("down --purge").await;
    let mut piped = berth.command("restore - --yes");
    succeeds(piped.stdin(std::fs::File::open(berth.scratch.path().join("saved")).unwrap())).await;
    assert!(!revoked.may_list(Resource::CONFIG_MAPS, "default").await);
    let again = working_access(&plane).await;
    assert!(again.has_config_map("data-299").await && !again.has_config_map("later").await);
    assert_eq!(reason(&plane.phase(Kind::Cluster, &name, "Ready").await), "DataRestored");
    plane.await_message(Kind::ClusterRequest, "a", "its data was put back").await;
    await_audited(&berth, "restored", 1).await;
    assert!(audited(&berth, "lost").await.is_empty());

    // The exec driver cannot see its clusters' data. There, a loss shows when its kubeconfig leads to a different
    // cluster.
    driver.prints(&berth.servers(&plane.get(Kind::Cluster, &name).await.unwrap()).admin().unwrap().to_yaml("c", "a"));
    plane.patch(Kind::Cluster, &elsewhere, json!({"spec": {"purposes": ["ci", "more"]}})).await;
    plane.await_message(Kind::ClusterRequest, "b", "a new cluster answered in its place").await;
}
