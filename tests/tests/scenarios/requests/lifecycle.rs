//! Request a cluster, use it and release it, by each route that a user has.

use std::os::unix::fs::PermissionsExt;

use berth_tests::*;
use futures::StreamExt;

#[tokio::test]
async fn the_same_request_works_through_kubectl_publish_and_a_bare_nats_client() {
    let (berth, plane) = Berth::shared("").await;
    let quickstart = root().join("examples/quickstart.yaml");
    let kubectl = |kubeconfig: std::path::PathBuf| {
        let mut command = tool("kubectl");
        command.arg("--kubeconfig").arg(kubeconfig).arg("--cache-dir").arg(berth.scratch.path().join("cache"));
        command
    };
    // Creating the namespace fails if it exists, so this also shows that each round gets a new cluster.
    let use_cluster = async |kubeconfig: String| {
        succeeds(kubectl(berth.file("granted", kubeconfig)).args(["create", "namespace", "mine"])).await
    };
    let assert_all_gone = async || {
        plane.gone(Kind::AccessRequest, "quickstart").await;
        plane.gone(Kind::ClusterRequest, "quickstart").await;
        assert!(plane.list(Kind::Cluster).await.is_empty() && berth.local_clusters().is_empty());
        assert!(plane.api.list(&Resource::SECRETS.within("")).await.unwrap().is_empty());
    };

    succeeds(kubectl(berth.folder.join("kubeconfig")).args(["apply", "-f"]).arg(&quickstart)).await;
    use_cluster(plane.granted("quickstart").await.kubeconfig()).await;
    let table = succeeds(kubectl(berth.folder.join("kubeconfig")).args(["get", "cr,ar,cprof"])).await;
    ["PURPOSE", "CLUSTER-NS", "Granted", "PROVIDER"].iter().for_each(|word| assert_says(&table, word));
    succeeds(kubectl(berth.folder.join("kubeconfig")).args(["delete", "-f"]).arg(&quickstart)).await;
    assert_all_gone().await;

    assert_says(
        succeeds(berth.command("publish -f").arg(&quickstart)).await,
        "ClusterRequest default/quickstart created",
    );
    use_cluster(plane.granted("quickstart").await.kubeconfig()).await;
    succeeds(berth.command("publish --delete -f").arg(&quickstart)).await;
    assert_all_gone().await;

    let (nats, _) = connect(&berth.folder.join("bus.json")).await;
    let mut results = nats.subscribe("berth.result.platform.admin").await.unwrap();
    nats.publish("berth.apply.platform.admin", std::fs::read(&quickstart).unwrap().into()).await.unwrap();
    let result: Value = serde_json::from_slice(&in_time(results.next()).await.unwrap().payload).unwrap();
    assert_eq!(
        (&result["ok"], &result["objects"][1]["kind"], &result["objects"][1]["namespace"]),
        (&json!(true), &json!("AccessRequest"), &json!("default"))
    );
    let fetch = async || {
        let reply = nats
            .request(
                "berth.fetch.platform.admin",
                r#"{"kind": "AccessRequest", "name": "quickstart", "kubeconfig": true}"#.into(),
            )
            .await
            .unwrap();
        let reply: Value = serde_json::from_slice(&reply.payload).unwrap();
        reply["kubeconfig"].as_str().map(String::from).ok_or(reply)
    };
    use_cluster(eventually("the kubeconfig can be fetched", fetch).await).await;
    berth.ok("release quickstart").await;
    assert_all_gone().await;
}

#[tokio::test]
async fn a_local_cluster_is_private_runs_controllers_and_survives_restarts() {
    // Do not start from a prepared plane, whose first files the harness writes. The check of file permissions below
    // must see files that Berth wrote itself.
    let berth = Berth::unstarted();
    berth.ok("up").await;
    let plane = berth.plane("platform").await;
    let output = berth.command("request mine --purpose dev").output().await.unwrap();
    assert_says(String::from_utf8_lossy(&output.stderr), "no nodes");
    let mine = Plane::of(&String::from_utf8_lossy(&output.stdout)).await;
    assert_ne!(mine.login.ca, plane.login.ca);

    let pod =
        json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": "web"}]}});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": pod});
    mine.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})).await;
    let pods = Resource { plural: "pods".into(), ..Resource::SECRETS }.within("default");
    until("the Deployment has its pods", async || mine.api.list(&pods).await.unwrap().len() == 2).await;
    mine.apply(core("ConfigMap", "data")).await;

    let servers = berth.servers(&plane.list(Kind::Cluster).await[0]);
    let sockets = walk(format!("/proc/{}/fd", servers.etcd.pid().unwrap()).as_ref())
        .into_iter()
        .filter_map(|fd| std::fs::read_link(fd).ok());
    let inodes: Vec<String> = sockets
        .filter_map(|link| Some(link.to_str()?.strip_prefix("socket:[")?.trim_end_matches(']').into()))
        .collect();
    let tcp =
        ["tcp", "tcp6"].map(|table| std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default()).concat();
    assert!(
        !inodes.is_empty()
            && !tcp
                .lines()
                .filter_map(|line| line.split_whitespace().nth(9))
                .any(|inode| inodes.iter().any(|own| own == inode)),
        "etcd has a TCP socket"
    );
    for path in walk(&berth.folder) {
        let mode = path.metadata().map_or(0, |meta| meta.permissions().mode());
        assert_eq!(mode & 0o077, 0, "{} is open to other users", path.display());
    }

    let pids = || [&servers.etcd, &servers.api_server, &servers.controllers].map(berth_host::Daemon::pid);
    let before = pids();
    berth.kill("provider-1").await;
    assert!(mine.has_config_map("data").await);
    berth.ok("up").await;
    berth.request("mine --purpose dev").await;
    assert_eq!(pids(), before, "the next worker adopts the processes");

    for index in 0..3 {
        let old = pids()[index];
        signal(old.unwrap(), Signal::KILL);
        until("it is restarted", async || {
            pids()[index].is_some_and(|new| Some(new) != old) && mine.api.probe().await.is_ok()
        })
        .await;
        plane.all_in(Kind::Cluster, 1, "Ready").await;
    }

    berth.ok("down").await;
    assert_eq!(processes_in(berth.scratch.path()), [0; 0]);
    berth.ok("up").await;
    assert!(mine.has_config_map("data").await, "the data and the old kubeconfig work as soon as `up` returns");

    berth.ok("release mine").await;
    assert!(berth.local_clusters().is_empty() && processes_in(&berth.folder.join("clusters")).is_empty());
    berth.ok("down --purge").await;
    assert!(!berth.folder.exists());
}

