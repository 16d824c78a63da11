//! The chart as real pods, installed as its documentation says. One cluster with a node runs the pods, and is also the
//! plane and the target.

use std::{cell::Cell, collections::BTreeSet};

use berth_host::files;
use berth_kube::Path;
use berth_tests::*;
use tokio::process::Command;

const NATS_IMAGE: &str = "nats:2.15.1";

struct Release {
    /// The state folder with the release's credentials. No process runs from it.
    berth: Berth,
    cluster: Plane,
}

#[tokio::test]
async fn the_charts_pods_serve_without_one_nats_pod_and_through_an_upgrade() {
    let Some(image) = image().await else { return };
    let (host, plane) = Berth::up_with_nodes(image, "").await;
    plane.docker_purpose("runtime", json!({"nodes": 1, "images": [image, NATS_IMAGE]}), json!({})).await;
    let release = Release::install(host.request("runtime --purpose runtime").await, image).await;
    let first = release.request("first").await;
    release.cluster.apply(account("team", &["ana"], json!({}))).await;
    eventually("views makes a space", async || release.cluster.create_space("own", "team", "").await).await;

    // The node is cordoned, so that the deleted NATS pod cannot be scheduled again until the request is granted.
    let lost = release.state_leader().await;
    let node = succeeds(&mut release.tool("kubectl", "get nodes -o name")).await;
    succeeds(&mut release.tool("kubectl", &format!("cordon {node}"))).await;
    succeeds(&mut release.tool("kubectl", &format!("delete pod {lost} --now"))).await;
    release.request("second").await;
    assert_eq!(release.cluster.await_object(pods(), "berth", &lost, |_| true).await["status"]["phase"], "Pending");
    succeeds(&mut release.tool("kubectl", &format!("uncordon {node}"))).await;
    release.state_leader().await;

    // These values change every pod, NATS' included.
    let (old_pods, is_upgraded) = (release.pod_uids().await, Cell::new(false));
    let upgrade = async {
        release.helm("upgrade", "--reuse-values --set=log.format=json,nats.resources.limits.memory=900Mi").await;
        is_upgraded.set(true);
    };
    let serve = async {
        let mut served = 0;
        while !is_upgraded.get() {
            release.request("meanwhile").await;
            served += usize::from(!is_upgraded.get());
            release.berth.ok("release meanwhile --kubeconfig admin.kubeconfig --timeout 3m").await;
        }
        served
    };
    let ((), served) = tokio::join!(upgrade, serve);
    assert!(served > 0, "no request was granted during the upgrade");
    until("the old pods are gone", async || release.pod_uids().await.is_disjoint(&old_pods)).await;
    release.request("last").await;
    assert!(first.may_list(Resource::SECRETS, first.api.namespace()).await);
    let space = views("spaces").object("", "own");
    until("the new views shows the space", async || matches!(release.cluster.api.get(&space).await, Ok(Some(_)))).await;
    for pod in release.cluster.all(pods(), "berth").await {
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "{}", pod["status"]);
    }
}

fn pods() -> Resource {
    resource("v1", "pods")
}

