//! Passes a command from the host on to the container `plane`.

use std::{fs::File, os::unix::process::CommandExt, process::Stdio};

use anyhow::Context as _;

use super::{HOST_FOLDER, Project, Services};
use crate::Home;

/// Replaces this process with the same command in the container, so that its output and exit status are the user's.
pub async fn this_command(home: &Home) -> anyhow::Result<()> {
    let project = Project::of(home).await?.context("the state folder is no longer Compose's")?;
    anyhow::ensure!(
        Services::exporting_to(home).await?.is_some_and(|services| services.project == project.name),
        "{} is not the BERTH_DIR of the project {}, or that runs an older Berth. \
         Set BERTH_DIR, or run `docker compose up --build --wait`",
        home.folder.display(),
        project.name
    );
    let mut command = std::process::Command::new("docker");
    command.args(["exec", "--interactive", &format!("--env={HOST_FOLDER}={}", home.folder.display())]);
    command.args([&project.plane, "berth"]).stdin(Stdio::null());
    let mut arguments = std::env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy();
        let (flag, value) = text.split_once('=').map_or((&*text, None), |(flag, value)| (flag, Some(value.into())));
        match flag {
            "--dir" => drop(value.or_else(|| arguments.next())),
            // The container cannot see the host's files, and a credential must stay off the command line.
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
