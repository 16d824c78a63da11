//! Starts, pauses and stops the supervisor and its guard.

use std::{
    fs::File,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, bail, ensure};
use berth_host::{Daemon, files};
use tokio::process::Command;

use crate::{
    host::daemons::{await_ready, daemon},
    state::StateFolder,
};

pub const SUPERVISOR: &str = "supervisor";
pub const GUARD: &str = "supervisor-guard";
const VARIABLE: &str = "BERTH_SUPERVISE";
/// Marker files in `run/` that record whether a supervisor should run. One of the two exists from the end of `berth up`
/// until `berth down`.
const SUPERVISED: &str = "supervised";
const UNSUPERVISED: &str = "unsupervised";

fn run_folder(state: &StateFolder) -> PathBuf {
    state.path.join("run")
}

/// The supervisor and its guard, running or not.
pub fn daemons(state: &StateFolder) -> [Daemon; 2] {
    [SUPERVISOR, GUARD].map(|name| daemon(state, name))
}

/// Whether the installation's processes are to be restarted.
pub fn is_on(state: &StateFolder) -> bool {
    run_folder(state).join(SUPERVISED).exists()
}

/// Whether the installation was started with `BERTH_SUPERVISE=0`.
pub fn is_off(state: &StateFolder) -> bool {
    run_folder(state).join(UNSUPERVISED).exists()
}

/// What `BERTH_SUPERVISE` asks for, if it is set.
pub fn requested() -> anyhow::Result<Option<bool>> {
    match &*std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy() {
        "" => Ok(None),
        "0" => Ok(Some(false)),
        "1" => Ok(Some(true)),
        other => bail!("{VARIABLE} must be 0 or 1, not {other:?}"),
    }
}

/// Keeps the supervisor from starting anything until the returned file is dropped. A command holds it from before it
/// stops a process until the settings say what should run. It is a shared lock, so several callers may hold it at once.
///
/// This is not the state folder's lock, because a backup or the build of an image holds that for minutes.
pub fn pause(state: &StateFolder) -> anyhow::Result<File> {
    let folder = run_folder(state);
    files::private_dir(&folder)?;
    let lock = File::open(&folder).and_then(|lock| lock.lock_shared().map(|()| lock));
    lock.with_context(|| format!("cannot lock {}", folder.display()))
}

/// Takes the exclusive lock that the supervisor must hold to start processes. Returns `None` if the lock is taken, as
/// it is while a command has called [`pause`].
pub fn unless_paused(state: &StateFolder) -> Option<File> {
    File::open(run_folder(state)).ok().filter(|lock| lock.try_lock().is_ok())
}

/// Starts the supervisor and the guard, and waits for their first round. If either is already running, it is replaced
/// only if it runs another build of Berth.
pub async fn start(state: &StateFolder) -> anyhow::Result<()> {
    let _paused = pause(state)?;
    files::write(&run_folder(state).join(SUPERVISED), "")?;
    files::remove(&run_folder(state).join(UNSUPERVISED))?;
    let (program, mut started) = (own_program(), Vec::new());
    for daemon in daemons(state) {
        if daemon.runs_other_than(&program) {
            daemon.stop(Duration::ZERO).await?;
        }
        if daemon.start(&mut command(state, &daemon.name)).await? {
            started.push((last_round(state, &daemon.name), daemon));
        }
    }
    for (before, daemon) in started {
        await_ready(&daemon, async || {
            ensure!(last_round(state, &daemon.name) != before, "it has made no round");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// Stops the supervisor and the guard. Nothing is restarted from then on, even if the calling command is interrupted.
pub async fn stop(state: &StateFolder) -> anyhow::Result<()> {
    if !run_folder(state).exists() {
        return Ok(());
    }
    files::remove(&run_folder(state).join(SUPERVISED))?;
    // Kill the supervisor and the guard before waiting for the lock, because a hung one may hold it. Either may have
    // restarted the other just before it died, so stop both again once the lock shows that no round is in progress.
    daemons(state).iter().for_each(Daemon::kill);
    let _paused = pause(state)?;
    for daemon in daemons(state) {
        daemon.stop(Duration::ZERO).await?;
    }
    Ok(())
}

/// Records that the installation runs without a supervisor, so that `berth restore` and `berth plane add` start none.
pub fn mark_off(state: &StateFolder) -> anyhow::Result<()> {
    files::write(&run_folder(state).join(UNSUPERVISED), "").map(drop)
}

/// Undoes [`mark_off`].
pub fn forget(state: &StateFolder) -> anyhow::Result<()> {
    files::remove(&run_folder(state).join(UNSUPERVISED))
}

/// The command line of the supervisor or the guard.
pub fn command(state: &StateFolder, name: &str) -> Command {
    let mut command = Command::new(own_program());
    command.args(["supervise", "--dir"]).arg(&state.path).args((name == GUARD).then_some("--guard"));
    command
}

/// The executable of this process, even if its file on disk has been replaced. The supervisor starts processes from it,
/// because a newer build must not run before `berth up` has upgraded the CRDs for it.
pub fn own_program() -> PathBuf {
    let running = Path::new("/proc/self/exe");
    let identity = |file: &Path| file.metadata().map(|file| (file.dev(), file.ino())).ok();
    std::env::current_exe().ok().filter(|file| identity(file) == identity(running)).unwrap_or_else(|| running.into())
}

fn pid_file(state: &StateFolder, name: &str) -> PathBuf {
    run_folder(state).join(format!("{name}.pid"))
}

/// Records a heartbeat of the supervisor or the guard, by updating its pid file's modification time. That works even on
/// a full disk.
pub fn mark_round(state: &StateFolder, name: &str) {
    let _ = File::open(pid_file(state, name)).and_then(|file| file.set_modified(SystemTime::now()));
}

/// When [`mark_round`] was last called.
pub fn last_round(state: &StateFolder, name: &str) -> Option<SystemTime> {
    pid_file(state, name).metadata().and_then(|file| file.modified()).ok()
}