impl Release {
    async fn install(cluster: Plane, image: &str) -> Self {
        let release = Self { berth: Berth::unstarted(), cluster };
        let Self { berth, cluster } = &release;
        berth.file("admin.kubeconfig", cluster.kubeconfig());
        berth.ok("init --nats-url nats://berth-nats.berth.svc:4222").await;
        berth.ok("plane add platform --kubeconfig admin.kubeconfig --views berth-views.berth.svc").await;

        let mut namespace = core("Namespace", "berth");
        namespace["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        cluster.apply(namespace).await;
        let secret = |role: &str| release.tool("kubectl", &format!("create secret generic berth-{role} --from-file"));
        for folder in files::entries(&berth.folder.join("services")) {
            succeeds(secret(&folder.file_name().unwrap().to_string_lossy()).arg(&folder)).await;
        }
        let route_password = berth.file("route-password", berth_host::random_secret());
        succeeds(secret("nats").arg(berth.folder.join("bus/accounts.conf")).arg("--from-file").arg(route_password))
            .await;

        let values = json!({
            "image": image,
            "planes": {"platform": {"inCluster": true}},
            "views": {"inCluster": true},
            "provider": {"ownCredentials": true, "ownServer": cluster.login.server},
            "nats": {"antiAffinity": "preferred"},
        });
        berth.file("values.json", values.to_string());
        release.helm("install", "--values=values.json").await;

        let provider = json!({"import": {"ownCredentials": true}, "profiles": [{"name": "own"}]});
        let mut target =
            object(Kind::Cluster, "own", json!({"profile": "own", "tenancy": "Shared", "purposes": ["shared"]}));
        target["metadata"]["labels"] = json!({"berth.dev/spaces": "true"});
        let purposes = json!({"purposeMappings": {"shared": purpose("own", "Shared", json!({"maxClusters": 1}))}});
        cluster.apply_all([object(Kind::ProviderConfig, "own", provider), target]).await;
        cluster.phase(Kind::Cluster, "own", "Ready").await;
        cluster.apply(object(Kind::SchedulerConfig, "default", purposes)).await;
        cluster.phase(Kind::SchedulerConfig, "default", "Active").await;
        release
    }

    /// kubectl or helm, in the release's namespace.
    fn tool(&self, name: &str, arguments: &str) -> Command {
        let (mut command, scratch) = (tool(name), self.berth.scratch.path());
        command.current_dir(scratch).env("HOME", scratch).env("KUBECONFIG", "admin.kubeconfig");
        command.arg("--namespace=berth").args(arguments.split_whitespace());
        command
    }

    async fn helm(&self, verb: &str, flags: &str) {
        let mut command = self.tool("helm", &format!("{verb} berth --wait --timeout=10m {flags}"));
        succeeds(command.arg(root().join("deploy/helm/berth"))).await;
    }

    /// Requests a namespace on the Shared cluster from the chart's services, and checks the token's rights.
    async fn request(&self, name: &str) -> Plane {
        let granted =
            self.berth.request(&format!("{name} --purpose shared --kubeconfig admin.kubeconfig --timeout 3m")).await;
        assert!(granted.may_list(Resource::SECRETS, granted.api.namespace()).await);
        assert!(!granted.may_list(Resource::SECRETS, "berth").await);
        granted
    }

    async fn pod_uids(&self) -> BTreeSet<String> {
        self.cluster.all(pods(), "berth").await.iter().map(|pod| text(&pod["metadata"]["uid"]).into()).collect()
    }

    /// Waits until the state stream has three current replicas, and returns the name of its leader's pod.
    async fn state_leader(&self) -> String {
        eventually("the state stream has three current copies", async || {
            let mut seen = Vec::new();
            for pod in ["berth-nats-0", "berth-nats-1", "berth-nats-2"] {
                let monitor = Path::fixed("/api/v1/namespaces/berth/pods").join(&format!("{pod}:8222")).join("proxy");
                let report =
                    self.cluster.api.get(&monitor.join("jsz").with("accounts", "true").with("streams", "true")).await;
                let report = report.ok().flatten().unwrap_or_default();
                let accounts = report["account_details"].as_array().into_iter().flatten();
                let mut streams = accounts.filter_map(|account| account["stream_detail"].as_array()).flatten();
                let Some(state) = streams.find(|stream| stream["name"] == "BERTH_STATE") else { continue };
                let followers = state["cluster"]["replicas"].as_array().into_iter().flatten();
                if state["cluster"]["leader"] == pod && followers.filter(|copy| copy["current"] == true).count() == 2 {
                    return Ok(pod.to_owned());
                }
                seen.push(state["cluster"].to_string());
            }
            Err(seen)
        })
        .await
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "logs --selector=app.kubernetes.io/name=berth --prefix --tail=8";
            for arguments in ["get pods", "get events --field-selector=type=Warning", logs] {
                if let Ok(output) = self.tool("kubectl", arguments).as_std_mut().output() {
                    println!("{}", String::from_utf8_lossy(&output.stdout));
                }
            }
        }
    }
}
