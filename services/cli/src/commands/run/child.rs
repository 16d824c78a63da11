//! Runs the user's command with a temporary kubeconfig, which is deleted however `berth` ends.

use std::{ffi::OsString, os::unix::process::ExitStatusExt, pin::Pin, process::Stdio, time::Duration};

use anyhow::Context as _;
use berth_host::files;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::ui;

/// How long to wait before passing a signal on. A terminal sends Ctrl-C to the command as well, and a second signal
/// would cut its clean-up short.
const FORWARD_DELAY: Duration = Duration::from_millis(500);
/// How long the command then has to exit, before it is killed.
const GRACE: Duration = Duration::from_secs(10);

/// Resolves with the signal's number when a signal cancels the run. SIGHUP does not count if it is ignored, as it is
/// under `nohup`.
pub fn cancellation() -> std::io::Result<impl Future<Output = i32>> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let mut hang_up = (ignored.unwrap_or_default() & 1 == 0).then(|| signal(SignalKind::hangup())).transpose()?;
    let stop = berth_runtime::stop_signal()?;
    Ok(async move {
        tokio::select! {
            signal = stop => signal,
            Some(()) = async { hang_up.as_mut()?.recv().await } => SignalKind::hangup().as_raw_value(),
        }
    })
}

/// How the command has ended.
pub enum End {
    /// The command has exited with this code, as a shell would report it.
    Exited(i32),
    /// `berth` itself has received this signal, which cancels the run.
    Cancelled(i32),
}

pub async fn execute(
    command: &[OsString],
    request: &str,
    kubeconfig: &str,
    mut stop: Pin<&mut impl Future<Output = i32>>,
) -> anyhow::Result<End> {
    let folder = tempfile::tempdir().context("cannot make a folder for the kubeconfig")?;
    // This shell removes the folder when its stdin closes. Only this program holds the other end of that pipe, so the
    // folder is removed even if this program gets SIGKILL.
    let mut remover = Command::new("/bin/sh");
    remover.args(["-c", r#"read -r line; rm -rf -- "$0""#]).arg(folder.path()).process_group(0);
    let _remover =
        remover.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().context("cannot run sh")?;
    let file = folder.path().join("kubeconfig");
    files::write(&file, kubeconfig)?;
    let mut child = match Command::new(&command[0])
        .args(&command[1..])
        .env("KUBECONFIG", &file)
        .env("BERTH_REQUEST", request)
        .kill_on_drop(true)
        .spawn()
    {
        Ok(child) => child,
        Err(error) => {
            ui::failed(format!("cannot run {}: {error}", command[0].display()));
            return Ok(End::Exited(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let signal = tokio::select! {
        signal = &mut stop => signal,
        status = child.wait() => {
        let code = status.map(|status| status.code().unwrap_or(128 + status.signal().unwrap_or_default()))?;
        // A signal to the whole process group may kill the command before `berth` has handled the same signal. Wait
        // briefly for it, so that the run counts as cancelled and not as failed.
        let signal = if code > 128 { timeout(FORWARD_DELAY, stop).await.ok() } else { None };
        return Ok(signal.map_or(End::Exited(code), End::Cancelled)); }
    };
    if timeout(FORWARD_DELAY, child.wait()).await.is_err() {
        if let Some((pid, signal)) =
            child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?)).zip(Signal::from_named_raw(signal))
        {
            let _ = kill_process(pid, signal);
        }
        let _ = timeout(GRACE, child.wait()).await;
    }
    Ok(End::Cancelled(signal))
}
