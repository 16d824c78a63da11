//! OpenControlPlane's own manifests, configuration and providers.

use std::path::{Path, PathBuf};

use berth_model::{DnsLabel, crd, manifest};
use berth_tests::*;

const DISPOSABLE: &str = "clusters.openmcp.cloud/delete-without-requests";

pub fn outside() -> Option<PathBuf> {
    needs("BERTH_OUTSIDE").map(|folder| Path::new(&folder).join("opencontrolplane"))
}

pub fn read(file: PathBuf) -> Value {
    manifest::parse(&std::fs::read(file).unwrap()).unwrap().remove(0).object
}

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

    /// Checks all that a grant means, and returns the Cluster's name.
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

/// The places where our schema could refuse or drop something that theirs accepts.
fn narrowings(theirs: &Value, ours: &Value, path: &str) -> Vec<String> {
    if ours.is_null() {
        return vec![format!("{path} is missing")];
    }
    let mut found = Vec::new();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    for (keyword, own) in ours.as_object().unwrap() {
        let other = &theirs[keyword];
        let is_no_narrower = match &**keyword {
            "description" | "properties" | "items" => true,
            "required" => list(own).iter().all(|field| list(other).contains(field)),
            "enum" => !other.is_null() && list(other).iter().all(|value| list(own).contains(value)),
            // Rules are compared by what they do, on a real server.
            "x-kubernetes-validations" => list(own).len() == list(other).len(),
            _ => own == other,
        };
        found.extend((!is_no_narrower).then(|| format!("{path}: {keyword} is {own}, and theirs is {other}")));
    }
    let keeps_unknown = "x-kubernetes-preserve-unknown-fields";
    found.extend((theirs[keeps_unknown] != ours[keeps_unknown]).then(|| format!("{path} drops fields")));
    for (name, field) in theirs["properties"].as_object().into_iter().flatten() {
        found.extend(narrowings(field, &ours["properties"][name], &format!("{path}.{name}")));
    }
    found.extend(
        theirs.get("items").into_iter().flat_map(|items| narrowings(items, &ours["items"], &format!("{path}[]"))),
    );
    found
}

#[tokio::test]
async fn our_schemas_accept_all_that_theirs_do() {
    let Some(outside) = outside() else { return };
    let (berth, ours) = Berth::up("--workers 0 --plane theirs").await;
    for service in ["watcher-platform", "watcher-theirs"] {
        berth.kill(service).await;
    }
    let (theirs, own_crds) = (berth.plane("theirs").await, crd::for_plane(&DnsLabel::platform()));
    let files = berth_host::files::entries(&outside.join("crds"));
    assert_eq!(files.len(), 4);
    for file in files {
        let crd = read(file);
        let own = &own_crds.iter().find(|own| own["metadata"]["name"] == crd["metadata"]["name"]).unwrap()["spec"];
        let (version, own_version) = (&crd["spec"]["versions"][0], &own["versions"][0]);
        assert_eq!(
            narrowings(
                &version["schema"]["openAPIV3Schema"],
                &own_version["schema"]["openAPIV3Schema"],
                text(&crd["metadata"]["name"])
            ),
            [""; 0]
        );
        assert_eq!(
            (&version["selectableFields"], &version["subresources"]),
            (&own_version["selectableFields"], &own_version["subresources"])
        );
        assert_eq!(crd["spec"]["names"].get("shortNames").unwrap_or(&json!([])), &own["names"]["shortNames"]);
        assert!(
            version["additionalPrinterColumns"]
                .as_array()
                .unwrap()
                .iter()
                .all(|column| own_version["additionalPrinterColumns"].as_array().unwrap().contains(column))
        );
        let path = Resource::CRDS.object("", text(&crd["metadata"]["name"]));
        theirs.api.delete(&path, json!({})).await.unwrap();
        until("ours is gone", async || theirs.api.get(&path).await.unwrap().is_none()).await;
        theirs.apply(crd).await;
        theirs.api.established(&path).await.unwrap();
    }

    // Each rule, from both sides: an object, then a change to it.
    let (a, b) = (json!({"name": "a", "namespace": "n"}), json!({"name": "b", "namespace": "n"}));
    let oidc =
        |name: &str| json!({"name": name, "issuer": "https://issuer.example", "clientID": "c", "roleBindings": []});
    let status =
        |cluster: &Value| json!({"status": {"observedGeneration": 1, "phase": "anything", "cluster": cluster}});
    let spec = |spec: Value| json!({"spec": spec});
    let cases = [
        (
            Kind::ClusterRequest,
            Value::Null,
            vec![(status(&a), true), (status(&a), true), (status(&b), false), (status(&Value::Null), false)],
        ),
        (
            Kind::ClusterRequest,
            json!({"purpose": "p"}),
            vec![(spec(json!({"purpose": "q"})), false), (spec(json!({"waitForClusterDeletion": true})), false)],
        ),
        (
            Kind::Cluster,
            json!({"profile": "", "tenancy": "Shared"}),
            vec![
                (spec(json!({"tenancy": "Exclusive"})), true),
                (spec(json!({"profile": "q"})), false),
                (spec(json!({"purposes": []})), false),
            ],
        ),
        (
            Kind::AccessRequest,
            json!({"token": {}, "ttl": "soon"}),
            vec![
                (spec(json!({"clusterRef": a, "requestRef": a})), true),
                (spec(json!({"clusterRef": b})), false),
                (spec(json!({"requestRef": b})), false),
                (spec(json!({"clusterRef": null})), false),
                (spec(json!({"requestRef": null})), false),
                (spec(json!({"token": null})), false),
                (spec(json!({"oidc": oidc("a")})), false),
                (spec(json!({"token": null, "oidc": oidc("system")})), false),
                (spec(json!({"token": null, "oidc": oidc("a")})), true),
            ],
        ),
    ];
    for plane in [&theirs, &ours] {
        for (index, (kind, first, changes)) in cases.iter().enumerate() {
            let name = format!("case-{index}");
            eventually("it is created", async || {
                plane.api.create(&Resource::from(*kind).within("default"), &object(*kind, &name, first.clone())).await
            })
            .await;
            for (change, is_accepted) in changes {
                let path = if change.get("status").is_some() {
                    Plane::path(*kind, &name).join("status")
                } else {
                    Plane::path(*kind, &name)
                };
                assert_eq!(plane.api.merge(&path, change).await.is_ok(), *is_accepted, "{kind:?} {change}");
            }
        }
    }
}

