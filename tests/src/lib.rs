//! The test harness: runs a real Berth in a scratch folder, waits on its objects, and injects faults.

mod addons;
mod berth;
mod charts;
mod docker;
mod events;
mod fleet;
mod issuer;
mod nats;
mod nodes;
mod objects;
mod prepared;
mod proxy;
mod shared;
mod sleep;
mod stand_in;
mod tls;
mod webhook;

use std::{
    fmt::Debug,
    io::Write,
    path::{Path, PathBuf},
    process::Output,
    time::Duration,
};

pub use addons::*;
pub use berth::{Berth, metric, program};
pub use berth_kube::{Api, Login, Resource};
pub use berth_model::Kind;
pub use charts::Charts;
pub use docker::*;
pub use events::{BusUser, large_event};
pub use fleet::*;
pub use issuer::Issuer;
pub use nats::{connect, last_state};
pub use nodes::*;
pub use objects::*;
pub use proxy::Proxy;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use shared::Shared;
pub use sleep::condition;
pub use stand_in::StandIn;
use tokio::{
    process::Command,
    time::{Instant, sleep},
};
pub use webhook::Webhook;

/// How long any wait may take. It is far longer than a slow machine needs, and only keeps a broken test from hanging.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Waits until the check returns `Ok`, and panics with its last `Err` if it never does.
pub async fn eventually<T, Why: Debug>(what: &str, mut check: impl AsyncFnMut() -> Result<T, Why>) -> T {
    let started = Instant::now();
    loop {
        match check().await {
            Ok(value) => return value,
            Err(why) if started.elapsed() > PATIENCE => panic!("gave up waiting until {what}: {why:?}"),
            Err(_) => {
                sleep((started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200))).await
            }
        }
    }
}

/// Waits until a condition holds.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(()).ok_or("it does not hold")).await;
}

/// Awaits a future, and panics after [`PATIENCE`]. For waits that have no timeout of their own.
pub async fn in_time<T>(wait: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, wait).await.expect("gave up waiting")
}

/// The checkout's root.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

/// Says that this test is skipped, or fails it under CI.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI skips no test, and {reason}");
    // Write to stderr directly, because the test runner captures `eprintln!` and would hide the message.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", std::thread::current().name().unwrap_or_default());
}

/// Reads an environment variable. If it is not set, the calling test is reported as skipped.
pub fn needs(variable: &str) -> Option<String> {
    let value = std::env::var(variable).ok().filter(|value| !value.is_empty());
    if value.is_none() {
        skip(&format!("{variable} is not set"));
    }
    value
}

/// A command for an installed program, such as kubectl or helm.
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(berth_host::find_program(name).unwrap());
    command.kill_on_drop(true);
    command
}

/// The Python that has the packages of `tests/requirements.txt`. Without it, the calling test is reported as skipped.
pub fn python() -> Option<Command> {
    if !root().join("target/python/installed").exists() {
        skip("`make test` has not installed the Python packages");
        return None;
    }
    let mut command = Command::new(root().join("target/python/bin/python"));
    command.kill_on_drop(true).env("PYTHONDONTWRITEBYTECODE", "1");
    Some(command)
}

/// Runs a command that must succeed, and returns its stdout.
pub async fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().await.unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    assert!(status.success(), "{:?} failed:\n{stdout}{stderr}", command.as_std());
    stdout.into()
}

/// Runs a command that must fail, and returns all that it printed.
pub async fn fails(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().await.unwrap();
    let printed = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    assert!(!status.success(), "{:?} should have failed:\n{printed}", command.as_std());
    printed
}

/// Signals a process that the test has started.
pub fn signal(pid: i32, signal: Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// The processes whose working folder is, or was, within this one.
pub fn processes_in(folder: &Path) -> Vec<i32> {
    let inside = |entry: &PathBuf| std::fs::read_link(entry.join("cwd")).is_ok_and(|cwd| cwd.starts_with(folder));
    berth_host::files::entries(Path::new("/proc"))
        .into_iter()
        .filter(inside)
        .filter_map(|entry| entry.file_name()?.to_str()?.parse().ok())
        .collect()
}

/// Lists every file and folder below this folder, recursively.
pub fn walk(folder: &Path) -> Vec<PathBuf> {
    berth_host::files::entries(folder).into_iter().flat_map(|entry| walk(&entry).into_iter().chain([entry])).collect()
}

/// Asserts that `text` contains `words`.
#[track_caller]
pub fn assert_says(text: impl AsRef<str>, words: &str) {
    assert!(text.as_ref().contains(words), "expected {words:?} in: {}", text.as_ref());
}
