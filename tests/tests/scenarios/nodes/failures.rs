//! A worker that is killed, and a Docker host that cannot give what a cluster needs.

use std::{
    collections::HashSet,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use berth_tests::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::mpsc,
};

/// A proxy for Docker's API. The first time that it sees a particular POST or DELETE, it forwards the call and
/// withholds the response, so that the test can kill the worker after Docker has acted and before the worker knows.
struct Tripwire {
    socket: PathBuf,
    changes: Arc<Mutex<Changes>>,
    /// Receives the HTTP request line of each call whose response is withheld.
    held: mpsc::UnboundedReceiver<String>,
}

#[derive(Default)]
struct Changes {
    seen: HashSet<String>,
    /// Whether the current worker has made a new change. A worker makes some calls concurrently, so any further new
    /// change is not forwarded.
    is_tripped: bool,
}

impl Tripwire {
    async fn start(socket: PathBuf) -> Self {
        let docker = run_docker("context inspect --format={{.Endpoints.docker.Host}}").await.replace("unix://", "");
        let (listener, (sender, held)) = (UnixListener::bind(&socket).unwrap(), mpsc::unbounded_channel());
        let tripwire = Self { socket, changes: Arc::default(), held };
        let changes = tripwire.changes.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let docker = UnixStream::connect(&docker).await.unwrap();
                tokio::spawn(Self::serve(client, docker, changes.clone(), sender.clone()));
            }
        });
        tripwire
    }

    async fn serve(
        mut client: UnixStream,
        mut docker: UnixStream,
        changes: Arc<Mutex<Changes>>,
        held: mpsc::UnboundedSender<String>,
    ) -> std::io::Result<()> {
        let (mut call, mut answer, mut new_change) = (vec![0; 1 << 16], vec![0; 1 << 16], None);
        loop {
            tokio::select! {
                Ok(length @ 1..) = client.read(&mut call) => {
                    let line = String::from_utf8_lossy(&call[..length]).lines().next().unwrap_or_default().to_owned();
                    let is_change = line.starts_with("POST ") || line.starts_with("DELETE ");
                    if is_change && !changes.lock().unwrap().seen.contains(&line) {
                        if std::mem::replace(&mut changes.lock().unwrap().is_tripped, true) {
                            break;
                        }
                        changes.lock().unwrap().seen.insert(line.clone());
                        new_change = Some(line);
                    }
                    docker.write_all(&call[..length]).await?;
                }
                read = docker.read(&mut answer) => match (read?, new_change.take()) {
                    (0, _) => return Ok(()),
                    (_, Some(line)) => break drop(held.send(line)),
                    (length, None) => client.write_all(&answer[..length]).await?,
                },
            }
        }
        // The call stays unanswered until the worker is killed.
        client.read_to_end(&mut call).await.map(drop)
    }

    /// Runs a worker until `goal` is reached, killing it after each change. Returns the changes.
    async fn kill_at_each_step(&mut self, berth: &Berth, image: &str, goal: impl Future) -> Vec<String> {
        let (mut goal, mut steps) = (std::pin::pin!(goal), Vec::new());
        loop {
            let mut worker = berth.command(&format!("provider --id mortal --docker-image {image} --log-level error"));
            let mut worker = worker.env("DOCKER_HOST", format!("unix://{}", self.socket.display())).spawn().unwrap();
            let step = tokio::select! {
                step = self.held.recv() => step,
                _ = &mut goal => None,
            };
            worker.kill().await.unwrap();
            let Some(step) = step else { return steps };
            steps.push(step);
            self.changes.lock().unwrap().is_tripped = false;
        }
    }
}

#[tokio::test]
async fn a_worker_killed_at_each_step_leaves_one_cluster_and_then_none() {
    let Some(image) = image().await else { return };
    let (berth, plane) = Berth::up_with_nodes(image, "--workers 0").await;
    let mut tripwire = Tripwire::start(berth.scratch.path().join("docker.sock")).await;
    let make = async {
        plane.docker_purpose("two", json!({"nodes": 2, "images": [BUSYBOX]}), json!({})).await;
        let cluster = berth.request("a --purpose two").await;
        cluster.apply(busybox_pod("runs", "sleep 1d")).await;
        cluster.exec_until_ok("runs", "true").await;
    };
    let steps = tripwire.kill_at_each_step(&berth, image, make).await;
    // The steps are creating the volume and the network, and creating and starting each of the two containers.
    assert_eq!(steps.len(), 6, "{steps:#?}");
    let identity = plane.identity("a").await;
    let names =
        |suffixes: &[&str]| suffixes.iter().map(|suffix| format!("berth-{identity}{suffix}")).collect::<Vec<_>>();
    let volumes = names(&["", "-credentials", "-node-1", "-node-2"]);
    assert_eq!(docker_objects(&identity).await, [names(&["", "-2"]), names(&[""]), volumes]);

    let steps = tripwire.kill_at_each_step(&berth, image, berth.ok("release a")).await;
    assert_eq!(steps.len(), 7, "{steps:#?}");
    assert_eq!(docker_objects(&identity).await.concat(), [""; 0]);
}

