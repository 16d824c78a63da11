//! Runs the short commands that set a node up.

use std::process::Stdio;

use anyhow::{Context as _, ensure};
use tokio::{io::AsyncWriteExt, process::Command};

/// Runs a command with this input, and returns its output. If it fails, the error quotes its stderr.
pub(crate) async fn run(command: &mut Command, input: &[u8]) -> anyhow::Result<Vec<u8>> {
    let program = command.as_std().get_program().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    if let Some(mut stdin) = child.stdin.take() {
        // Ignore a broken pipe. It means that the command has failed, and the command's own error message is more
        // useful.
        let _ = stdin.write_all(input).await;
    }
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}
