//! kiosk's own walk-through, with kubectl and its unchanged files.

use std::path::PathBuf;

use berth_tests::*;
use tokio::process::Command;

const SPACE_5: &str = "apiVersion: tenancy.kiosk.sh/v1alpha1
kind: Space
metadata: {name: johns-marked-space}
spec: {account: johns-account-default-space-metadata}";

const CHART: &str = r#"apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
  namespace: {{ .Release.Namespace }}
data:
  port: {{ quote .Values.redisPort }}
  other: {{ quote .Values.myOtherValue }}
"#;

struct Tour {
    berth: Berth,
    plane: Plane,
    files: PathBuf,
}

impl Tour {
    fn kubectl(&self, arguments: &str) -> Command {
        let mut command = tool("kubectl");
        command.args(arguments.split_whitespace()).current_dir(&self.files);
        command
            .env("KUBECONFIG", self.berth.folder.join("kubeconfig"))
            .env("KUBECACHEDIR", self.berth.scratch.path().join("cache"));
        command
    }

    async fn ok(&self, arguments: &str) -> String {
        succeeds(&mut self.kubectl(arguments)).await
    }

    async fn refuses(&self, arguments: &str) -> String {
        fails(&mut self.kubectl(arguments)).await
    }

    /// Retries a kubectl command until it succeeds, because a new RBAC binding takes a moment to take effect.
    async fn soon(&self, arguments: &str) {
        until("john may", async || self.kubectl(arguments).output().await.unwrap().status.success()).await;
    }

    /// The admin of a space's cluster.
    async fn cluster_of(&self, space: &str) -> Plane {
        let cluster = name_of(&self.plane.space(space).await.unwrap()["spec"]["cluster"]);
        let servers = self.berth.servers(&self.plane.get(Kind::Cluster, &cluster).await.unwrap());
        Plane::of(&servers.admin().unwrap().to_yaml("cluster", "admin")).await
    }

    async fn members(&self, space: &str) -> Value {
        self.cluster_of(space).await.find(Resource::ROLE_BINDINGS, space, "berth-members").await.unwrap()
    }

    /// `berth kubeconfig space/NAME`, as john.
    async fn enter(&self, space: &str) -> Plane {
        let login = self.berth.login("john");
        self.berth.file("john", login.to_yaml("platform", "john"));
        Plane::of(&self.berth.ok(&format!("kubeconfig space/{space} --kubeconfig john")).await).await
    }
}

#[tokio::test]
async fn kiosks_walk_through_passes_with_spaces_on_two_clusters() {
    let Some(outside) = needs("BERTH_OUTSIDE") else { return };
    let berth = Berth::unstarted();
    let charts = Charts::serve(&berth, "charts.bitnami.com").await;
    charts.publish("redis", CHART).await;
    succeeds(berth.command("up").env("HTTPS_PROXY", &charts.url).env("SSL_CERT_FILE", &charts.ca)).await;
    let plane = berth.plane("platform").await;
    for name in ["clusters/one", "clusters/two"] {
        let mut cluster = object(Kind::Cluster, name, json!({"profile": "local", "tenancy": "Shared"}));
        cluster["metadata"]["labels"] = json!({"berth.dev/spaces": "true"});
        plane.apply(core("Namespace", "clusters")).await;
        plane.apply(cluster).await;
    }
    plane.all_in(Kind::Cluster, 2, "Ready").await;
    let tour = Tour { berth, plane, files: PathBuf::from(outside).join("kiosk") };
    accounts_and_spaces(&tour).await;
    quota(&tour).await;
    templates(&tour).await;

    tour.ok("apply -f account-sa.yaml").await;
    tour.plane.phase(Kind::Account, "johns-account", "Active").await;
    assert_eq!(
        tour.members("johns-space").await["subjects"],
        json!([{"kind": "ServiceAccount", "name": "john", "namespace": "kiosk"}])
    );
    assert_says(tour.ok("get spaces --as=system:serviceaccount:kiosk:john").await, "johns-space-2");
    assert_says(tour.refuses("get space johns-space --as=john").await, "NotFound");
}

