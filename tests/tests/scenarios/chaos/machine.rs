//! Processes that can be killed and started again, and disks that can fill up.

use std::{
    cell::Cell,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use berth_host::{Daemon, files};
use berth_tests::*;
use tokio::process::Command;

use super::network::Network;

pub struct Process {
    pub name: String,
    daemon: Daemon,
    arguments: Vec<String>,
    folder: PathBuf,
    /// Set while a fault keeps the process down, so that the test's supervisor does not start it.
    pub is_held: Cell<bool>,
}

impl Process {
    pub fn new(name: &str, folder: &Path, logs: &Path, arguments: Vec<String>) -> Self {
        let daemon = Daemon::new(name, folder.parent().unwrap(), logs);
        Self { name: name.into(), daemon, arguments, folder: folder.into(), is_held: false.into() }
    }

    /// The running processes that have a pid file in this folder. `prefix` is put before each one's name.
    pub fn running_in(folder: &Path, prefix: &str) -> Vec<Self> {
        let read = |file: &PathBuf| {
            let name = file.file_name()?.to_str()?.strip_suffix(".pid")?;
            let own = PathBuf::from(format!("/proc/{}", Daemon::new(name, folder, folder).pid()?));
            Some(Self {
                name: format!("{prefix}{name}"),
                daemon: Daemon::new(name, folder, fs::read_link(own.join("fd/1")).ok()?.parent()?),
                arguments: fs::read_to_string(own.join("cmdline"))
                    .ok()?
                    .split_terminator('\0')
                    .map(Into::into)
                    .collect(),
                folder: fs::read_link(own.join("cwd")).ok()?,
                is_held: false.into(),
            })
        };
        files::entries(folder).iter().filter_map(read).collect()
    }

    /// The same process, to be run in a container.
    pub fn inside(self, network: &Network, scratch: &Path) -> Self {
        Self { arguments: network.wrap(&self.name, (scratch, &self.folder), &self.arguments), ..self }
    }

    pub fn is_running(&self) -> bool {
        self.daemon.pid().is_some()
    }

    pub async fn start(&self) {
        let mut command = Command::new(&self.arguments[0]);
        command.args(&self.arguments[1..]).current_dir(&self.folder).env_remove("BERTH_BUS");
        command.env("BERTH_DOCKER_MEMORY", DOCKER_MEMORY);
        self.daemon.start(&mut command).await.unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.daemon.pid().and_then(rustix::process::Pid::from_raw) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub async fn kill(&self) {
        self.signal(Signal::KILL);
        self.daemon.stop(Duration::ZERO).await.unwrap();
    }
}

/// A small tmpfs, mounted on this folder.
pub struct Disk(PathBuf);

impl Disk {
    /// Returns `None` if this process may not mount file systems.
    pub async fn mount(folder: &Path) -> Option<Self> {
        files::private_dir(folder).unwrap();
        let mount =
            Command::new("mount").args(["-t", "tmpfs", "-o", "size=768m,mode=700", "chaos"]).arg(folder).output().await;
        mount.is_ok_and(|mount| mount.status.success()).then(|| Self(folder.into()))
    }

    pub async fn fill(&self) {
        let ballast = fs::File::create(self.0.join("ballast")).unwrap();
        let filled = Command::new("cat").arg("/dev/zero").stdout(ballast).stderr(std::process::Stdio::null()).status();
        assert!(!filled.await.unwrap().success());
    }

    pub fn free(&self) {
        files::remove(&self.0.join("ballast")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Kill the processes that run here first. Their pid files vanish with the mount, so nothing could stop them
        // later.
        for pid in processes_in(&self.0).into_iter().filter_map(rustix::process::Pid::from_raw) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        let _ = std::process::Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
