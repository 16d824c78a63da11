//! Several tenants' pods, on clusters with nodes. The installation starts without nodes, and `berth up --nodes` adds
//! them.

use berth_tests::*;
use tokio::net::TcpListener;

/// The tag of an image that is built during a test. The image is removed when this is dropped.
struct Built(String);

impl Drop for Built {
    fn drop(&mut self) {
        docker(&["image", "rm", "--force", &self.0]);
    }
}

fn namespace(tenant: &Plane) -> &str {
    tenant.login.namespace.as_deref().unwrap()
}

fn within(namespace: &str, mut object: Value) -> Value {
    object["metadata"]["namespace"] = json!(namespace);
    object
}

/// Each tenant serves a page under its own Service, and can do nothing to the node or to the other tenant.
async fn two_tenants_share_a_node(berth: &Berth, ana: &Plane, ben: &Plane) {
    for (tenant, name) in [(ana, "ana"), (ben, "ben")] {
        let pod = busybox_pod("web", &format!("echo {name} >/tmp/index.html; exec httpd -f -h /tmp"));
        eventually("the pod is admitted", async || tenant.try_apply(within(namespace(tenant), pod.clone())).await)
            .await;
        tenant.kubectl("expose pod web --port=80").await;
    }
    assert_eq!(ana.exec_until_ok("web", "wget -T 3 -qO- http://web").await, "ana\n");
    assert_eq!(ben.exec_until_ok("web", "wget -T 3 -qO- http://web").await, "ben\n");
    assert_says(ana.exec("web", "grep Seccomp: /proc/1/status").await.unwrap(), "2");

    assert_says(ana.try_kubectl(&["logs", "web", "--namespace", namespace(ben)]).await.unwrap_err(), "Forbidden");
    let mut escape = within(namespace(ana), busybox_pod("escape", "true"));
    escape["spec"]["volumes"] = json!([{"name": "node", "hostPath": {"path": "/"}}]);
    assert_says(ana.try_apply(escape).await.unwrap_err().to_string(), "violates PodSecurity");
    let hijack = ["expose", "pod", "web", "--name=hijack", "--port=80", "--external-ip=10.244.1.200"];
    assert_says(ana.try_kubectl(&hijack).await.unwrap_err(), "external IPs");
    assert_says(berth.refuses(&format!("load ana {BUSYBOX}")).await, "Request an Exclusive cluster");
    assert_says(ana.exec("web", "nc -w 30 10.244.1.1 10270 </dev/null").await.unwrap_err(), "No route to host");
    let mut critical = within(namespace(ana), busybox_pod("critical", "true"));
    critical["spec"]["priorityClassName"] = json!("system-node-critical");
    assert_says(ana.try_apply(critical).await.unwrap_err().to_string(), "would preempt other tenants' pods");
}

/// The node can reach a port on the Docker host, but its pods cannot. Nor can they reach the other cluster's node.
async fn pods_stay_inside_their_cluster(tenant: &Plane, own: &str, other: &str) {
    let inspect = async |identity: &str, field: &str| {
        let format = format!("--format={{{{range .NetworkSettings.Networks}}}}{{{{.{field}}}}}{{{{end}}}}");
        docker_with(&["inspect", &format, &format!("berth-{identity}")], "").await
    };
    let listener = TcpListener::bind((inspect(own, "Gateway").await, 0)).await.unwrap();
    let (host, port) = listener.local_addr().map(|address| (address.ip(), address.port())).unwrap();
    docker_with(&["exec", &format!("berth-{own}"), "bash", "-c", &format!(": <>/dev/tcp/{host}/{port}")], "").await;
    tenant.exec("web", &format!("nc -w 30 {} 6443 </dev/null", inspect(own, "IPAddress").await)).await.unwrap();
    for target in [format!("{host} {port}"), format!("{} 6443", inspect(other, "IPAddress").await)] {
        // This error shows that the node rejects the connection. Docker's own rules would only drop the packets.
        assert_says(
            tenant.exec("web", &format!("nc -w 30 {target} </dev/null")).await.unwrap_err(),
            "No route to host",
        );
    }
    let listening =
        docker_with(&["exec", &format!("berth-{own}"), "ss", "--listening", "--tcp", "--processes"], "").await;
    assert!(listening.contains("kube-apiserver") && !listening.contains("etcd"), "{listening}");
}

