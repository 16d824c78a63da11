//! What an application expects of a cluster, on three nodes.

use std::process::Stdio;

use berth_host::Authority;
use berth_tests::*;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::host;

fn on(node: &str, mut pod: Value) -> Value {
    pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    pod
}

async fn find_pod(cluster: &Plane, app: &str) -> Value {
    let path = resource("v1", "pods").within("default").with("labelSelector", &format!("app={app}"));
    let is_running =
        |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    eventually(&format!("{app} runs"), async || {
        let pods = cluster.api.list(&path).await.unwrap();
        pods.iter().find(|pod| is_running(pod)).cloned().ok_or_else(|| json!(pods).to_string())
    })
    .await
}

/// A client on each node reaches the application by its Service's name, and by its pod's address.
async fn traffic_passes_between_nodes(cluster: &Plane) {
    for number in 1..=3 {
        cluster.exec_until_ok(&format!("client-{number}"), "wget -T 3 -qO- http://hello | grep Hello").await;
    }
    let hello = find_pod(cluster, "hello").await;
    for number in 1..=3 {
        let page = cluster
            .exec(&format!("client-{number}"), &format!("wget -T 30 -qO- {}:8080", text(&hello["status"]["podIP"])))
            .await;
        assert_says(page.unwrap(), text(&hello["metadata"]["name"]));
    }
}

async fn kubectl_reaches_into_pods(berth: &Berth, cluster: &Plane) {
    assert_says(cluster.kubectl("logs client-3").await, "started");
    assert_says(cluster.exec("deploy/hello", "id -u").await.unwrap(), "65534");
    let mut forward = tool("kubectl");
    forward.env("KUBECONFIG", berth.file("cluster", cluster.kubeconfig())).args([
        "port-forward",
        "service/hello",
        ":80",
    ]);
    let mut forward = forward.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(forward.stdout.take().unwrap()).lines();
    let announced = in_time(lines.next_line()).await.unwrap().unwrap();
    await_page(announced.split(' ').nth(2).unwrap(), "Hello from").await;
}

async fn the_api_server_calls_a_webhook_on_another_node(berth: &Berth, cluster: &Plane) {
    let authority = Authority::open(&berth.scratch.path().join("ca.json")).unwrap();
    let pair = authority.server(&["webhook.default.svc".into()]).unwrap();
    cluster.apply(config_map("webhook", json!({"tls.crt": pair.certificate, "tls.key": pair.key}))).await;
    let mut pod = on("node-3", busybox_pod("webhook", include_str!("webhook.sh")));
    pod["spec"]["volumes"] =
        json!([{"name": "node", "hostPath": {"path": "/"}}, {"name": "tls", "configMap": {"name": "webhook"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "node", "mountPath": "/node"}, {"name": "tls", "mountPath": "/node/mnt"}]);
    cluster.apply(pod).await;
    cluster.kubectl("expose pod webhook --port=443 --target-port=8443").await;
    let ca = data_encoding::BASE64.encode(authority.certificate.as_bytes());
    let webhook = json!({
        "name": "refuse.berth.dev", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"caBundle": ca, "service": {"namespace": "default", "name": "webhook"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["limitranges", "secrets"], "operations": ["CREATE", "UPDATE"]}],
    });
    let kind = "ValidatingWebhookConfiguration";
    cluster.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "refuse"}, "webhooks": [webhook]})).await;
    eventually("the webhook's own refusal comes back", async || {
        match cluster.try_apply(core("LimitRange", "any")).await {
            Err(error) if error.to_string().contains("refused by a pod") => Ok(()),
            other => Err(other),
        }
    })
    .await;
}

/// Debian's registry, in a container on the cluster's network.
struct Registry(String);

impl Registry {
    async fn start(identity: &str) -> Self {
        build_registry().await;
        let flags = format!("--network=berth-{identity} --network-alias=registry --publish=127.0.0.1::5000");
        Self(run_docker(&format!("run --detach {flags} berth-test-registry")).await)
    }

