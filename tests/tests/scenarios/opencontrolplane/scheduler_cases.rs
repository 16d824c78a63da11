//! The cases of OpenControlPlane's own scheduler tests.

use std::path::PathBuf;

use berth_tests::*;

use super::files::{outside, read};

const DISPOSABLE: &str = "clusters.openmcp.cloud/delete-without-requests";

struct Cases {
    berth: Berth,
    plane: Plane,
    folder: PathBuf,
}

impl Cases {
    /// Empties the plane, and loads a case's configuration and the named Clusters.
    async fn start(&mut self, case: &str, clusters: &[&str]) {
        for kind in [Kind::ClusterRequest, Kind::Cluster] {
            for object in self.plane.list(kind).await {
                self.plane.delete(kind, &name_of(&object["metadata"])).await;
            }
            self.plane.wait_all(kind, <[Value]>::is_empty).await;
        }
        self.folder.set_file_name(case);
        self.berth.file(
            "config.yaml",
            succeeds(self.berth.command("config import").arg(self.folder.join("config.yaml"))).await,
        );
        self.plane.delete(Kind::SchedulerConfig, "default").await;
        self.berth.ok("publish -f config.yaml").await;
        self.plane.phase(Kind::SchedulerConfig, "default", "Active").await;
        self.plane.apply_all(clusters.iter().map(|name| self.object(name))).await;
        // Each kind has its own watch, so a request could otherwise overtake the Clusters.
        let (admin, _) = connect(&self.berth.folder.join("bus.json")).await;
        for cluster in self.plane.list(Kind::Cluster).await {
            let subject = format!("berth.state.platform.cluster.{}", name_of(&cluster["metadata"]).replace('/', "."));
            until("it is mirrored", async || {
                last_state(&admin, &subject)
                    .await
                    .is_some_and(|(_, state)| state["metadata"]["uid"] == cluster["metadata"]["uid"])
            })
            .await;
        }
    }

    fn object(&self, name: &str) -> Value {
        read(self.folder.join(format!("cluster/{name}.yaml")))
    }

    /// Applies a request, checks its finalizer and its binding once it is granted, and returns its Cluster's name.
    async fn grant(&self, request: Value) -> String {
        let name = name_of(&request["metadata"]);
        let cluster = self.plane.place(request).await;
        let request = self.plane.get(Kind::ClusterRequest, &name).await.unwrap()["metadata"].take();
        assert_eq!(request["finalizers"], json!(["clusters.openmcp.cloud/request"]));
        assert!(tenants(&self.cluster(&cluster).await).contains(&text(&request["uid"])));
        cluster
    }

    async fn run(&self, request: &str) -> String {
        self.grant(self.object(request)).await
    }

    async fn cluster(&self, name: &str) -> Value {
        self.plane.get(Kind::Cluster, name).await.unwrap()
    }

    async fn count(&self) -> usize {
        self.plane.list(Kind::Cluster).await.len()
    }
}

#[tokio::test]
async fn every_scheduler_case_of_theirs_passes() {
    let Some(outside) = outside() else { return };
    let (berth, plane) = Berth::up("--workers 0").await;
    plane
        .apply_all(
            "foo bar baz asdf exclusive shared-twice shared-unlimited".split(' ').map(|name| core("Namespace", name)),
        )
        .await;
    let mut cases = Cases { berth, plane: plane.clone(), folder: outside.join("scheduler/case") };
    let exclusive = "exclusive/exclusive-qilq5nsb";

    cases.start("test-01", &["cluster-1"]).await;
    assert_eq!((&*cases.run("req-0").await, cases.count().await), (exclusive, 2));
    assert_eq!(cases.cluster(exclusive).await["spec"]["tenancy"], "Exclusive");
    let mut random = request("foo/exclusive-2", "exclusive");
    random["metadata"]["labels"] = json!({"clusters.openmcp.cloud/randomize-cluster-name": "true"});
    let name = cases.grant(random).await;
    assert!(name.starts_with("exclusive/exclusive-") && name != "exclusive/exclusive-aevwswhf");
    assert_eq!(cases.cluster(&name).await["metadata"]["generateName"], "exclusive-");
    let strip = async || plane.patch(Kind::Cluster, exclusive, json!({"metadata": {"finalizers": []}})).await;
    let old = strip().await;
    plane.wait(Kind::Cluster, exclusive, |cluster| tenants(cluster).len() == 1).await;
    let scheduler = cases.berth.pid("scheduler").await;
    signal(scheduler, Signal::STOP);
    strip().await;
    plane.delete(Kind::Cluster, exclusive).await;
    signal(scheduler, Signal::CONT);
    plane
        .wait(Kind::Cluster, exclusive, |cluster| {
            cluster["metadata"]["uid"] != old["metadata"]["uid"] && tenants(cluster).len() == 1
        })
        .await;

    cases.start("test-01", &["cluster-0"]).await;
    assert_eq!((&*cases.run("req-0").await, cases.count().await), (exclusive, 2));
    assert!(tenants(&cases.cluster("exclusive/exclusive-1").await).is_empty());
    assert_eq!((&*cases.run("req-1").await, cases.count().await), ("shared-twice/shared-twice-urf5rng2", 3));
    assert_eq!(cases.cluster("shared-twice/shared-twice-urf5rng2").await["spec"]["tenancy"], "Shared");

    cases.start("test-01", &["cluster-0", "cluster-1"]).await;
    assert_eq!(
        [cases.run("req-1").await, cases.run("req-2").await, cases.run("req-3").await],
        ["shared-1", "shared-1", "shared-twice-vsa6ssty"].map(|name| format!("shared-twice/{name}"))
    );
    for n in 0..20 {
        assert_eq!(
            cases.grant(request(&format!("foo/req-{n}"), "shared-unlimited")).await,
            "shared-unlimited/shared-unlimited"
        );
    }
    assert_eq!(
        (tenants(&cases.cluster("shared-unlimited/shared-unlimited").await).len(), cases.count().await),
        (20, 4)
    );

    cases.start("test-01", &[]).await;
    let mut dying = cases.object("cluster-1");
    dying["metadata"]["finalizers"] = json!(["test/foo"]);
    plane.apply(dying).await;
    plane.delete(Kind::Cluster, "shared-twice/shared-1").await;
    cases.berth.kill("watcher-platform").await;
    cases.berth.ok("up").await;
    assert_eq!(cases.run("req-1").await, "shared-twice/shared-twice-urf5rng2");
    plane.patch(Kind::Cluster, "shared-twice/shared-1", json!({"metadata": {"finalizers": []}})).await;

    cases.start("test-03", &["cluster-0"]).await;
    assert_eq!([cases.run("req-0").await, cases.run("req-1").await, cases.run("req-2").await], ["foo/singleton"; 3]);

    cases.start("test-05", &[]).await;
    for (file, name, disposable) in [("req-0", "foo/delete", "true"), ("req-1", "foo/no-delete", "false")] {
        assert_eq!(cases.run(file).await, name);
        assert_eq!(cases.cluster(name).await["metadata"]["labels"][DISPOSABLE], disposable);
        plane.delete(Kind::ClusterRequest, name).await;
        plane.gone(Kind::ClusterRequest, name).await;
    }
    assert_eq!(plane.get(Kind::Cluster, "foo/delete").await, None);
    assert!(cases.cluster("foo/no-delete").await["metadata"]["deletionTimestamp"].is_null());
}