/// Two Deployments on different clusters together ask for more pods than the account's quota allows.
async fn one_quota_holds_over_running_pods(plane: &Plane, clusters: [(&str, &Plane); 2]) {
    plane.apply_all([account("team", &["ana"], json!({})), quota("team", json!({"pods": 3}))]).await;
    for (number, (name, _)) in clusters.iter().enumerate() {
        let name = name.trim_start_matches("clusters/");
        eventually("the space is made", async || plane.create_space(&format!("s{number}"), "team", name).await).await;
    }
    let scale = async |number: usize, replicas: usize| {
        let template = busybox_pod("load", "sleep 1d");
        let template = json!({"metadata": {"labels": {"app": "load"}}, "spec": template["spec"]});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "load"}}, "template": template});
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "load"}, "spec": spec});
        clusters[number].1.apply(within(&format!("s{number}"), deployment)).await;
    };
    // The cluster that may lose pods is read last, so that a pod that moves between the reads is not counted twice.
    let await_running = async |wanted: fn([usize; 2]) -> bool| {
        let started = std::time::Instant::now();
        eventually("the pods run", async || {
            // A ReplicaSet whose pods were refused waits ever longer, up to 17 minutes. A change makes it try again.
            let nudge = json!({"metadata": {"annotations": {"tries": (started.elapsed().as_secs() / 10).to_string()}}});
            let _ = clusters[1].1.api.merge(&resource("apps/v1", "deployments").object("s1", "load"), &nudge).await;
            let second = clusters[1].1.all(resource("v1", "pods"), "s1").await;
            let mut first = clusters[0].1.all(resource("v1", "pods"), "s0").await;
            first.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
            assert!(first.len() + second.len() <= 3, "the quota is exceeded");
            let running =
                [first, second].map(|pods| pods.iter().filter(|pod| pod["status"]["phase"] == "Running").count());
            if wanted(running) { Ok(()) } else { Err(running) }
        })
        .await;
    };
    scale(0, 2).await;
    await_running(|running| running == [2, 0]).await;
    scale(1, 4).await;
    await_running(|running| running == [2, 1]).await;
    scale(0, 0).await;
    await_running(|running| running == [0, 3]).await;
}

#[tokio::test]
async fn tenants_run_pods_apart_and_under_one_quota_in_an_image_built_without_a_checkout() {
    // The shared image is built only to fill Docker's layer cache. This test builds an image of its own.
    let Some(_) = image().await else { return };
    let built = Built(format!("berth:test-{}", &berth_host::random_secret()[..8]));
    let (berth, plane) = Berth::up("").await;
    succeeds(berth.command("up --nodes").env("BERTH_DOCKER_IMAGE", &built.0)).await;
    let purposes = &plane.phase(Kind::SchedulerConfig, "default", "Active").await["spec"]["purposeMappings"];
    let profiles = ["dev", "shared", "api"].map(|name| text(&purposes[name]["template"]["spec"]["profile"]));
    assert_eq!(profiles, ["docker-node", "docker-node", "local"]);
    let profiles = json!([{"name": "docker-node", "parameters": {"nodes": 1, "images": [BUSYBOX]}}]);
    plane.patch(Kind::ProviderConfig, "docker-node", json!({"spec": {"profiles": profiles}})).await;
    plane.phase(Kind::ProviderConfig, "docker-node", "Ready").await;

    // Two tenants fill one cluster, so the third gets another.
    plane.purposes(json!({"shared": {"tenancyCount": 2}})).await;
    let shared = plane.place(request("ana", "shared")).await;
    assert_eq!(plane.place(request("ben", "shared")).await, shared);
    let other = plane.place(request("cleo", "shared")).await;
    let (ana, ben) = tokio::join!(berth.request("ana --purpose shared"), berth.request("ben --purpose shared"));
    plane.phase(Kind::Cluster, &other, "Ready").await;
    assert_says(message(&plane.phase(Kind::Cluster, &shared, "Ready").await), "NetworkPolicies have no effect");
    two_tenants_share_a_node(&berth, &ana, &ben).await;
    let identities = [plane.identity("ana").await, plane.identity("cleo").await];
    pods_stay_inside_their_cluster(&ana, &identities[0], &identities[1]).await;

    let admin = async |cluster: &str| {
        let cluster = plane.phase(Kind::Cluster, cluster, "Ready").await;
        let identity = annotation(&cluster, "berth.dev/identity");
        let login =
            Login::parse(run_docker(&format!("exec berth-{identity} cat kubeconfig")).await.as_bytes()).unwrap();
        Plane::of(&Login { server: text(&cluster["status"]["apiServer"]).into(), ..login }.to_yaml("cluster", "admin"))
            .await
    };
    one_quota_holds_over_running_pods(&plane, [(&shared, &admin(&shared).await), (&other, &admin(&other).await)]).await;

    berth.ok("down --purge").await;
    assert_eq!([docker_objects(&identities[0]).await, docker_objects(&identities[1]).await].concat().concat(), [""; 0]);
}
