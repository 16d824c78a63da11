//! The image under test, and clusters without nodes that the docker driver makes from it.

use std::{process::Command, sync::LazyLock};

use tokio::sync::OnceCell;

use crate::*;

/// The image that `BERTH_TEST_IMAGE` names. If there is none, [`image`] builds one.
static GIVEN_IMAGE: LazyLock<Option<String>> =
    LazyLock::new(|| std::env::var("BERTH_TEST_IMAGE").ok().filter(|image| !image.is_empty()));

fn image_name() -> &'static str {
    GIVEN_IMAGE.as_deref().unwrap_or("berth:test")
}

/// Runs `docker` and returns the lines of its stdout, even if it fails. It blocks, so that `Drop` can call it.
pub fn docker(arguments: &[&str]) -> Vec<String> {
    let output = Command::new("docker").args(arguments).output().unwrap();
    String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect()
}

/// `docker compose` in the checkout, with the image under test.
pub fn compose() -> Command {
    let mut command = Command::new("docker");
    command.arg("compose").current_dir(root()).env("BERTH_IMAGE", image_name()).env("BERTH_PROFILE", "dev");
    command
}

/// Returns the image under test. Unless `BERTH_TEST_IMAGE` names one, the first call builds the real Dockerfile without
/// optimization. Returns `None` if the tests may not use Docker.
pub async fn image() -> Option<&'static str> {
    static BUILT: OnceCell<String> = OnceCell::const_new();
    needs("BERTH_TEST_DOCKER")?;
    if GIVEN_IMAGE.is_none() {
        BUILT.get_or_init(async || succeeds(tokio::process::Command::from(compose()).arg("build")).await).await;
    }
    Some(image_name())
}

/// Starts an installation on this host with the purpose `docker`. [`TestClusters`] comes first in the tuple, so that,
/// bound by `let`, it is dropped last, when the worker can no longer create containers.
pub async fn with_docker_driver(image: &str) -> (TestClusters, Berth, Plane) {
    let (test_clusters, (berth, plane)) = (TestClusters::default(), Berth::up("").await);
    let spec = json!({"docker": {"image": image}, "profiles": [{"name": "docker"}]});
    plane.apply(object(Kind::ProviderConfig, "docker", spec)).await;
    plane.purposes(json!({"docker": test_clusters.purpose()})).await;
    (test_clusters, berth, plane)
}

/// The containers and volumes of one test's clusters, which are removed even if the test fails.
pub struct TestClusters(String);

impl Default for TestClusters {
    fn default() -> Self {
        Self(berth_host::random_secret()[..10].into())
    }
}

impl TestClusters {
    /// The random text in the names of this test's clusters.
    pub fn id(&self) -> &str {
        &self.0
    }

    /// A purpose whose clusters' names mark them as this test's.
    pub fn purpose(&self) -> Value {
        let mut purpose = purpose("docker", "Exclusive", json!({}));
        purpose["template"]["metadata"]["generateName"] = json!(self.0);
        purpose
    }

    fn list(&self, command: &[&str]) -> Vec<String> {
        docker(
            &[
                command,
                &["--quiet", "--filter", "label=dev.berth.cluster", "--filter", &format!("name=berth-{}", self.0)],
            ]
            .concat(),
        )
    }

    /// The ids of the containers, running or not.
    pub fn containers(&self) -> Vec<String> {
        self.list(&["ps", "--all"])
    }

    /// The names of the volumes.
    pub fn volumes(&self) -> Vec<String> {
        self.list(&["volume", "ls"])
    }
}

impl Drop for TestClusters {
    fn drop(&mut self) {
        self.containers().iter().for_each(|container| drop(docker(&["rm", "--force", container])));
        self.volumes().iter().for_each(|volume| drop(docker(&["volume", "rm", volume])));
    }
}

/// Builds `berth-test-registry`, an image of Debian's `docker-registry` that serves on port 5000.
pub async fn build_registry() {
    let dockerfile = "FROM debian:trixie-slim\n\
            RUN apt-get update && apt-get install --yes --no-install-recommends docker-registry \
             && printf 'version: 0.1\\nstorage: {filesystem: {rootdirectory: /tmp}}\\nhttp: {addr: \":5000\"}\\n' >/registry.yml\n\
            CMD [\"docker-registry\", \"serve\", \"/registry.yml\"]";
    docker_with(&["build", "--tag=berth-test-registry", "-"], dockerfile).await;
}