async fn accounts_and_spaces(tour: &Tour) {
    tour.ok("apply -f account.yaml").await;
    assert_eq!(tour.ok("get accounts --as=john -o name").await.trim(), "account.tenancy.kiosk.sh/johns-account");
    assert_eq!(tour.ok("get accounts --as=mallory -o name").await, "");
    let uid = "johns-account -o jsonpath={.metadata.uid}";
    assert_eq!(
        tour.ok(&format!("get account --as=john {uid}")).await,
        tour.ok(&format!("get accounts.config.kiosk.sh {uid}")).await
    );

    assert_says(tour.refuses("apply -f space.yaml --as=john").await, "Forbidden");
    tour.ok("apply -f rbac-creator.yaml").await;
    tour.soon("auth can-i create spaces --as=john").await;
    tour.ok("apply -f space.yaml --as=john").await;
    assert_says(tour.ok("apply -f space.yaml --as=john").await, "unchanged");
    let cluster = tour.cluster_of("johns-space").await;
    for api in [&tour.plane, &cluster] {
        assert_eq!(
            api.get(Kind::Namespace, "johns-space").await.unwrap()["metadata"]["labels"]["kiosk.sh/account"],
            "johns-account"
        );
    }
    assert_eq!(tour.members("johns-space").await["roleRef"]["name"], "admin");
    assert_eq!(tour.ok("get spaces --as=john -o name").await.trim(), "space.tenancy.kiosk.sh/johns-space");
    let john = tour.enter("johns-space").await;
    let pods = json!({"metadata": {"labels": {"app": "a"}}, "spec": pod_spec("1")});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": "a"}}, "template": pods});
    john.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a", "namespace": john.login.namespace}, "spec": spec})).await;
    assert!(!john.may_list(Resource::CONFIG_MAPS, "default").await && !john.may_list(Resource::NAMESPACES, "").await);
    assert_says(tour.refuses("delete space johns-space --as=john").await, "Forbidden");

    tour.ok("apply -f account-deletable-spaces.yaml").await;
    tour.ok("apply -f space-deletable.yaml --as=john").await;
    assert_eq!(tour.members("johns-space-deletable").await["roleRef"]["name"], "kiosk-space-admin");
    let other = tour.cluster_of("johns-space-deletable").await;
    tour.ok("delete space johns-space-deletable --as=john").await;
    for api in [&tour.plane, &other] {
        assert_eq!(api.get(Kind::Namespace, "johns-space-deletable").await, None);
    }

    // The space limit is tested before any further space is made, so that the account's second space goes to the empty
    // cluster.
    tour.ok("apply -f account-space-limit.yaml").await;
    tour.ok("apply -f space-2.yaml --as=john").await;
    let refusal = tour.refuses("apply -f space-3.yaml --as=john").await;
    ["Forbidden", "limit of 2", "johns-account"].iter().for_each(|words| assert_says(&refusal, words));
    assert_ne!(tour.cluster_of("johns-space-2").await.login.server, cluster.login.server);

    tour.ok("apply -f account-default-space-metadata.yaml").await;
    tour.ok(&format!("apply --as=john -f {}", tour.berth.file("space.yaml", SPACE_5).display())).await;
    let there = tour.cluster_of("johns-marked-space").await.get(Kind::Namespace, "johns-marked-space").await.unwrap();
    for meta in [&there["metadata"], &tour.plane.space("johns-marked-space").await.unwrap()["metadata"]] {
        assert_eq!(
            [&meta["labels"]["some-label"], &meta["labels"]["some--other-label"]],
            ["label-value", "other-label-value"]
        );
        assert_eq!(
            [&meta["annotations"]["space-annotation-1"], &meta["annotations"]["space-annotation-2"]],
            ["annotation-value-1", "annotation-value-2"]
        );
    }
}

