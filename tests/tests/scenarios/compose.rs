//! The real Compose file.

use std::{
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    process::Command,
    sync::LazyLock,
};

use berth_tests::*;
use tokio::sync::OnceCell;

/// The image under test: `BERTH_TEST_IMAGE`, or else the one that [`image`] builds.
static GIVEN_IMAGE: LazyLock<Option<String>> =
    LazyLock::new(|| std::env::var("BERTH_TEST_IMAGE").ok().filter(|image| !image.is_empty()));

fn image_name() -> &'static str {
    GIVEN_IMAGE.as_deref().unwrap_or("berth:test")
}

pub fn docker(arguments: &[&str]) -> Vec<String> {
    let output = Command::new("docker").args(arguments).output().unwrap();
    String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect()
}

fn compose() -> Command {
    let mut command = Command::new("docker");
    command.arg("compose").current_dir(root()).env("BERTH_IMAGE", image_name()).env("BERTH_PROFILE", "dev");
    command
}

/// Builds the real Dockerfile once, without optimization, unless an image is given; `None` if the tests may not use Docker.
pub async fn image() -> Option<&'static str> {
    static BUILT: OnceCell<String> = OnceCell::const_new();
    needs("BERTH_TEST_DOCKER")?;
    if GIVEN_IMAGE.is_none() {
        BUILT.get_or_init(async || succeeds(tokio::process::Command::from(compose()).arg("build")).await).await;
    }
    Some(image_name())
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
    /// Nothing runs yet.
    fn new() -> Self {
        let ports = [(); 2].map(|()| berth_host::free_port([127, 0, 0, 1].into()).unwrap());
        let project = Self { berth: Berth::unstarted(), leftovers: Leftovers::new(), ports };
        std::fs::create_dir(&project.berth.folder).unwrap();
        project
    }

    fn name(&self) -> String {
        format!("berth-test-{}", self.leftovers.0)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = compose();
        command.env("COMPOSE_PROJECT_NAME", self.name()).env("BERTH_DIR", &self.berth.folder);
        command
            .env("BERTH_DOCKER_MEMORY", DOCKER_MEMORY)
            .env("BERTH_API_PORT", self.ports[0].to_string())
            .env("BERTH_BUS_PORT", self.ports[1].to_string())
            .args(arguments.split(' '));
        command
    }

    async fn run(&self, arguments: &str) -> String {
        succeeds(&mut self.command(arguments).into()).await
    }

    /// Connects containers to one of the project's networks, or disconnects them.
    async fn network(&self, verb: &str, network: &str, containers: &str) {
        for container in containers.lines() {
            let arguments = ["network", verb, &format!("{}_{network}", self.name()), container];
            succeeds(tokio::process::Command::new("docker").args(arguments)).await;
        }
    }

    /// Its containers, volumes and networks.
    fn parts(&self) -> Vec<String> {
        let filter = format!("--filter=label=com.docker.compose.project={}", self.name());
        let kinds = [["ps", "--all"], ["volume", "ls"], ["network", "ls"]];
        kinds.iter().flat_map(|[kind, all]| docker(&[kind, all, "--quiet", &filter])).collect()
    }

    /// Fails unless these files, and the folders that hold them, are for BERTH_DIR's owner alone.
    fn assert_exported(&self, files: &[&str]) {
        let folder = &self.berth.folder;
        for path in files.iter().flat_map(|file| std::path::Path::new(file).ancestors()) {
            let meta = folder.join(path).metadata().unwrap_or_else(|error| panic!("{path:?}: {error}"));
            assert_eq!(meta.uid(), folder.metadata().unwrap().uid(), "{path:?}");
            assert!(path.as_os_str().is_empty() || meta.mode() & 0o077 == 0, "others may read {path:?}");
        }
    }

    /// Fails unless both of a team's files let it write a request, which shows in its plane.
    async fn assert_team_is_served(&self, team: &str, plane: &Plane) {
        for (flag, file) in [("bus", "bus.json"), ("kubeconfig", "kubeconfig")] {
            let (name, file) =
                (format!("{flag}-{}", &berth_host::random_secret()[..6]), format!("users/{team}/{file}"));
            self.assert_exported(&[&file]);
            let mut request = request(&name, "unknown");
            request["metadata"]["namespace"] = json!(team);
            self.berth.file("request.json", request.to_string());
            succeeds(
                self.berth.command(&format!("publish -f request.json --{flag}")).arg(self.berth.folder.join(file)),
            )
            .await;
            let path = Resource::from(Kind::ClusterRequest).object(team, &name);
            until("the scheduler has answered", async || {
                plane.api.get(&path).await.unwrap().is_some_and(|stored| stored["status"]["phase"].is_string())
            })
            .await;
        }
    }

    /// Adds the teams `shop` and `lab`, the latter's plane and the group `edge`, from the host and with Docker alone.
    async fn add_tenants(&self) {
        let berth = &self.berth;
        assert_says(berth.ok("user add shop").await, berth.folder.join("users/shop/bus.json").to_str().unwrap());
        berth.ok("plane add labs --own").await;
        self.run("exec -T plane berth user add lab --plane labs").await;
        berth.ok("group add edge").await;
        self.assert_tenants_are_served().await;
        assert_says(berth.refuses("user add late --plane missing").await, "there is no plane named missing");
    }

    async fn assert_tenants_are_served(&self) {
        let (berth, context) = (&self.berth, "services/provider-edge/bus.json");
        self.assert_exported(&["planes/labs/kubeconfig", context]);
        self.assert_team_is_served("shop", &Plane::of(&berth.read("kubeconfig")).await).await;
        self.assert_team_is_served("lab", &berth.plane("labs").await).await;
        assert!(connects(&berth.read(context)).await);
    }

    /// Serves one of the project's clusters as a plane that Berth does not run, and stops doing so.
    async fn add_and_remove_external_plane(&self, cluster: &Plane, container: &str) {
        self.network("connect", "default", container).await;
        let server = format!("https://{container}:6443");
        let login = Login { server, server_name: Some("localhost".into()), ..cluster.login.clone() };
        self.berth.file("theirs", login.to_yaml("theirs", "admin"));
        self.berth.ok("plane add theirs --kubeconfig theirs").await;
        self.berth.ok("user add guest --plane theirs --kubeconfig=theirs").await;
        self.berth.file("request.json", request("outside", "unknown").to_string());
        self.berth.ok("publish -f request.json --plane theirs").await;
        cluster.wait(Kind::ClusterRequest, "outside", |stored| stored["status"]["phase"].is_string()).await;
        self.berth.ok("user remove guest --kubeconfig theirs").await;
        self.berth.ok("plane remove theirs --kubeconfig theirs").await;
        self.network("disconnect", "default", container).await;
    }

    async fn remove_tenants(&self) {
        let berth = &self.berth;
        let contexts = ["users/shop/bus.json", "services/provider-edge/bus.json"].map(|file| berth.read(file));
        let (shop, labs) = (Plane::of(&berth.read("users/shop/kubeconfig")).await, berth.plane("labs").await);
        for command in ["user remove shop", "user remove lab", "plane remove labs", "group remove edge"] {
            berth.ok(command).await;
        }
        assert!(
            !connects(&contexts[0]).await && !connects(&contexts[1]).await && connects(&berth.read("bus.json")).await
        );
        until("the team's token is refused", async || !shop.may_list(Kind::ClusterRequest.into(), "shop").await).await;
        assert!(labs.api.probe().await.is_err());
        assert!(["users", "planes", "services"].iter().all(|folder| !berth.folder.join(folder).exists()));
    }

    /// Has an exec driver start on a cluster, and returns that cluster's identity. It never finishes.
    async fn start_exec_cluster(&self, plane: &Plane) -> String {
        let driver = self.berth.folder.join("drivers/slow");
        std::fs::write(&driver, "#!/bin/sh\necho at work >&2\nexit 75\n").unwrap();
        std::fs::set_permissions(&driver, PermissionsExt::from_mode(0o700)).unwrap();
        let spec = json!({"exec": {"program": "slow"}, "profiles": [{"name": "slow"}]});
        plane.apply(object(Kind::ProviderConfig, "slow", spec)).await;
        plane.apply(object(Kind::Cluster, "slow", json!({"profile": "slow", "tenancy": "Exclusive"}))).await;
        annotation(&plane.says(Kind::Cluster, "slow", "at work").await, "berth.dev/identity").into()
    }
}

