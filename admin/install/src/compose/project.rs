//! Finds the Compose project that a state folder leads to.

use std::{path::Path, process::Stdio};

use anyhow::{Context as _, ensure};
use berth_kube::Login;
use berth_model::DnsLabel;
use tokio::process::Command;

use super::{PLANE_HOST, export};
use crate::Home;

pub(super) const PROJECT: &str = "com.docker.compose.project";
pub(super) const SERVICE: &str = "com.docker.compose.service";
/// Label on the container `plane`: BERTH_DIR, which may be relative to the project's folder.
const FOLDER: &str = "dev.berth.dir";

/// A running Compose project.
#[derive(Default)]
pub struct Project {
    pub name: String,
    /// The platform plane's container.
    pub(super) plane: String,
}

/// What a command of `docker` prints. Unlike a client library, that follows the user's Docker context.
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
fn exported_port(home: &Home) -> Option<u16> {
    let has = |name| home.folder.join(name).exists();
    // The workers of a further group may keep their clusters beside Compose's files.
    if has("settings.json") || has("planes/platform") || !has(export::INDEX) && (has("clusters") || has("host-id")) {
        return None;
    }
    let login = Login::parse(&std::fs::read(home.kubeconfig(&DnsLabel::platform())).ok()?).ok()?;
    login.server.strip_prefix("https://127.0.0.1:")?.parse().ok()
}

impl Project {
    pub fn is_exported_to(home: &Home) -> bool {
        exported_port(home).is_some()
    }

    /// `None` unless the folder is Compose's. The plane's published port tells the projects apart.
    pub async fn of(home: &Home) -> anyhow::Result<Option<Self>> {
        let Some(port) = exported_port(home) else { return Ok(None) };
        let format = format!("{{{{.ID}}}} {{{{.Label \"{PROJECT}\"}}}} {{{{.Ports}}}}");
        let project = containers(&format!("{SERVICE}={PLANE_HOST}"), &format).await?.iter().find_map(|line| {
            let mut words = line.contains(&format!(":{port}->")).then(|| line.split(' '))?;
            Some(Self { plane: words.next()?.into(), name: words.next()?.into() })
        });
        project.map(Some).with_context(|| {
            format!(
                "{} is Compose's, and no plane's container runs on port {port}. Run `docker compose up --wait`",
                home.folder.display()
            )
        })
    }

    /// The network that the project's clusters are on.
    pub fn clusters_network(&self) -> String {
        clusters_network(&self.name)
    }

    /// `berth` in the plane's container.
    pub fn berth(&self) -> Command {
        let mut command = Command::new("docker");
        command.args(["exec", "--interactive", &self.plane, "berth"]);
        command
    }

    /// Fails if a container that should run is stopped or unhealthy.
    pub async fn check(&self) -> anyhow::Result<String> {
        let format = format!("{{{{.Label \"{SERVICE}\"}}}} is {{{{.Status}}}}");
        let mut all = containers(&format!("{PROJECT}={}", self.name), &format).await?;
        all.retain(|line| !line.starts_with("setup "));
        let is_well = |line: &&str| line.contains(" is Up ") && !line.contains("unhealthy") && !line.contains("Paused");
        let ill: Vec<&str> = all.iter().map(String::as_str).filter(|line| !is_well(line)).collect();
        ensure!(ill.is_empty(), "{}", ill.join(", "));
        Ok(format!("{} of the project {} run", all.len(), self.name))
    }
}

/// The containers, running or not, of the project whose BERTH_DIR is a given folder.
///
/// A port would not do here: a folder that is left from a removed project has the same one as today's project.
pub struct Services {
    pub(super) project: String,
}

impl Services {
    pub async fn exporting_to(home: &Home) -> anyhow::Result<Option<Self>> {
        let labels = [PROJECT, "com.docker.compose.project.working_dir", FOLDER];
        let format = labels.map(|label| format!("{{{{.Label \"{label}\"}}}}")).join("\t");
        let folder = home.folder.canonicalize()?;
        Ok(containers(FOLDER, &format).await?.iter().find_map(|line| {
            let [project, base, own] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
            (Path::new(base).join(own).canonicalize().ok()? == folder).then(|| Self { project: project.into() })
        }))
    }

    pub async fn stop(&self) -> anyhow::Result<()> {
        docker(&["compose", "--project-name", &self.project, "stop"]).await.map(drop)
    }

    /// Runs the purge in a process of its own, whose client library is told the engine of the user's Docker context.
    pub async fn purge(&self, home: &Home) -> anyhow::Result<()> {
        let engine = docker(&["context", "inspect", "--format={{.Endpoints.docker.Host}}"]).await?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["container", "purge", "--yes", "--project", &self.project, "--export"]).arg(&home.folder);
        let status = command.env("DOCKER_HOST", engine.trim()).status().await?;
        ensure!(status.success(), "the purge is not complete. `docker compose run --rm purge --yes` goes on with it");
        // This fails, rightly, if anything of the operator's is left in it.
        let _ = std::fs::remove_dir(&home.folder);
        Ok(())
    }
}
