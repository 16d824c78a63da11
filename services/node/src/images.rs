//! Puts images into the node's containerd.

use std::{
    collections::HashMap,
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context as _, ensure};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::shell;

pub(crate) const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
/// How long an import waits for the next part of its archive before it is aborted. Without a timeout, the `ctr` process
/// would wait for ever if the sender was killed.
const PART_TIMEOUT: Duration = Duration::from_secs(900);

pub(crate) fn import_command() -> Command {
    let mut command = Command::new("ctr");
    // Import only this platform. With Docker's containerd image store, `docker save` lists every platform in the index,
    // but includes the layers of only the host's.
    command.args(["--namespace=k8s.io", "images", "import", &format!("--platform=linux/{ARCHITECTURE}"), "-"]);
    command
}

/// In a cluster started from a snapshot, imports the snapshot's images. Call it before starting the kubelet, which
/// would otherwise try to pull them.
pub(crate) async fn import_for_fork() -> anyhow::Result<()> {
    let file = std::path::Path::new("/var").join(berth_host::container::FORK_IMAGES);
    if file.exists() {
        shell::run(Command::new("ctr").args(["--namespace=k8s.io", "images", "import"]).arg(&file), b"").await?;
    }
    berth_host::files::remove(&file)
}

/// The `ctr images import` processes that are waiting for the next part of their archive, keyed by the upload's name
/// and the number of that part.
#[derive(Default)]
pub(crate) struct Imports(Mutex<HashMap<(String, u64), Child>>);

impl Imports {
    fn waiting(&self) -> MutexGuard<'_, HashMap<(String, u64), Child>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes one part of an image archive to its import process. An empty part marks the end of the archive, and that
    /// call returns only when the images can be used.
    pub async fn add_part(self: Arc<Self>, upload: String, number: u64, part: &[u8]) -> anyhow::Result<()> {
        let mut import = match number {
            0 => import_command()
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .kill_on_drop(true)
                .spawn()?,
            _ => self
                .waiting()
                .remove(&(upload.clone(), number))
                .context("the node has restarted meanwhile. Try again")?,
        };
        if let Some(input) = import.stdin.as_mut() {
            // Ignore a write error. It means that `ctr` has exited, and the call for the last part returns its error
            // message.
            let _ = input.write_all(part).await;
        }
        if part.is_empty() {
            let output = import.wait_with_output().await?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
            return Ok(());
        }
        let next = (upload, number + 1);
        self.waiting().insert(next.clone(), import);
        tokio::spawn(async move {
            tokio::time::sleep(PART_TIMEOUT).await;
            self.waiting().remove(&next);
        });
        Ok(())
    }
}