#[tokio::test]
async fn a_plane_that_their_scheduler_filled_is_taken_over_without_moving_a_request() {
    let (berth, plane) = Berth::up("--workers 0").await;
    berth.kill("scheduler").await;
    // Three tenants on a cluster for two, as their races can leave it.
    let mut finalizers = Vec::new();
    for name in ["a", "b", "c"] {
        let mut theirs = request(name, "two");
        theirs["metadata"]["finalizers"] = json!(["clusters.openmcp.cloud/request"]);
        finalizers.push(format!("{TENANT}{}", text(&plane.apply(theirs).await["metadata"]["uid"])));
        let status =
            json!({"phase": "Granted", "observedGeneration": 1, "cluster": {"name": "old", "namespace": "default"}});
        plane.patch(Kind::ClusterRequest, name, json!({"status": status})).await;
    }
    let mut old = object(Kind::Cluster, "old", json!({"profile": "theirs", "tenancy": "Shared", "purposes": ["two"]}));
    old["metadata"]["finalizers"] = json!(finalizers);
    old["metadata"]["labels"] = json!({DISPOSABLE: "true"});
    let old = plane.apply(old).await;

    let mut config_map = core("ConfigMap", "operator");
    let config = json!({"managedControlPlane": {}, "scheduler": {"purposeMappings": {"two": purpose("theirs", "Shared", json!({"tenancyCount": 2, "typo": 1}))}}});
    config_map["data"] = json!({"config": manifest::to_yaml(&config), "later": "scheduler: {strategy: Simple}"});
    berth.file("map.json", config_map.to_string());
    let imported = berth.command("config import map.json").output().await.unwrap();
    assert_says(String::from_utf8_lossy(&imported.stderr), "scheduler.purposeMappings.two.typo");
    berth.file("config.yaml", imported.stdout);
    berth.ok("publish -f config.yaml").await;
    berth.ok("up").await;

    assert_eq!(plane.phase(Kind::SchedulerConfig, "default", "Active").await["spec"]["strategy"], "Simple");
    assert_ne!(plane.place(request("d", "two")).await, "default/old");
    for name in ["a", "b", "c"] {
        plane.says(Kind::ClusterRequest, name, "assigned to Cluster default/old").await;
    }
    assert_eq!(plane.get(Kind::Cluster, "old").await, Some(old));
    for name in ["a", "b", "c"] {
        plane.delete(Kind::ClusterRequest, name).await;
    }
    plane.gone(Kind::Cluster, "old").await;
}