/// Requests a cluster that cannot be made, and returns its condition's message once that holds these words.
async fn refusal(plane: &Plane, name: &str, words: &str) -> String {
    let cluster = plane.await_message(Kind::Cluster, &plane.place(request(name, name)).await, words).await;
    let identity = annotation(&cluster, "berth.dev/identity");
    plane.delete(Kind::ClusterRequest, name).await;
    plane.gone(Kind::ClusterRequest, name).await;
    assert_eq!(docker_objects(identity).await.concat(), [""; 0]);
    message(&cluster).into()
}

#[tokio::test]
async fn a_missing_image_a_refused_capability_no_room_and_a_full_disk_each_name_their_remedy() {
    let Some(image) = image().await else { return };
    let berth = Berth::unstarted();
    // Other tests' clusters count towards the Docker host's memory too, so the sizes here are far above theirs.
    succeeds(berth.command("up --nodes").env("BERTH_DOCKER_IMAGE", image).env("BERTH_DOCKER_MEMORY", "1000Gi")).await;
    let plane = &berth.plane("platform").await;
    for (name, image, parameters, cause, remedy) in [
        ("image", "berth:missing", json!({"nodes": 1}), "Docker has no image berth:missing", "docker compose build"),
        ("old", BUSYBOX, json!({"nodes": 1}), "has no kubelet", "Build it again"),
        (
            "preload",
            image,
            json!({"nodes": 1, "images": ["shop:missing"]}),
            "no image shop:missing to preload",
            "Build or pull it",
        ),
        (
            "capability",
            image,
            json!({"nodes": 1, "capabilities": ["UNHEARD_OF"]}),
            "Docker refuses a node's capabilities",
            "runs as root",
        ),
        ("typo", image, json!({"nodes": 1, "port": 80}), "unknown field `port`", "Correct them in its ProviderConfig"),
        (
            "huge",
            image,
            json!({"nodes": 1, "memory": "2Ti"}),
            "has only 1000.0 GiB",
            "Lower the profile's parameter memory",
        ),
    ] {
        plane.docker_purpose(name, parameters, json!({})).await;
        plane.patch(Kind::ProviderConfig, name, json!({"spec": {"docker": {"image": image}}})).await;
        assert_says(refusal(plane, name, cause).await, remedy);
    }

    plane.await_message(Kind::ProviderConfig, "typo", "unknown field `port`").await;

    // Applying the remedy repairs a cluster that has already failed.
    plane.docker_purpose("large", json!({"nodes": 1, "capabilities": ["UNHEARD_OF"]}), json!({})).await;
    let first = plane.place(request("first", "large")).await;
    plane.await_message(Kind::Cluster, &first, "Docker refuses").await;
    plane.docker_purpose("large", json!({"nodes": 1, "memory": "600Gi"}), json!({})).await;
    plane.phase(Kind::Cluster, &first, "Ready").await;
    plane.apply_all([request("second", "large"), access("second", "second", "cluster-admin")]).await;
    assert_says(
        message(&plane.await_message(Kind::AccessRequest, "second", "waiting for memory on the Docker host").await),
        "Release one",
    );

    // While the second cluster waits for memory, create its node's volume as a small tmpfs, which can be filled up.
    let (name, identity) = (plane.assigned("second").await, plane.identity("second").await);
    let small = format!("--opt=type=tmpfs --opt=device=tmpfs --opt=o=size=200m --label=dev.berth.cluster={identity}");
    run_docker(&format!("volume create {small} berth-{identity}-node-1")).await;
    plane.delete(Kind::ClusterRequest, "first").await;
    plane.granted("second").await;
    docker_with(&["exec", &format!("berth-{identity}"), "sh", "-c", "! cat /dev/zero >/var/filler"], "").await;
    let full = plane.await_message(Kind::Cluster, &name, "the Docker host's disk is full").await;
    assert_eq!(readiness(&full)["status"], "False");
    assert_says(message(&full), "docker system prune");
    run_docker(&format!("exec berth-{identity} rm /var/filler")).await;
    plane.phase(Kind::Cluster, &name, "Ready").await;
    assert_says(berth.refuses("load second shop:missing").await, "cannot load shop:missing");
    assert_says(berth.refuses(&format!("load third {BUSYBOX}")).await, "there is no ClusterRequest default/third");
}
