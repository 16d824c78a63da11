//! A background process that outlives whoever started it.
//!
//! The process's standard input is its pid file, opened with a lock, so the lock is held for exactly as long as the
//! process lives. This means that it cannot be started twice, even if the starter dies before it has written the pid.
//! It also means that another process which reuses the pid is never mistaken for it.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io::{Read, Seek, SeekFrom, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use crate::files;

const POLL: Duration = Duration::from_millis(20);
/// How long to wait for a killed process to exit.
const KILL_TIMEOUT: Duration = Duration::from_secs(20);

/// One named process, running or not.
#[derive(Clone, Debug)]
pub struct Daemon {
    /// What it is called in messages.
    pub name: String,
    pid_file: PathBuf,
    log: PathBuf,
}

fn open(path: &Path) -> anyhow::Result<File> {
    files::private_dir(path.parent().unwrap_or(path))?;
    OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
        .with_context(|| format!("cannot open {}", path.display()))
}

impl Daemon {
    /// The process whose pid file is `<run>/<name>.pid`, and whose log is `<logs>/<name>.log`.
    pub fn new(name: &str, run: &Path, logs: &Path) -> Self {
        Self { name: name.into(), pid_file: run.join(format!("{name}.pid")), log: logs.join(format!("{name}.log")) }
    }

    /// Its pid, if it runs.
    pub fn pid(&self) -> Option<i32> {
        let own = fs::metadata(&self.pid_file).ok()?;
        let holds_lock = |pid: &i32| {
            fs::metadata(format!("/proc/{pid}/fd/0"))
                .is_ok_and(|input| (input.dev(), input.ino()) == (own.dev(), own.ino()))
        };
        match fs::read_to_string(&self.pid_file).ok()?.trim().parse() {
            Ok(pid) => Some(pid).filter(holds_lock),
            Err(_) => files::entries(Path::new("/proc"))
                .iter()
                .filter_map(|entry| entry.file_name()?.to_str()?.parse().ok())
                .find(holds_lock),
        }
    }

