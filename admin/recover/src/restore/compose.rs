//! The steps of a restore that only Compose needs.

use std::{process::Stdio, time::Duration};

use anyhow::{Context as _, ensure};
use berth_install::{StateFolder, compose::Project};
use berth_kube::Api;
use berth_model::DnsLabel;
use tokio::{
    io::AsyncWriteExt,
    time::{sleep, timeout},
};

use super::options::Options;

const START_TIMEOUT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(250);

/// On the host: runs `berth restore` in the plane's container, which mounts the volumes with the state.
pub async fn delegate(project: &Project, backup: &[u8], options: Options) -> anyhow::Result<()> {
    let was_healthy = project.check().await.is_ok();
    let mut command = project.berth();
    command.args(["restore", "-", "--yes"]);
    command.args(options.drop_events.then_some("--drop-events")).args(options.replace.then_some("--replace"));
    let mut child = command.stdin(Stdio::piped()).spawn()?;
    let sent = child.stdin.take().context("docker has no input")?.write_all(backup).await;
    ensure!(child.wait().await?.success(), "the restore failed in the plane's container");
    sent?;
    // Wait for Docker's health checks to catch up. Otherwise a `docker compose up --wait` right after the restore would
    // fail on a container that is still marked unhealthy.
    let becomes_healthy = async {
        while project.check().await.is_err() {
            sleep(POLL).await;
        }
    };
    if was_healthy && timeout(START_TIMEOUT, becomes_healthy).await.is_err() {
        berth_terminal::waiting("a container is not healthy yet; `berth doctor` names it");
    }
    Ok(())
}

/// In the container: waits until its main process has started a plane's servers again.
pub async fn wait_for_plane(state: &StateFolder, plane: &DnsLabel) -> anyhow::Result<()> {
    let servers = state.control_plane(plane);
    let probe = async || anyhow::Ok(Api::new(&servers.admin()?).await?.probe().await?);
    let answers = async {
        while !servers.is_running() || probe().await.is_err() {
            sleep(POLL).await;
        }
    };
    let late = format!("plane {plane} is restored, and has not started. See `docker compose logs plane`");
    timeout(START_TIMEOUT, answers).await.context(late)
}
