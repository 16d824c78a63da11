//! The real Compose file.

use std::{
    os::unix::fs::{MetadataExt, chown},
    process::Command,
};

use berth_tests::*;
use tokio::sync::OnceCell;

const IMAGE: &str = "berth:test";

pub fn docker(arguments: &[&str]) -> Vec<String> {
    let output = Command::new("docker").args(arguments).output().unwrap();
    String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect()
}

fn compose() -> Command {
    let mut command = Command::new("docker");
    command.arg("compose").current_dir(root()).env("BERTH_IMAGE", IMAGE).env("BERTH_PROFILE", "dev");
    command
}

/// Builds the real Dockerfile once, without optimization; `None` if the tests may not use Docker.
pub async fn image() -> Option<&'static str> {
    static BUILT: OnceCell<String> = OnceCell::const_new();
    needs("BERTH_TEST_DOCKER")?;
    BUILT.get_or_init(async || succeeds(tokio::process::Command::from(compose()).arg("build")).await).await;
    Some(IMAGE)
}

/// A Berth on this host with the purpose `docker`. The leftovers come first, so they are dropped after its worker.
pub async fn with_docker_driver(image: &str) -> (Leftovers, Berth, Plane) {
    let (leftovers, (berth, plane)) = (Leftovers::new(), Berth::up("").await);
    let spec = json!({"docker": {"image": image}, "profiles": [{"name": "docker"}]});
    plane.apply(object(Kind::ProviderConfig, "docker", spec)).await;
    plane.purposes(json!({"docker": leftovers.purpose()})).await;
    (leftovers, berth, plane)
}

/// The containers and volumes of one test's clusters, which are removed even if the test fails.
pub struct Leftovers(String);

impl Leftovers {
    pub fn new() -> Self {
        Self(berth_host::random_secret()[..10].into())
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

    pub fn containers(&self) -> Vec<String> {
        self.list(&["ps", "--all"])
    }

    pub fn volumes(&self) -> Vec<String> {
        self.list(&["volume", "ls"])
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        self.containers().iter().for_each(|container| drop(docker(&["rm", "--force", container])));
        self.volumes().iter().for_each(|volume| drop(docker(&["volume", "rm", volume])));
    }
}

struct Project {
    berth: Berth,
    leftovers: Leftovers,
    ports: [u16; 2],
}

impl Project {
    fn command(&self, arguments: &str) -> Command {
        let mut command = compose();
        command
            .env("COMPOSE_PROJECT_NAME", format!("berth-test-{}", self.leftovers.0))
            .env("BERTH_DIR", &self.berth.folder);
        command
            .env("BERTH_API_PORT", self.ports[0].to_string())
            .env("BERTH_BUS_PORT", self.ports[1].to_string())
            .args(arguments.split(' '));
        command
    }

    async fn run(&self, arguments: &str) -> String {
        succeeds(&mut self.command(arguments).into()).await
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", String::from_utf8_lossy(&self.command("logs --tail 15").output().unwrap().stdout));
        }
        let _ = self.command("stop provider").output();
        drop(Leftovers(self.leftovers.0.clone()));
        let _ = self.command("down --volumes").output();
    }
}

#[tokio::test]
async fn compose_serves_the_host_survives_a_killed_worker_and_lost_volumes_and_leaves_nothing() {
    let Some(_) = image().await else { return };
    let ports = [(); 2].map(|()| berth_host::free_port([127, 0, 0, 1].into()).unwrap());
    let project = Project { berth: Berth::unstarted(), leftovers: Leftovers::new(), ports };
    let (berth, leftovers) = (&project.berth, &project.leftovers);
    std::fs::create_dir(&berth.folder).unwrap();
    // Root would be able to read anything, so under root the folder gets another owner.
    let _ = chown(&berth.folder, Some(1234), Some(1234));
    project.run("up --wait --scale provider=3").await;
    for file in ["kubeconfig", "bus.json"] {
        let meta = berth.folder.join(file).metadata().unwrap();
        assert_eq!((meta.uid(), meta.mode() & 0o777), (berth.folder.metadata().unwrap().uid(), 0o600));
    }
    let plane = Plane::of(&berth.read("kubeconfig")).await;
    let config = plane.phase(Kind::SchedulerConfig, "default", "Active").await;
    assert_eq!(config["spec"]["purposeMappings"]["dev"]["template"]["spec"]["profile"], "docker");
    plane.purposes(json!({"dev": leftovers.purpose()})).await;

    succeeds(berth.command("publish -f").arg(root().join("examples/quickstart.yaml"))).await;
    until("the cluster's container exists", async || leftovers.containers().len() == 1).await;
    let starting = plane.list(Kind::Cluster).await.remove(0);
    let (container, _) = annotation(&starting, "berth.dev/worker").split_once('-').unwrap();
    assert_eq!(docker(&["kill", container]), [container]);
    assert_ne!(plane.list(Kind::Cluster).await[0]["status"]["phase"], "Ready", "the kill came too late");
    let first = plane.granted("quickstart").await;
    first.apply(core("ConfigMap", "data")).await;
    assert_eq!((leftovers.containers().len(), leftovers.volumes().len()), (1, 1));

    project.run("up --wait --scale provider=1").await;
    assert_eq!(project.run("ps --quiet provider").await.lines().count(), 1);
    berth.ok("backup saved").await;
    let second = berth.request("second --purpose dev").await;
    assert!(first.has_config_map("data").await && !second.has_config_map("data").await);

    // The data is in the volume, and the port stays, so even a removed container comes back as it was.
    docker(&["rm", "--force", &format!("berth-{}", annotation(&starting, "berth.dev/identity"))]);
    until("it is back", async || {
        first.api.get(&Resource::CONFIG_MAPS.object("default", "data")).await.is_ok_and(|data| data.is_some())
    })
    .await;

    // With the plane's and the bus' data lost, a new installation takes both clusters back.
    let stray = plane.get(Kind::Cluster, &plane.assigned("second").await).await.unwrap();
    second.apply(core("ConfigMap", "later")).await;
    project.run("down --volumes").await;
    project.run("up --wait").await;
    berth.ok("restore saved --yes").await;
    let plane = Plane::of(&berth.read("kubeconfig")).await;
    assert_eq!(plane.all_in(Kind::Cluster, 1, "Ready").await[0]["metadata"]["uid"], starting["metadata"]["uid"]);
    berth.ok(&format!("adopt stray/{} --request second --purpose dev", annotation(&stray, "berth.dev/identity"))).await;
    assert!(berth.request("second --purpose dev").await.has_config_map("later").await);
    assert!(first.has_config_map("data").await);
    until("the doctor is content", async || berth.command("doctor").output().await.unwrap().status.success()).await;
    assert_says(berth.ok("logs scheduler").await, "is starting");

    berth.ok("release quickstart").await;
    berth.ok("release second").await;
    assert_eq!((leftovers.containers(), leftovers.volumes()), (vec![], vec![]));
}