/// Whether the bus takes this context.
async fn connects(context: &str) -> bool {
    berth_bus::Bus::connect(&serde_json::from_str(context).unwrap()).await.is_ok()
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", String::from_utf8_lossy(&self.command("logs --tail 15").output().unwrap().stdout));
        }
        let _ = self.command("run --rm purge --yes").output();
    }
}

#[tokio::test]
async fn compose_serves_teams_and_planes_survives_a_killed_worker_and_lost_volumes_and_leaves_nothing() {
    let Some(_) = image().await else { return };
    let project = Project::new();
    let (berth, leftovers) = (&project.berth, &project.leftovers);
    // Root would be able to read anything, so under root the folder gets another owner.
    let _ = chown(&berth.folder, Some(1234), Some(1234));
    project.run("up --wait --scale provider=3").await;
    project.assert_exported(&["kubeconfig", "bus.json"]);
    let plane = Plane::of(&berth.read("kubeconfig")).await;
    let config = plane.phase(Kind::SchedulerConfig, "default", "Active").await;
    assert_eq!(config["spec"]["purposeMappings"]["dev"]["template"]["spec"]["profile"], "docker-node");
    plane.purposes(json!({"dev": leftovers.purpose()})).await;

    // While no worker can reach it, the cluster cannot become ready, however late the kill comes.
    let workers = project.run("ps --quiet provider").await;
    project.network("disconnect", "clusters", &workers).await;
    succeeds(berth.command("publish -f").arg(root().join("examples/quickstart.yaml"))).await;
    until("the cluster's container exists", async || leftovers.containers().len() == 1).await;
    let starting = plane.list(Kind::Cluster).await.remove(0);
    let (container, _) = annotation(&starting, "berth.dev/worker").split_once('-').unwrap();
    assert_eq!(docker(&["kill", container]), [container]);
    assert_ne!(plane.list(Kind::Cluster).await[0]["status"]["phase"], "Ready");
    project.network("connect", "clusters", &workers).await;
    let first = plane.granted("quickstart").await;
    first.apply(core("ConfigMap", "data")).await;
    assert_eq!((leftovers.containers().len(), leftovers.volumes().len()), (1, 1));

    project.run("up --wait --scale provider=1").await;
    assert_eq!(project.run("ps --quiet provider").await.lines().count(), 1);
    project.add_tenants().await;
    berth.ok("backup saved").await;
    let second = berth.request("second --purpose dev").await;
    assert!(first.has_config_map("data").await && !second.has_config_map("data").await);

    // The data is in the volume, and the port stays, so even a removed container comes back as it was.
    docker(&["rm", "--force", &format!("berth-{}", annotation(&starting, "berth.dev/identity"))]);
    until("it is back", async || {
        first.api.get(&Resource::CONFIG_MAPS.object("default", "data")).await.is_ok_and(|data| data.is_some())
    })
    .await;

    // With the plane's and the bus' data lost, a new installation takes the clusters and the tenants back.
    let stray = plane.get(Kind::Cluster, &plane.assigned("second").await).await.unwrap();
    second.apply(core("ConfigMap", "later")).await;
    let recorded = project.start_exec_cluster(&plane).await;
    project.run("down --volumes").await;
    assert_says(berth.refuses("down --purge").await, "docker compose run --rm purge");
    project.run("up --wait").await;
    berth.ok("restore saved --yes").await;
    let plane = Plane::of(&berth.read("kubeconfig")).await;
    assert_eq!(plane.all_in(Kind::Cluster, 1, "Ready").await[0]["metadata"]["uid"], starting["metadata"]["uid"]);
    berth.ok(&format!("adopt stray/{} --request second --purpose dev", annotation(&stray, "berth.dev/identity"))).await;
    assert!(berth.request("second --purpose dev").await.has_config_map("later").await);
    assert!(first.has_config_map("data").await);
    assert_says(berth.ok("get orphans").await, &recorded);
    let record = berth.folder.join("made").join(&recorded).metadata().unwrap();
    assert_ne!(record.mode() & 0o004, 0, "BERTH_DIR's owner cannot read the record");
    project.assert_tenants_are_served().await;
    until("the doctor is content", async || berth.command("doctor").output().await.unwrap().status.success()).await;
    assert_says(berth.ok("logs scheduler").await, "is starting");

    project.remove_tenants().await;
    let container = format!("berth-{}", annotation(&stray, "berth.dev/identity"));
    project.add_and_remove_external_plane(&berth.request("second --purpose dev").await, &container).await;

    berth.ok("release second").await;
    assert_eq!((leftovers.containers().len(), leftovers.volumes().len()), (1, 1));
    assert_says(fails(&mut project.command("run --rm purge").into()).await, "its 1 clusters. Add --yes");

    // A copy of the files leads to the same port, and must not lead a purge to the project.
    let copy = berth.file("copy/kubeconfig", berth.read("kubeconfig"));
    assert_says(fails(berth.command("down --purge --dir").arg(copy.parent().unwrap())).await, "nothing was removed");
    berth.ok("down").await;
    assert_eq!(project.run("ps --quiet").await.trim(), "");
    let assert_only_the_driver_is_left = || {
        assert_eq!([project.parts(), leftovers.containers(), leftovers.volumes()].concat(), [""; 0]);
        assert_eq!(berth_host::files::entries(&berth.folder), [berth.folder.join("drivers")]);
    };
    berth.ok("down --purge").await;
    assert_only_the_driver_is_left();
    project.run("run --rm setup").await;
    assert!(!project.parts().is_empty());
    project.run("run --rm purge --yes").await;
    assert_only_the_driver_is_left();
}

