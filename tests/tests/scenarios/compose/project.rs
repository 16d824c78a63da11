//! One Compose project for one scenario.

use std::{
    os::unix::fs::MetadataExt,
    process::Command,
    sync::atomic::{AtomicU16, Ordering},
};

use berth_tests::*;

/// A Compose project with a name, ports and a `BERTH_DIR` of its own. It is purged when it is dropped.
pub struct Project {
    pub berth: Berth,
    pub test_clusters: TestClusters,
    ports: [u16; 2],
}

impl Project {
    /// Chooses the project's name and ports, and starts nothing.
    pub fn new() -> Self {
        // Use ports below the range that Berth chooses from, because the docker driver cannot see which ports in that
        // range are reserved.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(12_000);
        let mut candidates = std::iter::repeat_with(|| NEXT_PORT.fetch_add(1, Ordering::Relaxed));
        let is_free = |port: &u16| berth_host::check_free([127, 0, 0, 1].into(), *port).is_ok();
        let ports = [(); 2].map(|()| candidates.find(is_free).unwrap());
        let project = Self { berth: Berth::unstarted(), test_clusters: TestClusters::default(), ports };
        std::fs::create_dir(&project.berth.folder).unwrap();
        project
    }

    pub fn name(&self) -> String {
        format!("berth-test-{}", self.test_clusters.id())
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = compose();
        command.env("COMPOSE_PROJECT_NAME", self.name()).env("BERTH_DIR", &self.berth.folder);
        command
            .env("BERTH_DOCKER_MEMORY", DOCKER_MEMORY)
            .env("BERTH_API_PORT", self.ports[0].to_string())
            .env("BERTH_BUS_PORT", self.ports[1].to_string())
            .args(arguments.split(' '));
        command
    }

    pub async fn run(&self, arguments: &str) -> String {
        succeeds(&mut self.command(arguments).into()).await
    }

    /// Connects containers to one of the project's networks, or disconnects them.
    pub async fn network(&self, verb: &str, network: &str, containers: &str) {
        for container in containers.lines() {
            let arguments = ["network", verb, &format!("{}_{network}", self.name()), container];
            succeeds(tokio::process::Command::new("docker").args(arguments)).await;
        }
    }

    /// Its containers, volumes and networks.
    pub fn docker_objects(&self) -> Vec<String> {
        let filter = format!("--filter=label=com.docker.compose.project={}", self.name());
        let kinds = [["ps", "--all"], ["volume", "ls"], ["network", "ls"]];
        kinds.iter().flat_map(|[kind, all]| docker(&[kind, all, "--quiet", &filter])).collect()
    }

    /// Fails unless these files, and the folders that hold them, belong to BERTH_DIR's owner and are closed to others.
    pub fn assert_exported(&self, files: &[&str]) {
        let folder = &self.berth.folder;
        for path in files.iter().flat_map(|file| std::path::Path::new(file).ancestors()) {
            let meta = folder.join(path).metadata().unwrap_or_else(|error| panic!("{path:?}: {error}"));
            assert_eq!(meta.uid(), folder.metadata().unwrap().uid(), "{path:?}");
            assert!(path.as_os_str().is_empty() || meta.mode() & 0o077 == 0, "others may read {path:?}");
        }
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", String::from_utf8_lossy(&self.command("logs --tail 15").output().unwrap().stdout));
        }
        let _ = self.command("run --rm purge --yes").output();
    }
}
