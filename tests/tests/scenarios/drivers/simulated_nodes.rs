//! Simulated nodes, on which a chart installs and nothing really runs.

use std::{collections::BTreeSet, io::ErrorKind, net::TcpListener, os::unix::fs::symlink, path::PathBuf};

use berth_model::well_known;
use berth_tests::*;
use tokio::process::Command;

const NOTICE: &str = "nothing really runs";
const NO_DIAL: &str = "nothing-really-runs-on-simulated-nodes";

/// A user of one cluster, with the usual tools.
struct User {
    cluster: Plane,
    kubeconfig: PathBuf,
}

impl User {
    fn command(&self, program: &str, arguments: &str) -> Command {
        let (mut command, home) = (tool(program), self.kubeconfig.parent().unwrap());
        command.args(arguments.split_whitespace()).env("KUBECONFIG", &self.kubeconfig).env("HOME", home);
        command.current_dir(root().join("tests/charts"));
        command
    }

    async fn run(&self, program: &str, arguments: &str) -> String {
        succeeds(&mut self.command(program, arguments)).await
    }

    async fn pods(&self) -> Vec<Value> {
        self.cluster.all(resource("v1", "pods"), "shop").await
    }
}

/// Runs a `berth` command that must succeed and must warn on stderr, and returns its stdout.
async fn warns(berth: &Berth, arguments: &str) -> String {
    let output = berth.command(arguments).output().await.unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    assert_says(stderr, NOTICE);
    String::from_utf8(output.stdout).unwrap()
}

async fn set_parameters(plane: &Plane, parameters: Value) {
    let profiles = json!([{"name": "simulated", "parameters": parameters}]);
    plane.patch(Kind::ProviderConfig, "simulated", json!({"spec": {"profiles": profiles}})).await;
}

#[tokio::test]
async fn a_chart_installs_on_simulated_nodes_and_whoever_gets_them_is_told_that_nothing_runs() {
    let (berth, tools) = (Berth::unstarted(), tempfile::tempdir().unwrap());
    let install = |name: &str| symlink(berth_host::find_program(name).unwrap(), tools.path().join(name)).unwrap();
    ["nats-server", "etcd", "kube-apiserver", "kube-controller-manager"].into_iter().for_each(install);
    let up = async || succeeds(berth.command("up").env("BERTH_TOOLS", tools.path()).env("PATH", tools.path())).await;
    up().await;
    let plane = berth.plane("platform").await;
    succeeds(berth.command("publish -f").arg(root().join("examples/simulated-nodes.yaml"))).await;

    let name = plane.place(request("mine", "simulated")).await;
    plane.await_message(Kind::Cluster, &name, "kube-scheduler is not installed. Run `berth install-tools`").await;
    set_parameters(&plane, json!({"simulatedNodes": "3"})).await;
    plane.await_message(Kind::Cluster, &name, "simulatedNodes is \"3\". Set it to a whole number").await;
    assert!(berth.local_clusters().is_empty());
    install("kube-scheduler");
    set_parameters(&plane, json!({"simulatedNodes": 3})).await;

    let kubeconfig = warns(&berth, "request mine --purpose simulated").await;
    let user = User { cluster: Plane::of(&kubeconfig).await, kubeconfig: berth.file("mine", &kubeconfig) };
    let nodes = user.run("kubectl", "get nodes -o wide --no-headers").await;
    assert_eq!(nodes.lines().filter(|node| node.contains(" Ready ") && node.contains(NOTICE)).count(), 3, "{nodes}");
    assert!(user.cluster.all(resource("v1", "pods"), "").await.is_empty());
    warns(&berth, "kubeconfig mine").await;
    plane.await_message(Kind::ClusterRequest, "mine", NOTICE).await;
    plane.await_message(Kind::AccessRequest, "mine", NOTICE).await;
    let cluster = plane.await_message(Kind::Cluster, &name, NOTICE).await;
    assert_says(annotation(&cluster, well_known::PROVIDER_INFO), NOTICE);

    install_chart(&user).await;
    the_api_server_dials_no_node_or_service(&user).await;

    // A later change to the profile does not affect this cluster, and the worker restarts any of its processes that
    // dies.
    set_parameters(&plane, json!({"nodes": 1})).await;
    let servers = berth.servers(&cluster);
    for daemon in [&servers.simulator, &servers.scheduler] {
        let old = daemon.pid().unwrap();
        signal(old, Signal::KILL);
        until("it is restarted", async || daemon.pid().is_some_and(|new| new != old)).await;
    }
    berth.ok("down").await;
    assert_eq!(processes_in(&berth.folder), [0; 0]);
    up().await;
    user.run("helm", "upgrade shop ./shop -n shop --set image=shop.invalid/web:2 --wait --timeout 3m").await;
    assert_distinct_addresses(&user.pods().await);

    user.run("kubectl", "drain simulated-1 --ignore-daemonsets --timeout 3m").await;
    user.run("helm", "uninstall shop -n shop --wait --timeout 3m").await;
    user.run("kubectl", "delete job migrate -n shop").await;
    until("the pods and their volumes are gone", async || {
        user.pods().await.is_empty() && user.cluster.all(resource("v1", "persistentvolumes"), "").await.is_empty()
    })
    .await;

    a_space_says_so_too(&berth, &plane, &name).await;
    berth.ok("release mine --no-wait").await;
    until("the cluster is gone", async || berth.local_clusters().is_empty()).await;
    assert_eq!(processes_in(&berth.folder.join("clusters")), [0; 0]);
}