/// The pod of the Deployment from `accounts_and_spaces` counts towards the quota.
async fn quota(tour: &Tour) {
    let (first, second) = (tour.enter("johns-space").await, tour.enter("johns-space-2").await);
    until("the Deployment has its pod", async || first.all(resource("v1", "pods"), "johns-space").await.len() == 1)
        .await;
    tour.ok("apply -f accountquota.yaml").await;
    tour.plane.phase(Kind::AccountQuota, "default-user-limits", "Enforced").await;
    assert_says(second.create_pod("johns-space-2", "").await.unwrap_err().to_string(), "must specify limits.cpu");
    second.create_pod_when_quota_allows("johns-space-2", "2").await;
    let total = json!({"pods": "2", "limits.cpu": "3"});
    tour.plane.wait(Kind::AccountQuota, "default-user-limits", |quota| quota["status"]["total"]["used"] == total).await;
    for (john, space) in [(first, "johns-space"), (second, "johns-space-2")] {
        assert_says(john.create_pod(space, "100m").await.unwrap_err().to_string(), "exceeded quota");
    }
}

async fn templates(tour: &Tour) {
    const SPACE: &str = "johns-space-template-mandatory";
    tour.ok("apply -f template-manifests.yaml -f account-default-template.yaml").await;
    tour.ok("apply -f space-template-mandatory.yaml --as=john").await;
    let [instance] = &tour.plane.list(Kind::TemplateInstance).await[..] else { panic!("expected one instance") };
    assert!(text(&instance["metadata"]["name"]).starts_with("space-restrictions-"));
    assert_eq!(instance["status"]["status"], "Deployed");
    let (cluster, ranges) = (tour.cluster_of(SPACE).await, resource("v1", "limitranges"));
    let range = cluster.find(ranges.clone(), SPACE, "space-limit-range").await.unwrap();
    let cpu = |range: &Value| {
        ["default", "defaultRequest"].map(|field| text(&range["spec"]["limits"][0][field]["cpu"]).to_owned())
    };
    assert_eq!(cpu(&range), ["1", "500m"]);
    assert_eq!(
        annotation(&range, "example-parameter"),
        "Hello from johns-space-template-mandatory - ${WILL_NOT_BE_REPLACED}"
    );

    // John can write Templates of his own, but cannot change the admin's.
    tour.ok("apply -f rbac-template-viewer.yaml").await;
    tour.soon("get template space-restrictions --as=john").await;
    tour.plane.as_user("john").apply(template("johns", json!([]))).await;
    assert_says(tour.refuses("label template space-restrictions a=b --as=john").await, "only an admin");

    tour.ok("apply -f rbac-template-instance-admin.yaml").await;
    tour.soon(&format!("apply -f template-instance-sync.yaml -n {SPACE} --as=john")).await;
    tour.plane
        .wait(Kind::TemplateInstance, &format!("{SPACE}/space-restrictions-instance-sync"), |instance| {
            instance["status"]["status"] == "Deployed"
        })
        .await;
    let taken = cluster.find(ranges.clone(), SPACE, "space-limit-range").await.unwrap();
    assert_eq!((cpu(&taken), &taken["metadata"]["uid"]), (["1", "1"].map(String::from), &range["metadata"]["uid"]));
    tour.ok(r#"patch template space-restrictions --type=json -p [{"op":"replace","path":"/parameters/0/value","value":"2"}]"#).await;
    cluster.await_object(ranges.clone(), SPACE, "space-limit-range", |range| cpu(range) == ["2", "1"]).await;
    assert_says(tour.refuses("apply -f template-instance-sync.yaml -n johns-space --as=john").await, "Forbidden");
    // Once John's instance is deleted, the mandatory instance manages the LimitRange again.
    tour.ok(&format!("delete -f template-instance-sync.yaml -n {SPACE} --as=john")).await;
    let back = cluster.await_object(ranges, SPACE, "space-limit-range", |range| cpu(range) == ["1", "500m"]).await;
    assert_eq!(back["metadata"]["uid"], range["metadata"]["uid"]);

    tour.ok("apply -f template-helm.yaml").await;
    tour.ok(&format!("apply -f template-instance.yaml -n {SPACE} --as=john")).await;
    tour.plane.phase(Kind::TemplateInstance, &format!("{SPACE}/redis-instance"), "Deployed").await;
    assert_eq!(
        cluster.find(Resource::CONFIG_MAPS, SPACE, "redis-settings").await.unwrap()["data"],
        json!({"port": "6379", "other": SPACE})
    );
}