#[tokio::test]
async fn run_passes_the_exit_code_on_and_always_releases() {
    let (berth, plane) = Berth::shared("").await;
    let driver = StandIn::install(&berth, &plane, "quick").await;
    let run = |flags: &str, script: &str| {
        let mut command = berth.command(&format!("run --purpose quick {flags} -- bash -c"));
        command
            .arg(script)
            .env("KUBECTL", berth_host::find_program("kubectl").unwrap())
            .env("HOME", berth.scratch.path());
        command
    };
    let output = run("", r#""$KUBECTL" auth can-i '*' '*'; exit 7"#).output().await.unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"yes\n"[..]));
    assert_eq!(
        berth.command("run --purpose quick -- no-such-program").output().await.unwrap().status.code(),
        Some(127)
    );
    assert_says(berth.refuses("run --purpose nope -- true").await, "known purposes: dev, quick, shared");
    assert!(plane.list(Kind::ClusterRequest).await.is_empty() && driver.cluster_count() == 0);

    // Asking again never shortens a request's life, and never ignores a new requirement.
    berth.request("kept --purpose quick --ttl 2h").await;
    berth.request("kept --purpose quick --ttl 1s").await;
    assert_eq!(annotation(&plane.get(Kind::ClusterRequest, "kept").await.unwrap(), "berth.dev/ttl"), "2h");
    assert_says(berth.refuses("request kept --purpose quick --kubernetes-version 1.20").await, "has its cluster");
    assert_says(berth.refuses("release kept --plane platfrom").await, "no plane named platfrom");
    berth.ok("release kept").await;

    let started = berth.scratch.path().join("started");
    let mut interrupted = run("", "touch started; exec sleep 600").spawn().unwrap();
    until("the command runs", async || started.exists()).await;
    assert_eq!(annotation(&plane.list(Kind::ClusterRequest).await[0], "berth.dev/ttl"), "4h");
    signal(interrupted.id().unwrap() as i32, Signal::INT);
    assert_eq!(interrupted.wait().await.unwrap().code(), Some(130));
    assert!(plane.list(Kind::ClusterRequest).await.is_empty() && driver.cluster_count() == 0);

    // The command kills `berth run`, so only the request's TTL can clean up. The TTL is shortened only afterwards,
    // because a short one could run out before the command starts.
    assert_eq!(run("--ttl 1h", "kill -KILL $PPID").output().await.unwrap().status.code(), None);
    let abandoned = plane.list(Kind::ClusterRequest).await.remove(0);
    assert_eq!(annotation(&abandoned, "berth.dev/ttl"), "1h");
    let expire = json!({"metadata": {"annotations": {"berth.dev/ttl": "1s"}}});
    plane.patch(Kind::ClusterRequest, &name_of(&abandoned["metadata"]), expire).await;
    for kind in [Kind::ClusterRequest, Kind::AccessRequest, Kind::Cluster, Kind::Access] {
        plane.wait_all(kind, <[Value]>::is_empty).await;
    }
    assert_eq!(driver.cluster_count(), 0);
}

#[tokio::test]
async fn mistakes_before_the_start_name_the_remedy_and_lose_nothing() {
    let berth = Berth::unstarted();
    assert_says(
        fails(berth.command("up").env("PATH", "").env("BERTH_TOOLS", berth.scratch.path())).await,
        "nats-server is not installed. Run `berth install-tools`",
    );
    assert_says(berth.refuses("request a --purpose dev").await, "berth up");
    assert_says(berth.refuses("up --plane a.b").await, "not a valid name");
    assert_says(berth.refuses("up --listen 0.0.0.0").await, "--advertise");

    berth_host::files::write(&berth.folder.join("logs/mine.txt"), "mine").unwrap();
    assert_says(berth.refuses("up").await, "already holds logs");
    berth.ok("down --purge").await;
    assert_eq!(berth.read("logs/mine.txt"), "mine");
}

#[tokio::test]
async fn every_example_is_accepted() {
    let (berth, plane) = Berth::up("--workers 0").await;
    let examples = root().join("examples");
    succeeds(berth.command("publish -f").arg(&examples).arg("-f").arg(examples.join("providers"))).await;
    plane.phase(Kind::SchedulerConfig, "default", "Active").await;
    plane.all_in(Kind::ClusterRequest, 2, "Granted").await;
}
