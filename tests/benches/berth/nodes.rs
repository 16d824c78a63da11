//! From a request until a pod answers under its Service's name, against `kubeadm init` in the same image.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use berth_tests::*;
use tokio::process::Command;

use crate::{median, report, seconds};

const ROUNDS: usize = 5;
/// How long a cluster is left running before it counts as idle, or as warm.
const SETTLING: Duration = Duration::from_secs(20);

/// Deploys a web server that fetches its own page by its Service's name, and waits until that has succeeded.
async fn deploy(cluster: &Plane) {
    let mut service = core("Service", "web");
    service["spec"] = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    // Each `wget` runs in the background. Otherwise one whose packet was dropped would delay the next by a second.
    let serve = "echo answered >/tmp/index.html; httpd -h /tmp; until [ -f /tmp/done ]; do \
                 (wget -qO- http://web 2>/dev/null && touch /tmp/done) & usleep 100000; done; sleep 1d";
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": busybox_pod("web", serve)["spec"]});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    cluster.apply(service).await;
    cluster
        .apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}))
        .await;
    let pods = resource("v1", "pods");
    let name =
        eventually("there is a pod", async || cluster.all(pods.clone(), "default").await.pop().ok_or("none")).await;
    let log = pods.object("default", text(&name["metadata"]["name"])).join("log");
    in_time(async {
        while !cluster.api.text(&log).await.is_ok_and(|log| log.contains("answered")) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}

/// Containers of Berth's image in which kubeadm runs, with its images unpacked beforehand.
struct Kubeadm {
    /// The name of the container, and of the volume that keeps containerd's images.
    name: String,
    /// The node's image, and then the components'.
    images: Vec<String>,
}

impl Kubeadm {
    async fn prepare(image: &str) -> Self {
        let components = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"];
        let images = components.map(|name| ("component", format!("berth.local/{name}:v1.34.3"))).into_iter().chain([
            ("component", "berth.local/etcd:baseline".into()),
            ("coredns", "berth.local/coredns:baseline".into()),
            ("pause", "berth.local/pause:1".into()),
        ]);
        let mut kubeadm = Self { name: format!("berth-bench-{}", &berth_host::random_secret()[..8]), images: vec![] };
        for (target, tag) in images {
            let flags = [format!("--build-arg=IMAGE={image}"), format!("--target={target}"), format!("--tag={tag}")];
            succeeds(Command::new("docker").arg("build").args(flags).arg(root().join("tests/benches/berth/kubeadm")))
                .await;
            kubeadm.images.push(tag);
        }
        let mut save = Command::new("docker");
        let mut save = save.args(["save", BUSYBOX]).args(&kubeadm.images).stdout(Stdio::piped()).spawn().unwrap();
        let archive: Stdio = save.stdout.take().unwrap().try_into().unwrap();
        succeeds(kubeadm.container("--rm --interactive", "unpack").stdin(archive)).await;
        assert!(save.wait().await.unwrap().success());
        kubeadm
    }

    /// The `docker run` command for a container with the same privileges as one of Berth's nodes. It may also use
    /// devices, because kubeadm runs kube-proxy as a privileged pod.
    fn container(&self, flags: &str, verb: &str) -> Command {
        let rights = "--init --cap-add=SYS_ADMIN --cap-add=NET_ADMIN --cap-add=SYS_PTRACE --cgroupns=private --tmpfs=/run:exec \
                      --security-opt=seccomp=unconfined --security-opt=apparmor=unconfined --mount=type=volume,target=/var,volume-nocopy";
        let kubeadm = berth_host::find_program("kubeadm").unwrap().canonicalize().unwrap();
        let files = [
            (root().join("services/node/files"), "/berth"),
            (root().join("tests/benches/berth/kubeadm"), "/baseline"),
            (kubeadm, "/usr/local/bin/kubeadm"),
        ];
        let mut command = Command::new("docker");
        command.args(["run", "--name", &self.name, "--device-cgroup-rule=a *:* rwm"]);
        command.args(flags.split(' ').chain(rights.split_whitespace()));
        command.args(files.map(|(file, target)| format!("--volume={}:{target}:ro", file.display())));
        command.arg(format!("--volume={}:/var/lib/containerd", self.name));
        command.args([&self.images[0], "bash", "/baseline/node.sh", verb]);
        command
    }

    async fn measure(&self) -> Duration {
        let (started, name) = (Instant::now(), &self.name);
        succeeds(&mut self.container("--detach --publish=127.0.0.1::6443", "init")).await;
        let wait = "until [ -f /run/initialized ]; do sleep 0.05; done; cat /etc/kubernetes/admin.conf";
        let login = Login::parse(in_time(docker_with(&["exec", name, "sh", "-c", wait], "")).await.as_bytes()).unwrap();
        let server = format!("https://{}", run_docker(&format!("port {name} 6443")).await);
        deploy(&Plane::of(&Login { server, ..login }.to_yaml("cluster", "admin")).await).await;
        let took = started.elapsed();
        run_docker(&format!("rm --force --volumes {name}")).await;
        succeeds(&mut self.container("--rm", "forget")).await;
        took
    }
}

impl Drop for Kubeadm {
    fn drop(&mut self) {
        let images: Vec<&str> = ["image", "rm"].into_iter().chain(self.images.iter().map(String::as_str)).collect();
        for arguments in [&["rm", "--force", "--volumes", &self.name][..], &["volume", "rm", &self.name], &images] {
            let _ = std::process::Command::new("docker").args(arguments).output();
        }
    }
}

async fn by_berth(berth: &Berth, purpose: &str) -> Duration {
    let started = Instant::now();
    deploy(&berth.request(&format!("app --purpose {purpose}")).await).await;
    started.elapsed()
}

/// The anonymous memory, in MiB, of every process in a cluster's container.
async fn anonymous_memory(identity: &str) -> u64 {
    let sum = "cat /proc/[0-9]*/status 2>/dev/null | awk '/^RssAnon/ { sum += $2 } END { print sum }'";
    docker_with(&["exec", &format!("berth-{identity}"), "sh", "-c", sum], "").await.parse::<u64>().unwrap() / 1024
}

pub async fn measure() -> bool {
    let (berth, plane) = Berth::up("--nodes").await;
    let settings: Value = serde_json::from_str(&berth.read("settings.json")).unwrap();
    let kubeadm = Kubeadm::prepare(text(&settings["nodes"]["image"])).await;
    plane.docker_purpose("app", json!({"nodes": 1, "images": [BUSYBOX]}), json!({})).await;
    let (mut baseline, mut cold, mut warm, mut memory) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        baseline.push(kubeadm.measure().await);
        cold.push(by_berth(&berth, "app").await);
        berth.ok("release app").await;

        plane.purposes(json!({"app": {"warm": 1}})).await;
        let pool = plane.all_in(Kind::Cluster, 1, "Ready").await;
        tokio::time::sleep(SETTLING).await;
        memory.push(anonymous_memory(annotation(&pool[0], "berth.dev/identity")).await);
        warm.push(by_berth(&berth, "app").await);
        plane.purposes(json!({"app": {"warm": 0}})).await;
        berth.ok("release app").await;
        plane.wait_all(Kind::Cluster, <[Value]>::is_empty).await;
    }
    let (baseline, memory) = (median(baseline), memory.into_iter().max().unwrap());
    report(&format!("kubeadm init until a pod answers, median of {ROUNDS}"), seconds(baseline), "", true);
    let compare = |what: &str, measured: Duration, least: f64| {
        let ratio = baseline.div_duration_f64(measured);
        report(&format!("a {what} cluster with a node, until a pod answers"), seconds(measured), "", true);
        report("  times as fast", format!("{ratio:.1}"), &format!("at least {least}"), ratio >= least)
    };
    compare("cold", median(cold), 3.0)
        & compare("warm", median(warm), 10.0)
        & report("an idle cluster's anonymous memory, the most", format!("{memory} MiB"), "at most 400", memory <= 400)
}