    async fn push(&self, repository: &str) {
        let address = run_docker(&format!("port {} 5000", self.0)).await;
        await_page(&address, "200 OK").await;
        for command in [format!("tag {BUSYBOX}"), "push".into(), "image rm".into()] {
            run_docker(&format!("{command} {address}/{repository}")).await;
        }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        docker(&["rm", "--force", &self.0]);
    }
}

async fn an_image_is_pulled_through_the_mirror(cluster: &Plane, registry: &Registry) {
    registry.push("shop/web:1").await;
    let mut pod = on("node-2", busybox_pod("pulled", "sleep 1d"));
    pod["spec"]["containers"][0]["image"] = json!("registry.example/shop/web:1");
    cluster.apply(pod).await;
    find_pod(cluster, "pulled").await;
    cluster.kubectl("delete pod pulled").await;
}

/// Runs a command in a new pod that has the claim `data`, as a user who is not root.
async fn with_claim(cluster: &Plane, name: &str, command: &str) -> String {
    let mut pod = busybox_pod(name, "sleep 1d");
    pod["spec"]["securityContext"] = json!({"runAsUser": 1000});
    pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    cluster.apply(pod).await;
    find_pod(cluster, name).await;
    let printed = cluster.exec(name, command).await.unwrap();
    cluster.kubectl(&format!("delete pod {name}")).await;
    printed
}

async fn a_drained_node_hands_its_pods_on(cluster: &Plane) {
    let node = text(&find_pod(cluster, "hello").await["spec"]["nodeName"]).to_owned();
    cluster.kubectl(&format!("drain {node} --force")).await;
    assert_ne!(find_pod(cluster, "hello").await["spec"]["nodeName"], node);
    cluster.exec_until_ok("deploy/hello", "wget -T 3 -qO- http://hello").await;
    cluster.kubectl(&format!("uncordon {node}")).await;
}

