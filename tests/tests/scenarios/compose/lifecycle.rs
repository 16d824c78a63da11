//! A Compose installation through scaling, a crash, lost volumes and a purge.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use berth_tests::*;

use super::project::Project;

/// Creates a Cluster with an exec driver that never finishes, and returns the Cluster's identity.
async fn start_exec_cluster(berth: &Berth, plane: &Plane) -> String {
    let driver = berth.folder.join("drivers/slow");
    std::fs::write(&driver, "#!/bin/sh\necho at work >&2\nexit 75\n").unwrap();
    std::fs::set_permissions(&driver, PermissionsExt::from_mode(0o700)).unwrap();
    let spec = json!({"exec": {"program": "slow"}, "profiles": [{"name": "slow"}]});
    plane.apply(object(Kind::ProviderConfig, "slow", spec)).await;
    plane.apply(object(Kind::Cluster, "slow", json!({"profile": "slow", "tenancy": "Exclusive"}))).await;
    annotation(&plane.await_message(Kind::Cluster, "slow", "at work").await, "berth.dev/identity").into()
}

#[tokio::test]
async fn compose_serves_teams_and_planes_survives_a_killed_worker_and_lost_volumes_and_leaves_nothing() {
    let Some(_) = image().await else { return };
    let project = Project::new();
    let (berth, test_clusters) = (&project.berth, &project.test_clusters);
    // Root would be able to read anything, so under root the folder gets another owner.
    let _ = chown(&berth.folder, Some(1234), Some(1234));
    project.run("up --wait --scale provider=3").await;
    project.assert_exported(&["kubeconfig", "bus.json"]);
    let plane = Plane::of(&berth.read("kubeconfig")).await;
    let config = plane.phase(Kind::SchedulerConfig, "default", "Active").await;
    assert_eq!(config["spec"]["purposeMappings"]["dev"]["template"]["spec"]["profile"], "docker-node");
    plane.purposes(json!({"dev": test_clusters.purpose()})).await;

    // Disconnect the workers from the clusters' network. The cluster then cannot become ready before its worker is
    // killed, however late that happens.
    let workers = project.run("ps --quiet provider").await;
    project.network("disconnect", "clusters", &workers).await;
    succeeds(berth.command("publish -f").arg(root().join("examples/quickstart.yaml"))).await;
    until("the cluster's container exists", async || test_clusters.containers().len() == 1).await;
    let starting = plane.list(Kind::Cluster).await.remove(0);
    let (container, _) = annotation(&starting, "berth.dev/worker").split_once('-').unwrap();
    assert_eq!(docker(&["kill", container]), [container]);
    assert_ne!(plane.list(Kind::Cluster).await[0]["status"]["phase"], "Ready");
    project.network("connect", "clusters", &workers).await;
    let first = plane.granted("quickstart").await;
    first.apply(core("ConfigMap", "data")).await;
    assert_eq!((test_clusters.containers().len(), test_clusters.volumes().len()), (1, 1));

    project.run("up --wait --scale provider=1").await;
    assert_eq!(project.run("ps --quiet provider").await.lines().count(), 1);
    project.add_tenants().await;
    berth.ok("backup saved").await;
    let second = berth.request("second --purpose dev").await;
    assert!(first.has_config_map("data").await && !second.has_config_map("data").await);

    // The data is in the volume, and the port stays, so even a removed container comes back as it was.
    docker(&["rm", "--force", &format!("berth-{}", annotation(&starting, "berth.dev/identity"))]);
    until("it is back", async || {
        first.api.get(&Resource::CONFIG_MAPS.object("default", "data")).await.is_ok_and(|data| data.is_some())
    })
    .await;

    // With the plane's and the bus' data lost, a new installation takes the clusters and the tenants back.
    let stray = plane.get(Kind::Cluster, &plane.assigned("second").await).await.unwrap();
    second.apply(core("ConfigMap", "later")).await;
    let exec_identity = start_exec_cluster(berth, &plane).await;
    project.run("down --volumes").await;
    assert_says(berth.refuses("down --purge").await, "docker compose run --rm purge");
    project.run("up --wait").await;
    berth.ok("restore saved --yes").await;
    let plane = Plane::of(&berth.read("kubeconfig")).await;
    assert_eq!(plane.all_in(Kind::Cluster, 1, "Ready").await[0]["metadata"]["uid"], starting["metadata"]["uid"]);
    berth.ok(&format!("adopt stray/{} --request second --purpose dev", annotation(&stray, "berth.dev/identity"))).await;
    assert!(berth.request("second --purpose dev").await.has_config_map("later").await);
    assert!(first.has_config_map("data").await);
    assert_says(berth.ok("get orphans").await, &exec_identity);
    // `made/` has one file for each cluster of a driver that cannot list its own.
    let record = berth.folder.join("made").join(&exec_identity).metadata().unwrap();
    assert_ne!(record.mode() & 0o004, 0, "BERTH_DIR's owner cannot read the record");
    project.assert_tenants_are_served().await;
    until("the doctor is content", async || berth.command("doctor").output().await.unwrap().status.success()).await;
    assert_says(berth.ok("logs scheduler").await, "is starting");

    project.remove_tenants().await;
    let container = format!("berth-{}", annotation(&stray, "berth.dev/identity"));
    project.add_and_remove_external_plane(&berth.request("second --purpose dev").await, &container).await;

    // The clusters' data can be backed up and restored too, although the plane's container cannot reach Docker.
    berth.ok("backup saved --clusters").await;
    first.apply(core("ConfigMap", "too-late")).await;
    berth.ok("restore saved --yes --replace-clusters").await;
    let restored = eventually("access is granted again", async || {
        let cluster = plane.granted("quickstart").await;
        cluster.api.list(&Resource::CONFIG_MAPS.within("default")).await.map(|_| cluster)
    })
    .await;
    assert!(restored.has_config_map("data").await && !restored.has_config_map("too-late").await);

    berth.ok("release second").await;
    assert_eq!((test_clusters.containers().len(), test_clusters.volumes().len()), (1, 1));
    assert_says(fails(&mut project.command("run --rm purge").into()).await, "its 1 clusters. Add --yes");

    // A copied kubeconfig points at the same API server, but a purge of the copy's folder must not remove the project.
    let copy = berth.file("copy/kubeconfig", berth.read("kubeconfig"));
    assert_says(fails(berth.command("down --purge --dir").arg(copy.parent().unwrap())).await, "nothing was removed");
    berth.ok("down").await;
    assert_eq!(project.run("ps --quiet").await.trim(), "");
    let assert_only_the_driver_is_left = || {
        assert_eq!([project.docker_objects(), test_clusters.containers(), test_clusters.volumes()].concat(), [""; 0]);
        assert_eq!(berth_host::files::entries(&berth.folder), [berth.folder.join("drivers")]);
    };
    berth.ok("down --purge").await;
    assert_only_the_driver_is_left();
    project.run("run --rm setup").await;
    assert!(!project.docker_objects().is_empty());
    project.run("run --rm purge --yes").await;
    assert_only_the_driver_is_left();
}