/// The makers' kube-apiserver has a file capability, and BuildKit copies it. If either were not so here, a Dockerfile
/// that fails for every user would pass.
async fn assert_the_build_is_as_users_have_it() {
    let dockerfile = std::fs::read_to_string(root().join("deploy/Dockerfile")).unwrap();
    let original = dockerfile.lines().find(|line| line.ends_with(" AS apiserver")).unwrap();
    let naive = format!("{original}\nFROM debian:trixie-slim\nCOPY --from=apiserver /usr/local/bin/kube-apiserver /\n");
    let image = docker_with(&["build", "--quiet", "-"], &naive).await;
    let mut run = tokio::process::Command::new("docker");
    let refusal = fails(run.args(["run", "--rm", "--cap-drop=ALL", &image, "/kube-apiserver", "--version"])).await;
    docker(&["image", "rm", &image]);
    assert_says(refusal, "operation not permitted");
}

/// The README's first example.
#[tokio::test]
async fn one_published_event_gives_a_cluster_where_an_application_answers() {
    let Some(_) = image().await else { return };
    assert_the_build_is_as_users_have_it().await;
    let project = Project::new();
    let berth = &project.berth;
    project.run("up --wait").await;
    let plane = Plane::of(&berth.read("kubeconfig")).await;
    let purposes = &plane.phase(Kind::SchedulerConfig, "default", "Active").await["spec"]["purposeMappings"];
    let profiles = ["dev", "shared", "api"].map(|name| text(&purposes[name]["template"]["spec"]["profile"]));
    assert_eq!(profiles, ["docker-node", "docker-node", "docker"]);

    let mut publish = project.command("exec -T plane berth publish -f -");
    publish.stdin(std::fs::File::open(root().join("examples/quickstart.yaml")).unwrap());
    succeeds(&mut publish.into()).await;
    plane.granted("quickstart").await;
    let cluster = Plane::of(&project.run("exec -T plane berth request quickstart --purpose dev").await).await;
    // The node cannot pull it where the tests run.
    berth.ok(&format!("load quickstart {BUSYBOX}")).await;
    cluster.deploy_hello().await;
    assert_says(cluster.exec_until_ok("deploy/hello", "wget -T 3 -qO- http://hello").await, "Hello from hello-");
    await_page(&plane.published("quickstart", "http").await, "Hello from hello-").await;

    // The node shares a network with the worker. Its pods reach neither that nor the bus.
    let identity = plane.identity("quickstart").await;
    let address = async |service: &str, network: &str| {
        let format =
            format!("--format={{{{(index .NetworkSettings.Networks \"{}_{network}\").IPAddress}}}}", project.name());
        docker_with(&["inspect", &format, project.run(&format!("ps --quiet {service}")).await.trim()], "").await
    };
    let (worker, bus) = (address("provider", "clusters").await, address("nats", "default").await);
    docker_with(&["exec", &format!("berth-{identity}"), "bash", "-c", &format!(": <>/dev/tcp/{worker}/8080")], "")
        .await;
    for target in [format!("{worker} 8080"), format!("{bus} 4222")] {
        let refusal = cluster.exec("deploy/hello", &format!("nc -w 30 {target} </dev/null")).await.unwrap_err();
        assert_says(refusal, "No route to host");
    }

    project.run("run --rm purge --yes").await;
    assert_eq!([project.parts(), docker_objects(&identity).await.concat()].concat(), [""; 0]);
}