#[tokio::test]
async fn three_nodes_run_an_application_survive_a_restart_and_leave_the_host_as_it_was() {
    let Some(image) = image().await else { return };
    let (berth, plane) = Berth::up_with_nodes(image, "").await;
    let parameters = json!({"nodes": 3, "images": [BUSYBOX], "ports": {"http": 30080}, "mirrors": {"registry.example": "http://registry:5000"}});
    plane.docker_purpose("three", parameters, json!({})).await;
    let before = host::state(&[]);
    let cluster = &berth.request("app --purpose three").await;
    let (identity, url) = (plane.identity("app").await, plane.published("app", "http").await);
    // The three containers' ids, then the cluster's identity.
    let ids = host::names_of(&identity).await;

    // A granted cluster must be able to run a pod at once, so the nodes are checked without waiting.
    let nodes = cluster
        .kubectl("get nodes --output=jsonpath={.items[*].spec.taints}{.items[*].status.conditions[-1].status}")
        .await;
    assert_eq!(nodes, "True True True");
    let limits = run_docker(&format!(
        "inspect --format={{{{.HostConfig.Privileged}}}}:{{{{.HostConfig.Memory}}}} {}",
        ids[..3].join(" ")
    ))
    .await;
    let total: u64 = limits.lines().map(|line| line.strip_prefix("false:").unwrap().parse::<u64>().unwrap()).sum();
    assert_eq!(total.div_ceil(1 << 20), 5 << 10);

    // The node agent, on port 10270, refuses an image upload without its token.
    let upload = ["replace", "--raw=/api/v1/nodes/node-2:10270/proxy/images/a/0", "--filename=/dev/null"];
    assert_says(cluster.try_kubectl(&upload).await.unwrap_err(), "needs the token");

    cluster.deploy_hello().await;
    let clients = (1..=3).map(|number| {
        on(&format!("node-{number}"), busybox_pod(&format!("client-{number}"), "echo started; sleep 1d"))
    });
    cluster.apply_all(clients.clone()).await;
    traffic_passes_between_nodes(cluster).await;
    await_page(&url, "Hello from").await;
    kubectl_reaches_into_pods(&berth, cluster).await;
    the_api_server_calls_a_webhook_on_another_node(&berth, cluster).await;
    let registry = Registry::start(&identity).await;
    an_image_is_pulled_through_the_mirror(cluster, &registry).await;

    let mut claim = core("PersistentVolumeClaim", "data");
    claim["spec"] = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    cluster.apply(claim).await;
    with_claim(cluster, "writer", "echo kept >/data/file").await;
    a_drained_node_hands_its_pods_on(cluster).await;
    // Apart from its containers' own mounts and cgroups, the cluster changes nothing on the host, even while pods run.
    host::assert_unchanged(&before, &host::state(&[]));
    assert!(host::state(&ids).iter().any(|line| line.contains("kubepods")), "the check does not see a node's cgroups");

    // Simulate a restart of Docker: all containers stop, and start in another order, so with other addresses. One has
    // been removed. The webhook's pod is down then, so the API server refuses to create the deleted Secret again.
    cluster.kubectl("delete secret --namespace=kube-system berth-node-agent").await;
    berth.ok("scale provider=0").await;
    run_docker(&format!("kill {}", ids[..3].join(" "))).await;
    run_docker(&format!("rm berth-{identity}-2")).await;
    run_docker(&format!("start berth-{identity}-3")).await;
    run_docker(&format!("start berth-{identity}")).await;
    berth.ok("scale provider=1").await;
    await_page(&url, "Hello from").await;
    cluster.apply_all(clients).await;
    traffic_passes_between_nodes(cluster).await;
    assert_eq!(with_claim(cluster, "reader", "cat /data/file").await, "kept\n");

    // A backup has the claim's data and the nodes' images, which no registry could give back.
    berth.ok("backup saved --clusters").await;
    berth.ok("down").await;
    let lose_data = async || {
        let [containers, _, volumes] = docker_objects(&identity).await;
        let containers: Vec<String> = containers.into_iter().filter(|name| *name != registry.0).collect();
        run_docker(&format!("rm --force {}", containers.join(" "))).await;
        run_docker(&format!("volume rm {}", volumes.join(" "))).await;
    };
    lose_data().await;
    berth.ok("restore saved --yes").await;
    let cluster = &eventually("access is granted again", async || {
        let cluster = plane.granted("app").await;
        cluster.try_kubectl(&["get", "nodes"]).await.map(|_| cluster)
    })
    .await;
    await_page(&url, "Hello from").await;
    assert_eq!(with_claim(cluster, "restored", "cat /data/file").await, "kept\n");

    // Deleting the claim removes its data, and a Node that was deleted registers again.
    let node = cluster
        .kubectl(r"get pv --output=jsonpath={.items[0].metadata.annotations.volume\.kubernetes\.io/selected-node}")
        .await;
    cluster.kubectl("delete pvc data").await;
    until("the volume is gone", async || cluster.kubectl("get pv --output=name").await.is_empty()).await;
    let container = format!("berth-{identity}{}", node.replace("node-1", "").replace("node", ""));
    assert_eq!(run_docker(&format!("exec {container} ls /var/lib/volumes")).await, "");
    cluster.kubectl("delete node node-3").await;
    eventually("it is back", async || cluster.try_kubectl(&["wait", "--for=condition=Ready", "node/node-3"]).await)
        .await;

    // Without a restore, a cluster that has lost its volumes is recreated empty, and gets its profile's images again.
    let ids = [ids, host::names_of(&identity).await].concat();
    berth.ok("scale provider=0").await;
    lose_data().await;
    berth.ok("scale provider=1").await;
    eventually("a pod runs on the empty cluster", async || {
        let cluster = plane.granted("app").await;
        cluster.try_apply(busybox_pod("fresh", "sleep 1d")).await.map_err(|error| error.to_string())?;
        cluster.exec("fresh", "true").await
    })
    .await;

    let ids = [ids, host::names_of(&identity).await].concat();
    berth.ok("release app").await;
    assert_eq!(docker_objects(&identity).await.concat(), [""; 0]);
    assert_eq!(run_docker(&format!("inspect --format={{{{.State.Running}}}} {}", registry.0)).await, "true");
    host::assert_unchanged(&before, &host::state(&ids));
}
