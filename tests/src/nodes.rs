//! Clusters with nodes, and what runs on them.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;

use crate::*;

/// The image of `examples/apps/hello.yaml`, which also has the clients that tests run in pods.
pub const BUSYBOX: &str = "busybox:1.37";
/// The tests' value for `BERTH_DOCKER_MEMORY`. Every cluster on the Docker host counts against that limit, so it is set
/// high enough that no test waits for another test's clusters.
pub const DOCKER_MEMORY: &str = "100Ti";

impl Berth {
    /// `berth up --nodes` with an image that exists. Dropping it removes its clusters' containers too.
    pub async fn up_with_nodes(image: &str, flags: &str) -> (Self, Plane) {
        let berth = Self::unstarted();
        succeeds(berth.command(&format!("up --nodes {flags}")).env("BERTH_DOCKER_IMAGE", image)).await;
        let plane = berth.plane("platform").await;
        (berth, plane)
    }
}

impl Plane {
    /// Adds a profile of the docker driver, and an Exclusive purpose of the same name. `more` holds its settings.
    pub async fn docker_purpose(&self, name: &str, parameters: Value, more: Value) {
        let spec = json!({"docker": {}, "profiles": [{"name": name, "parameters": parameters}]});
        self.apply(object(Kind::ProviderConfig, name, spec)).await;
        self.phase(Kind::ProviderConfig, name, "Ready").await;
        self.purposes(json!({name: purpose(name, "Exclusive", more)})).await;
    }

    /// Waits until a worker has claimed a request's Cluster, and returns its `berth.dev/identity`, the real cluster's
    /// name.
    pub async fn identity(&self, request: &str) -> String {
        let is_claimed = |cluster: &Value| !annotation(cluster, "berth.dev/identity").is_empty();
        annotation(&self.wait(Kind::Cluster, &self.assigned(request).await, is_claimed).await, "berth.dev/identity")
            .into()
    }

    /// The URL of a published port, once the request shows it.
    pub async fn published(&self, request: &str, port: &str) -> String {
        let find = |request: &Value| {
            let endpoint =
                request["status"]["endpoints"].as_array()?.iter().find(|endpoint| endpoint["name"] == port)?;
            Some(text(&endpoint["url"]).to_owned())
        };
        find(&self.wait(Kind::ClusterRequest, request, |request| find(request).is_some()).await).unwrap()
    }

    /// Runs kubectl as this user, and returns all that it printed: as `Err` if it failed.
    pub async fn try_kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        let kubeconfig = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&kubeconfig, self.kubeconfig()).unwrap();
        let output = tool("kubectl")
            .env("KUBECONFIG", kubeconfig.path())
            .args(arguments)
            .stdin(Stdio::null())
            .output()
            .await
            .unwrap();
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(printed) } else { Err(printed) }
    }

    /// kubectl with arguments that are split at spaces. It must succeed.
    pub async fn kubectl(&self, arguments: &str) -> String {
        let result = self.try_kubectl(&arguments.split(' ').collect::<Vec<_>>()).await;
        result.unwrap_or_else(|printed| panic!("kubectl {arguments} failed: {printed}"))
    }

    /// Runs a shell command in a pod, named as for `kubectl exec`.
    pub async fn exec(&self, pod: &str, command: &str) -> Result<String, String> {
        self.try_kubectl(&["exec", pod, "--", "sh", "-c", command]).await
    }

    /// Retries a shell command in a pod until it succeeds. Use it when the pod may not be running yet.
    pub async fn exec_until_ok(&self, pod: &str, command: &str) -> String {
        eventually(&format!("{pod} runs {command}"), async || self.exec(pod, command).await).await
    }

    /// Applies `examples/apps/hello.yaml`.
    pub async fn deploy_hello(&self) {
        let file = root().join("examples/apps/hello.yaml");
        self.try_kubectl(&["apply", "--filename", file.to_str().unwrap()]).await.unwrap();
    }
}

/// A pod of [`BUSYBOX`] that runs a shell command.
pub fn busybox_pod(name: &str, command: &str) -> Value {
    let mut pod = core("Pod", name);
    pod["metadata"]["labels"] = json!({"app": name});
    let container = json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-c", command]});
    pod["spec"] = json!({"terminationGracePeriodSeconds": 0, "containers": [container]});
    pod
}

/// Runs the command `docker`, which must succeed, with this input.
pub async fn docker_with(arguments: &[&str], input: &str) -> String {
    let mut command = Command::new("docker");
    let mut child =
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert!(output.status.success(), "docker {arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// `docker` with arguments that are split at spaces.
pub async fn run_docker(arguments: &str) -> String {
    docker_with(&arguments.split(' ').collect::<Vec<_>>(), "").await
}

/// The sorted names of a cluster's containers, networks and volumes. They are found by name and not by label, so that
/// one which wrongly lacks its label is listed too.
pub async fn docker_objects(identity: &str) -> [Vec<String>; 3] {
    let list = async |command: &str| {
        let listed = run_docker(&format!("{command} --filter=name=berth-{identity}")).await;
        let mut names: Vec<String> = listed.lines().map(String::from).collect();
        names.sort();
        names
    };
    [
        list("ps --all --format={{.Names}}").await,
        list("network ls --format={{.Name}}").await,
        list("volume ls --quiet").await,
    ]
}

/// Waits until a URL on this host answers with these words.
pub async fn await_page(url: &str, words: &str) {
    let address = url.trim_start_matches("http://");
    eventually(&format!("{url} answers"), async || {
        let mut stream = tokio::net::TcpStream::connect(address).await.map_err(|error| error.to_string())?;
        let (mut page, _) = (String::new(), stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await);
        let _ = tokio::time::timeout(
            Duration::from_secs(5),
            tokio::io::AsyncReadExt::read_to_string(&mut stream, &mut page),
        )
        .await;
        if page.contains(words) { Ok(()) } else { Err(page) }
    })
    .await;
}