    /// Starts the command unless the process is already running. Returns whether it started it.
    pub async fn start(&self, command: &mut Command) -> anyhow::Result<bool> {
        let mut lock = open(&self.pid_file)?;
        let deadline = Instant::now() + KILL_TIMEOUT;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if self.pid().is_some() => return Ok(false),
                // Wait, because a killed process keeps its lock and its ports until its last thread has gone.
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(POLL).await,
                Err(error) => return Err(error).with_context(|| format!("cannot lock {}", self.pid_file.display())),
            }
        }
        lock.set_len(0)?;
        let log = open(&self.log)?;
        // Start it in its own process group, so that Ctrl-C in the terminal does not reach it.
        let spawned = command.stdin(lock.try_clone()?).stdout(log.try_clone()?).stderr(log).process_group(0).spawn();
        // Close this process's copy of the locked file. Otherwise the lock would stay held after the daemon exits.
        command.stdin(std::process::Stdio::null());
        let mut child = spawned.with_context(|| format!("cannot start {}", self.name))?;
        // Ignore a failure to write the pid, as on a full disk. The process runs anyway, and `pid` then finds it by
        // searching `/proc` for the holder of the lock.
        let _ = lock.write_all(format!("{}\n", child.id().unwrap_or_default()).as_bytes());
        tokio::spawn(async move { child.wait().await });
        Ok(true)
    }

    /// Fails, quoting the end of the log, unless the process runs.
    pub fn check_running(&self) -> anyhow::Result<()> {
        if self.pid().is_none() {
            bail!(
                "{} has stopped. The end of {}:\n{}",
                self.name,
                self.log.display(),
                self.log_tail().unwrap_or_default()
            );
        }
        Ok(())
    }

    fn log_tail(&self) -> std::io::Result<String> {
        let (mut log, mut tail) = (File::open(&self.log)?, Vec::new());
        log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(600)))?;
        log.read_to_end(&mut tail)?;
        Ok(String::from_utf8_lossy(&tail).trim().into())
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.pid().and_then(Pid::from_raw) {
            let _ = kill_process(pid, signal);
        }
    }

    /// Sends SIGKILL, and does not wait.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    /// Waits until a process that has died has released its ports. It returns at once if the process runs.
    pub async fn await_exit(&self) {
        let deadline = Instant::now() + KILL_TIMEOUT;
        let is_locked = || File::open(&self.pid_file).is_ok_and(|lock| lock.try_lock().is_err());
        while self.pid().is_none() && is_locked() && Instant::now() < deadline {
            sleep(POLL).await;
        }
    }

    /// Rotates its log, and the others in that folder.
    pub(crate) fn rotate_logs(&self) {
        self.log.parent().into_iter().for_each(crate::logs::rotate_in);
    }

    /// Kills the daemons whose pid files were under `folder` and have been deleted. [`Self::stop`] can no longer find
    /// them, and they would keep their ports.
    pub async fn kill_orphans(folder: &Path) {
        let parent = folder.parent().and_then(|parent| parent.canonicalize().ok());
        let Some(folder) = parent.zip(folder.file_name()).map(|(parent, name)| parent.join(name)) else { return };
        let is_lost = |process: &PathBuf| {
            let input = fs::read_link(process.join("fd/0"));
            input.is_ok_and(|file| file.starts_with(&folder) && file.to_string_lossy().ends_with(".pid (deleted)"))
        };
        for process in files::entries(Path::new("/proc")).into_iter().filter(is_lost) {
            let pid = process.file_name().and_then(|name| Pid::from_raw(name.to_str()?.parse().ok()?));
            let (started, _) = (Instant::now(), pid.map(|pid| kill_process(pid, Signal::KILL)));
            // Wait until its last thread has exited, because its ports are not free before then.
            while (is_lost(&process) || files::entries(&process.join("task")).len() > 1)
                && started.elapsed() < KILL_TIMEOUT
            {
                sleep(POLL).await;
            }
        }
    }

    /// Asks the process to read its configuration again.
    pub fn reload(&self) {
        self.signal(Signal::HUP);
    }

    /// Whether the running process was started from an executable other than the file now at `program`, as after an
    /// upgrade.
    pub fn runs_other_than(&self, program: &Path) -> bool {
        let identity = |file: &Path| fs::metadata(file).map(|meta| (meta.dev(), meta.ino())).ok();
        let own = self.pid().and_then(|pid| identity(Path::new(&format!("/proc/{pid}/exe"))));
        own.is_some() && own != identity(program)
    }

    /// Sends SIGTERM, then SIGKILL after `grace`, and waits until the process has exited.
    pub async fn stop(&self, grace: Duration) -> anyhow::Result<()> {
        let Ok(lock) = File::open(&self.pid_file) else { return Ok(()) };
        let started = Instant::now();
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        while lock.try_lock().is_err() {
            if started.elapsed() >= grace {
                self.signal(Signal::KILL);
            }
            if started.elapsed() > grace + KILL_TIMEOUT {
                bail!("{} does not end, or belongs to another user", self.name);
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_process_is_found_without_its_pid_and_a_reused_pid_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let daemon = Daemon::new("sleeper", folder.path(), folder.path());
        assert!(daemon.start(Command::new("sleep").arg("60")).await.unwrap());
        let pid = daemon.pid().unwrap();

        fs::write(&daemon.pid_file, "").unwrap();
        assert!(!daemon.start(Command::new("sleep").arg("60")).await.unwrap());
        assert_eq!(daemon.pid(), Some(pid));

        daemon.stop(Duration::ZERO).await.unwrap();
        fs::write(&daemon.pid_file, std::process::id().to_string()).unwrap();
        assert_eq!(daemon.pid(), None);
    }
}
