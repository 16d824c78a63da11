//! Forwards a command from the host to the container `plane`, which has the state folder.

use std::{fs::File, os::unix::process::CommandExt, process::Stdio};

use anyhow::Context as _;

use super::{
    export,
    project::{Project, Services},
};
use crate::state::{
    StateFolder,
    location::{HOST_FOLDER, is_plane_container},
};

/// Runs a command that changes the state folder, in the place where that folder is.
///
/// On a host whose installation Compose runs, `command` is never polled. Instead, `berth` is run in the container
/// `plane` with the same arguments, and there this function runs `command` and then updates the copies on the host.
pub async fn administer(state: &StateFolder, command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    if Project::is_exported_to(state) {
        return exec_in_container(state).await;
    }
    command.await?;
    if is_plane_container() { export::refresh(state).await } else { Ok(()) }
}

/// Replaces this process with the same command in the container, so that its output and exit status are the user's.
async fn exec_in_container(state: &StateFolder) -> anyhow::Result<()> {
    let project = Project::of(state).await?.context("the state folder is no longer Compose's")?;
    anyhow::ensure!(
        Services::exporting_to(state).await?.is_some_and(|services| services.project == project.name),
        "{} is not the BERTH_DIR of the project {}, or that runs an older Berth. \
         Set BERTH_DIR, or run `docker compose up --build --wait`",
        state.path.display(),
        project.name
    );
    let mut command = std::process::Command::new("docker");
    command.args(["exec", "--interactive", &format!("--env={HOST_FOLDER}={}", state.path.display())]);
    command.args([&project.plane, "berth"]).stdin(Stdio::null());
    let mut arguments = std::env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy();
        let (flag, value) = text.split_once('=').map_or((&*text, None), |(flag, value)| (flag, Some(value.into())));
        match flag {
            // The host's path means nothing in the container, which has its own BERTH_DIR.
            "--dir" => drop(value.or_else(|| arguments.next())),
            // Pass the file on stdin: the container cannot see the host's files, and anyone can read a command line.
            "--kubeconfig" => {
                let path = value.or_else(|| arguments.next()).unwrap_or_default();
                let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
                command.arg("--kubeconfig=/dev/stdin").stdin(file);
            }
            _ => _ = command.arg(&argument),
        }
    }
    Err(command.exec()).context("cannot run docker")
}