/// One pass of a provider that knows only OpenControlPlane's contract. A write that loses a race waits for the next.
async fn foreign_provider(plane: &Plane) {
    const OWN: &str = "foreign.example/finalizer";
    for kind in [Kind::Cluster, Kind::AccessRequest] {
        for object in plane.list(kind).await {
            let (meta, status) = (&object["metadata"], &object["status"]);
            let path = Plane::path(kind, &name_of(meta));
            let (mut others, deleting) =
                (meta["finalizers"].as_array().cloned().unwrap_or_default(), !meta["deletionTimestamp"].is_null());
            let has_own = others.extract_if(.., |name| name == OWN).count() > 0;
            let labels =
                ["provider", "profile"].map(|label| &meta["labels"][format!("clusters.openmcp.cloud/{label}")]);
            let is_answered = status["phase"] == "Pending"
                || status["phase"] == "Granted" && status["observedGeneration"] == meta["generation"];
            let is_theirs = if kind == Kind::Cluster {
                object["spec"]["profile"] == "foreign"
            } else {
                labels == ["them", "foreign"] && is_answered && !object["spec"]["clusterRef"].is_null()
            };
            let version = &meta["resourceVersion"];
            let _ = match (is_theirs, deleting, has_own) {
                (true, true, true) if kind == Kind::AccessRequest || others.is_empty() => plane.api.merge(&path, &json!({"metadata": {"resourceVersion": version, "finalizers": others}})).await,
                (true, false, false) => plane.api.merge(&path, &json!({"metadata": {"resourceVersion": version, "finalizers": ([others, vec![json!(OWN)]].concat())}})).await,
                (true, false, true) => {
                    let phase = if kind == Kind::Cluster { "Ready" } else { "Granted" };
                    let condition = json!({"type": "Ready", "status": "True", "reason": "Theirs", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
                    let status = json!({"phase": phase, "observedGeneration": meta["generation"], "conditions": [condition], "secretRef": {"name": "theirs"}});
                    plane.api.merge(&path.join("status"), &json!({"metadata": {"resourceVersion": version}, "status": status})).await
                }
                _ => continue,
            };
        }
    }
}

#[tokio::test]
async fn a_foreign_provider_serves_a_request_from_grant_to_deletion() {
    let (_berth, plane) = Berth::up("").await;
    let provider = async {
        loop {
            foreign_provider(&plane).await;
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    let test = async {
        plane
            .apply(object(
                Kind::ClusterProfile,
                "foreign",
                json!({"providerRef": {"name": "them"}, "providerConfigRef": {"name": "x"}, "supportedVersions": []}),
            ))
            .await;
        plane.purposes(json!({"foreign": purpose("foreign", "Exclusive", json!({}))})).await;
        let mut asked = annotated(request("a", "foreign"), "metadata.open-control-plane.io/team", "blue");
        asked["metadata"]["annotations"]["openmcp.cloud/operation"] = json!("reconcile");
        plane.apply(access("a", "a", "cluster-admin")).await;
        let name = plane.place(asked).await;
        let granted = plane.phase(Kind::AccessRequest, "a", "Granted").await;
        assert_eq!(
            (name_of(&granted["spec"]["clusterRef"]), &readiness(&granted)["reason"]),
            (name.clone(), &json!("Theirs"))
        );
        assert_eq!(annotation(&plane.get(Kind::ClusterRequest, "a").await.unwrap(), "openmcp.cloud/operation"), "");
        let cluster = plane.phase(Kind::Cluster, &name, "Ready").await;
        assert_eq!(
            (annotation(&cluster, "metadata.open-control-plane.io/team"), annotation(&cluster, "berth.dev/worker")),
            ("blue", "")
        );
        plane
            .patch(
                Kind::ClusterRequest,
                "a",
                json!({"metadata": {"labels": {"metadata.open-control-plane.io/later": "yes"}}}),
            )
            .await;
        plane
            .wait(Kind::Cluster, &name, |cluster| {
                cluster["metadata"]["labels"]["metadata.open-control-plane.io/later"] == "yes"
            })
            .await;

        // An edit is answered, and preset labels are no way around our authorization.
        plane.apply(access("a", "a", "view")).await;
        plane.phase(Kind::AccessRequest, "a", "Granted").await;
        plane.apply(core("Namespace", "other")).await;
        let mut sneaky = object(
            Kind::AccessRequest,
            "other/sneaky",
            json!({"clusterRef": granted["spec"]["clusterRef"], "token": {}}),
        );
        sneaky["metadata"]["labels"] = granted["metadata"]["labels"].clone();
        plane.apply(sneaky).await;
        assert!(plane.phase(Kind::AccessRequest, "other/sneaky", "Denied").await["metadata"]["finalizers"].is_null());
        assert!(plane.list(Kind::Access).await.is_empty());

        for kind in [Kind::AccessRequest, Kind::ClusterRequest] {
            plane.delete(kind, "a").await;
            plane.gone(kind, "a").await;
        }
        assert_eq!(plane.get(Kind::Cluster, &name).await, None);
    };
    tokio::select! { () = provider => {}, () = test => {} }
}
