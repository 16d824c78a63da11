//! One installation, removed with its processes when it is dropped.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, UdpSocket},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Mutex,
};

use berth_host::{ControlPlane, files};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::*;

/// The program under test: `BERTH_PROGRAM`, or the one that was built with the tests.
pub fn program() -> PathBuf {
    let beside = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("berth");
    let program = std::env::var_os("BERTH_PROGRAM").map_or_else(beside, PathBuf::from);
    assert!(program.exists(), "{} is not built; run `make test`", program.display());
    program
}

/// One metric of the service whose health endpoints are at this address.
pub async fn metric(address: &str, name: &str) -> i64 {
    let metrics = crate::proxy::get(address, "/metrics").await;
    let value = metrics.lines().find_map(|line| line.strip_prefix(&format!("berth_{name} "))?.parse().ok());
    value.unwrap_or_else(|| panic!("no {name} in {metrics}"))
}

/// An installation of `berth up` in a scratch folder.
pub struct Berth {
    /// For the test's own files.
    pub scratch: TempDir,
    /// The state folder. To catch wrong assumptions, its name has a space and is too long for a socket's path.
    pub folder: PathBuf,
    is_supervised: bool,
    reserved_ports: Mutex<Vec<UdpSocket>>,
}

impl Berth {
    /// Makes the scratch folder, and starts nothing.
    pub fn unstarted() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join(format!("state folder {}", "x".repeat(90)));
        Self { folder, scratch, is_supervised: false, reserved_ports: Mutex::default() }
    }

    /// Makes `berth up` start its supervisor. Without the supervisor, nothing restarts a process that a scenario kills
    /// or pauses.
    pub fn with_supervisor(mut self) -> Self {
        self.is_supervised = true;
        self
    }

    /// Reserves the ports of this installation's bus and API servers. They look free while a scenario has stopped those
    /// servers, so another scenario could take them. `berth_host::free_port` skips a TCP port if the UDP port of the
    /// same number is bound.
    fn reserve_ports(&self) {
        let planes = files::entries(&self.folder.join("planes")).into_iter().map(|plane| plane.join("server"));
        let api_port = |folder: PathBuf| Some(ControlPlane::self_contained(&folder).address().ok()??.1);
        let settings: Option<Value> = files::read_json(&self.folder.join("settings.json")).ok().flatten();
        let bus_port = settings.and_then(|settings| settings["ports"]["nats"].as_u64()?.try_into().ok());
        let ports = planes.chain(self.local_clusters()).filter_map(api_port).chain(bus_port);
        let sockets = ports.filter_map(|port| UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok());
        self.reserved_ports.lock().unwrap().extend(sockets);
    }

    /// Runs `berth up` with these flags, and returns the installation with its platform plane.
    pub async fn up(flags: &str) -> (Self, Plane) {
        Self::unstarted().start(flags).await
    }

    /// Like [`Self::up`], but with the supervisor running, as it does by default outside the tests.
    pub async fn supervised(flags: &str) -> (Self, Plane) {
        Self::unstarted().with_supervisor().start(flags).await
    }

    async fn start(self, flags: &str) -> (Self, Plane) {
        self.first_up(flags).await;
        let plane = self.plane("platform").await;
        (self, plane)
    }

    /// `berth` with arguments that are split at spaces. It runs in the scratch folder.
    pub fn command(&self, arguments: &str) -> Command {
        // Reserve the ports here, because a scenario always runs a command before it stops a server, if only to get the
        // server's pid.
        self.reserve_ports();
        let mut command = Command::new(program());
        command
            .args(arguments.split_whitespace())
            .env("BERTH_DIR", &self.folder)
            .env("BERTH_DOCKER_MEMORY", DOCKER_MEMORY)
            .env_remove("KUBECONFIG")
            .env_remove("BERTH_BUS")
            .env_remove("BERTH_SUPERVISE")
            .envs((!self.is_supervised).then_some(("BERTH_SUPERVISE", "0")));
        if self.own_tools().exists() {
            command.env("BERTH_TOOLS", self.own_tools());
        }
        command.current_dir(self.scratch.path()).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Gives this installation a tools folder of its own, with this NATS server. Call it before `berth up`.
    pub fn use_nats(&self, server: &Path) {
        files::private_dir(&self.own_tools()).unwrap();
        symlink(server, self.own_tools().join("nats-server")).unwrap();
        for name in ["etcd", "kube-apiserver", "kube-controller-manager"] {
            symlink(berth_host::find_program(name).unwrap(), self.own_tools().join(name)).unwrap();
        }
    }

    fn own_tools(&self) -> PathBuf {
        self.scratch.path().join("tools")
    }

    /// Has each kube-apiserver of this installation run a line of `sh` first. Call it before `berth up`.
    pub fn wrap_api_server(&self, line: &str) {
        let (real, wrapper) = (|name| berth_host::find_program(name).unwrap(), self.own_tools().join("kube-apiserver"));
        let script = format!("#!/bin/sh\n{line}\nexec '{}' \"$@\"\n", real("kube-apiserver").display());
        files::write(&wrapper, script).unwrap();
        std::fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o700)).unwrap();
        for name in ["nats-server", "etcd", "kube-controller-manager"] {
            symlink(real(name), self.own_tools().join(name)).unwrap();
        }
    }

    /// Runs a `berth` command that must succeed, and returns its stdout.
    pub async fn ok(&self, arguments: &str) -> String {
        succeeds(&mut self.command(arguments)).await
    }

    /// Runs a `berth` command that must fail, and returns all that it printed.
    pub async fn refuses(&self, arguments: &str) -> String {
        fails(&mut self.command(arguments)).await
    }

    /// Starts a `berth` command in the background. Its output goes to `logs/by-hand.log` in the state folder.
    pub fn spawn(&self, arguments: &str) -> Child {
        files::private_dir(&self.folder.join("logs")).unwrap();
        let log =
            std::fs::File::options().create(true).append(true).open(self.folder.join("logs/by-hand.log")).unwrap();
        self.command(arguments).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
    }

    /// Writes a file into the scratch folder.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.scratch.path().join(name);
        files::write(&path, contents).unwrap();
        path
    }

    /// Reads a file of the state folder.
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.folder.join(path)).unwrap()
    }

    /// One of the planes that Berth runs, as its admin.
    pub async fn plane(&self, name: &str) -> Plane {
        Plane::of(&self.read(format!("planes/{name}/kubeconfig"))).await
    }

    /// A login to the platform plane for a user with no group.
    pub fn login(&self, user: &str) -> Login {
        ControlPlane::self_contained(&self.folder.join("planes/platform/server")).login(user, None).unwrap()
    }

    /// Runs `berth request`, and connects to the cluster with the kubeconfig that it prints.
    pub async fn request(&self, arguments: &str) -> Plane {
        Plane::of(&self.ok(&format!("request {arguments}")).await).await
    }

    /// The entry of a running process in `berth status`.
    pub async fn process(&self, name: &str) -> Option<Value> {
        let status: Value = serde_json::from_str(&self.ok("status -o json").await).unwrap();
        status["processes"].as_array().unwrap().iter().find(|process| process["name"] == name).cloned()
    }

    /// The pid of a process that must be running.
    pub async fn pid(&self, name: &str) -> i32 {
        self.process(name).await.unwrap_or_else(|| panic!("{name} does not run"))["pid"].as_i64().unwrap() as i32
    }

    /// Sends SIGKILL to a process, and waits until it is gone.
    pub async fn kill(&self, name: &str) {
        let pid = self.pid(name).await;
        signal(pid, Signal::KILL);
        until("it is gone", async || self.process(name).await.is_none_or(|process| process["pid"] != pid)).await;
    }

    /// The pid of each running process in `berth status`, by its name.
    pub async fn pids(&self) -> BTreeMap<String, i32> {
        let status: Value = serde_json::from_str(&self.ok("status -o json").await).unwrap();
        let entry = |process: &Value| (text(&process["name"]).into(), process["pid"].as_i64().unwrap() as i32);
        status["processes"].as_array().unwrap().iter().map(entry).collect()
    }

    /// The `host:port` of a service's health endpoints.
    pub async fn health_address(&self, name: &str) -> String {
        self.process(name).await.unwrap()["health"].as_str().unwrap().replace("http://", "")
    }

    /// One of a service's health endpoints.
    pub async fn endpoint(&self, name: &str, path: &str) -> String {
        crate::proxy::get(&self.health_address(name).await, path).await
    }

    /// One of a service's metrics, by its name without `berth_`.
    pub async fn metric(&self, name: &str, wanted: &str) -> i64 {
        metric(&self.health_address(name).await, wanted).await
    }

    /// Replaces the bus' `accounts.conf`, which holds its users' permissions, and waits until NATS has reloaded it.
    pub async fn reload_accounts(&self, accounts: &str) {
        let reloads = || self.read("logs/nats.log").matches("Reloaded server configuration").count();
        let before = reloads();
        std::fs::write(self.folder.join("bus/accounts.conf"), accounts).unwrap();
        signal(self.pid("nats").await, Signal::HUP);
        until("NATS has reloaded", async || reloads() > before).await;
    }

    /// The folders of the local clusters.
    pub fn local_clusters(&self) -> Vec<PathBuf> {
        files::entries(&self.folder.join("clusters"))
    }

    /// A local cluster's servers.
    pub fn servers(&self, cluster: &Value) -> ControlPlane {
        ControlPlane::self_contained(&self.folder.join("clusters").join(annotation(cluster, "berth.dev/identity")))
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let is_wanted = |log: &PathBuf| {
                !["apiserver", "etcd", "manager"]
                    .iter()
                    .any(|server| log.to_string_lossy().ends_with(&format!("{server}.log")))
            };
            for log in files::entries(&self.folder.join("logs")).into_iter().filter(is_wanted) {
                let text = std::fs::read_to_string(&log).unwrap_or_default();
                let tail: Vec<&str> = text.lines().rev().filter(|line| !line.contains("[INF]")).take(12).collect();
                println!("--- {:?}", log.file_name().unwrap_or_default());
                tail.iter().rev().for_each(|line| println!("{line:.300}"));
            }
        }
        let _ = std::process::Command::new(program()).args(["down", "--purge"]).env("BERTH_DIR", &self.folder).output();
    }
}
