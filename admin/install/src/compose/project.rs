//! Finds, from the host, the Compose project that exports its credentials to a given BERTH_DIR.

use std::{path::Path, process::Stdio};

use anyhow::{Context as _, ensure};
use berth_kube::Login;
use berth_model::DnsLabel;
use tokio::process::Command;

use super::{export, network::PLANE_HOST};
use crate::state::StateFolder;

/// Compose's label on a container, volume or network: its project.
pub(super) const PROJECT: &str = "com.docker.compose.project";
/// Compose's label on a container: its service.
pub(super) const SERVICE: &str = "com.docker.compose.service";
/// Label on the container `plane`: BERTH_DIR, which may be relative to the project's folder.
const FOLDER: &str = "dev.berth.dir";

/// A running Compose project.
#[derive(Default)]
pub struct Project {
    /// The project's name.
    pub name: String,
    /// The id of the container `plane`.
    pub(super) plane: String,
}

/// Runs `docker`, and returns its output. A client library would ignore the user's Docker context, and so might reach
/// another engine than Compose did.
async fn docker(arguments: &[&str]) -> anyhow::Result<String> {
    let output = Command::new("docker").args(arguments).stdin(Stdio::null()).output().await;
    let output = output.context("the state folder is Compose's, and docker cannot be run")?;
    ensure!(
        output.status.success(),
        "docker {} failed: {}",
        arguments[0],
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// The lines of `docker ps --all` for the containers with a label.
async fn containers(label: &str, format: &str) -> anyhow::Result<Vec<String>> {
    let listed = docker(&["ps", "--all", "--filter", &format!("label={label}"), "--format", format]).await?;
    Ok(listed.lines().map(String::from).collect())
}

/// The network that a project's clusters are on.
pub(super) fn clusters_network(project: &str) -> String {
    format!("{project}_clusters")
}

/// The plane's port on this host, if the folder is Compose's BERTH_DIR.
fn exported_port(state: &StateFolder) -> Option<u16> {
    let has = |name| state.path.join(name).exists();
    // Make sure that the folder does not belong to `berth up`. `clusters` and `host-id` alone do not prove that it
    // does, because a worker on the host may keep them in Compose's BERTH_DIR. So they count only if Compose's
    // `exported.json` is missing.
    if has("settings.json") || has("planes/platform") || !has(export::INDEX) && (has("clusters") || has("host-id")) {
        return None;
    }
    let login = Login::parse(&std::fs::read(state.kubeconfig(&DnsLabel::platform())).ok()?).ok()?;
    login.server.strip_prefix("https://127.0.0.1:")?.parse().ok()
}

impl Project {
    /// Whether the folder is a Compose project's BERTH_DIR. This reads only files, and does not ask Docker.
    pub fn is_exported_to(state: &StateFolder) -> bool {
        exported_port(state).is_some()
    }

    /// The running project that publishes the port in the folder's kubeconfig. `None` if the folder is not Compose's.
    pub async fn of(state: &StateFolder) -> anyhow::Result<Option<Self>> {
        let Some(port) = exported_port(state) else { return Ok(None) };
        let format = format!("{{{{.ID}}}} {{{{.Label \"{PROJECT}\"}}}} {{{{.Ports}}}}");
        let project = containers(&format!("{SERVICE}={PLANE_HOST}"), &format).await?.iter().find_map(|line| {
            let mut words = line.contains(&format!(":{port}->")).then(|| line.split(' '))?;
            Some(Self { plane: words.next()?.into(), name: words.next()?.into() })
        });
        project.map(Some).with_context(|| {
            format!(
                "{} is Compose's, and no plane's container runs on port {port}. Run `docker compose up --wait`",
                state.path.display()
            )
        })
    }

    /// The network that the project's clusters are on.
    pub fn clusters_network(&self) -> String {
        clusters_network(&self.name)
    }

    /// A command that runs `berth` in the container `plane`.
    pub fn berth(&self) -> Command {
        let mut command = Command::new("docker");
        command.args(["exec", "--interactive", &self.plane, "berth"]);
        command
    }

    /// Says how many containers run. It fails if one that should run is stopped or unhealthy.
    pub async fn check(&self) -> anyhow::Result<String> {
        let format = format!("{{{{.Label \"{SERVICE}\"}}}} is {{{{.Status}}}}");
        let mut all = containers(&format!("{PROJECT}={}", self.name), &format).await?;
        all.retain(|line| !line.starts_with("setup "));
        let is_healthy =
            |line: &&str| line.contains(" is Up ") && !line.contains("unhealthy") && !line.contains("Paused");
        let unhealthy: Vec<&str> = all.iter().map(String::as_str).filter(|line| !is_healthy(line)).collect();
        ensure!(unhealthy.is_empty(), "{}", unhealthy.join(", "));
        Ok(format!("{} of the project {} run", all.len(), self.name))
    }
}

/// The containers, running or not, of the project whose BERTH_DIR is a given folder.
///
/// They are found by a label, not by a port as in [`Project::of`]. A folder that is left from a removed project can
/// name the same port as another project, and `berth down --purge` in that folder must not remove the other project.
pub struct Services {
    pub(super) project: String,
}

impl Services {
    /// `None` if no container has this folder as its BERTH_DIR.
    pub async fn exporting_to(state: &StateFolder) -> anyhow::Result<Option<Self>> {
        let labels = [PROJECT, "com.docker.compose.project.working_dir", FOLDER];
        let format = labels.map(|label| format!("{{{{.Label \"{label}\"}}}}")).join("\t");
        let folder = state.path.canonicalize()?;
        Ok(containers(FOLDER, &format).await?.iter().find_map(|line| {
            let [project, working_dir, berth_dir] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
            (Path::new(working_dir).join(berth_dir).canonicalize().ok()? == folder)
                .then(|| Self { project: project.into() })
        }))
    }

    /// Stops the containers. Their volumes, and the clusters, stay.
    pub async fn stop(&self) -> anyhow::Result<()> {
        docker(&["compose", "--project-name", &self.project, "stop"]).await.map(drop)
    }

    /// Removes the project and its clusters. The purge runs in a child process, so that `DOCKER_HOST` can be set to
    /// point its Docker client library at the engine of the user's Docker context.
    pub async fn purge(&self, state: &StateFolder) -> anyhow::Result<()> {
        let engine = docker(&["context", "inspect", "--format={{.Endpoints.docker.Host}}"]).await?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["container", "purge", "--yes", "--project", &self.project, "--export"]).arg(&state.path);
        let status = command.env("DOCKER_HOST", engine.trim()).status().await?;
        ensure!(status.success(), "the purge is not complete. `docker compose run --rm purge --yes` goes on with it");
        // This fails if the folder still holds files that are not Berth's, and then it should stay.
        let _ = std::fs::remove_dir(&state.path);
        Ok(())
    }
}