async fn install_chart(user: &User) {
    user.run("helm", "install shop ./shop -n shop --create-namespace --wait --timeout 3m").await;
    let pods = eventually("every pod has been reported", async || {
        let pods = user.pods().await;
        let count = |phase: &str| pods.iter().filter(|pod| pod["status"]["phase"] == phase).count();
        match (count("Running"), count("Succeeded")) {
            (8, 2) => Ok(pods),
            counts => Err(counts),
        }
    })
    .await;
    assert_distinct_addresses(&pods);
    let claim = user.cluster.find(resource("v1", "persistentvolumeclaims"), "shop", "data-database-0").await.unwrap();
    assert_eq!((text(&claim["status"]["phase"]), text(&claim["status"]["capacity"]["storage"])), ("Bound", "8Gi"));
    let service = user.cluster.find(resource("v1", "services"), "shop", "web").await.unwrap();
    assert!(text(&service["status"]["loadBalancer"]["ingress"][0]["ip"]).starts_with("240."), "{service}");
    let has_three = |web: &Value| web["subsets"][0]["addresses"].as_array().is_some_and(|all| all.len() == 3);
    user.cluster.await_object(resource("v1", "endpoints"), "shop", "web", has_three).await;
}

#[track_caller]
fn assert_distinct_addresses(pods: &[Value]) {
    let all: Vec<&str> = pods.iter().filter_map(|pod| pod["status"]["podIP"].as_str()).collect();
    assert!(all.len() >= 8 && all.len() == BTreeSet::from_iter(&all).len(), "{all:?}");
}

/// The Node's address and the Service both point at the test's own listener, so any connection that the API server made
/// would show there.
async fn the_api_server_dials_no_node_or_service(user: &User) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut node = core("Node", "own");
    node["status"] = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}});
    let mut pod = core("Pod", "own");
    pod["spec"] = pod_spec("");
    pod["spec"]["nodeName"] = json!("own");
    let mut service = core("Service", "own");
    service["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "own"},
        "webhooks": [{
            "name": "own.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"namespace": "default", "name": "own", "port": port}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["podtemplates"], "operations": ["*"]}],
        }],
    });
    user.cluster.api.create(&resource("v1", "nodes").within(""), &node).await.unwrap();
    user.cluster.apply_all([pod, service, webhook]).await;

    for call in ["logs own", "exec own -- true"] {
        assert_says(fails(&mut user.command("kubectl", call)).await, NO_DIAL);
    }
    let template = json!({"metadata": {"generateName": "t-"}, "template": {"spec": pod_spec("")}});
    eventually("the webhook is in force, and fails", async || {
        match user.cluster.api.create(&resource("v1", "podtemplates").within("default"), &template).await {
            Err(error) if error.to_string().contains(NO_DIAL) => Ok(()),
            other => Err(other),
        }
    })
    .await;
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    user.run("kubectl", "delete validatingwebhookconfiguration/own node/own pod/own --force").await;
}

async fn a_space_says_so_too(berth: &Berth, plane: &Plane, cluster: &str) {
    plane.patch(Kind::Cluster, cluster, json!({"metadata": {"labels": {well_known::SPACES: "true"}}})).await;
    plane.apply(account("team", &[], json!({}))).await;
    eventually("the space is made", async || plane.create_space("lab", "team", "").await).await;
    plane.await_object(views("spaces"), "", "lab", |space| message(space).contains(NOTICE)).await;
    assert_says(message(&plane.all(views("clusterviews"), "").await[0]), NOTICE);
    warns(berth, "kubeconfig space/lab").await;
    plane.delete_space("lab").await.unwrap();
    // A cluster that still has a space would outlive its request.
    let is_free =
        |cluster: &Value| !cluster["metadata"]["finalizers"].to_string().contains(well_known::SPACES_FINALIZER);
    plane.wait(Kind::Cluster, cluster, is_free).await;
}
