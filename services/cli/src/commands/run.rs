//! `berth run`.

use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    pin::{Pin, pin},
    process::ExitCode,
    time::Duration,
};

use anyhow::Context as _;
use berth_host::files;
use berth_install::StateFolder;
use berth_model::names;
use berth_runtime::stop_signal;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{process::Command, time::timeout};

use super::request::ClusterArgs;
use crate::{client::RequestArgs, ui};

/// The request's default time to live. It releases the cluster if this program is killed before it can do so.
const DEFAULT_TTL: Duration = Duration::from_secs(4 * 3600);
/// How long to wait before passing a signal on. A terminal sends Ctrl-C to the command as well, and a second signal
/// would cut its clean-up short.
const FORWARD_DELAY: Duration = Duration::from_millis(500);
/// How long the command then has to exit, before it is killed.
const GRACE: Duration = Duration::from_secs(10);

/// Run a command against a fresh cluster, and release the cluster afterwards
///
/// The command finds the cluster through KUBECONFIG, and its exit code is passed on. Ctrl-C releases too. In case
/// this program is killed, the request ends by itself after the --ttl, which is 4h unless you set it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth run --purpose dev -- kubectl get namespaces
  berth run --purpose ci --ttl 30m -- make e2e")]
pub struct Run {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    client: RequestArgs,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub async fn run(mut self, state: &StateFolder) -> anyhow::Result<ExitCode> {
        self.cluster.ttl.get_or_insert(DEFAULT_TTL);
        let name = format!("run-{}", names::long_hash(&[&berth_host::random_secret()]));
        let client = self.client.connect(state).await?;
        let mut stop = pin!(stop_signal()?);
        let acquired = tokio::select! {
            kubeconfig = self.cluster.request(&client, &name) => Ok(kubeconfig),
            signal = &mut stop => Err(signal),
        };
        let code = match acquired {
            Ok(Ok(kubeconfig)) => self.execute(&kubeconfig, stop).await,
            Ok(Err(error)) => Err(error),
            Err(signal) => Ok(128 + signal),
        };
        ui::acting(format!("releasing {name}"));
        tokio::select! {
            released = client.cancel_request(&name) => match released {
                Ok(()) => ui::done(format!("released {name}")),
                Err(error) => ui::failed(format!("{name} is not released yet, and ends with its time to live: {error:#}")),
            },
            _ = stop_signal()? => ui::failed(format!("not waiting; {name} ends with its time to live at the latest")),
        }
        Ok(ExitCode::from(code? as u8))
    }

    /// Returns the exit code as a shell would report it.
    async fn execute(&self, kubeconfig: &str, stop: Pin<&mut impl Future<Output = i32>>) -> anyhow::Result<i32> {
        let folder = tempfile::tempdir().context("cannot make a folder for the kubeconfig")?;
        let file = folder.path().join("kubeconfig");
        files::write(&file, kubeconfig)?;
        let mut child = match Command::new(&self.command[0])
            .args(&self.command[1..])
            .env("KUBECONFIG", &file)
            .kill_on_drop(true)
            .spawn()
        {
            Ok(child) => child,
            Err(error) => {
                ui::failed(format!("cannot run {}: {error}", self.command[0].display()));
                return Ok(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 });
            }
        };
        let signal = tokio::select! {
            status = child.wait() => return Ok(status.map(|status| status.code().unwrap_or(128 + status.signal().unwrap_or_default()))?),
            signal = stop => signal,
        };
        if timeout(FORWARD_DELAY, child.wait()).await.is_err() {
            if let Some((pid, signal)) =
                child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?)).zip(Signal::from_named_raw(signal))
            {
                let _ = kill_process(pid, signal);
            }
            let _ = timeout(GRACE, child.wait()).await;
        }
        Ok(128 + signal)
    }
}
