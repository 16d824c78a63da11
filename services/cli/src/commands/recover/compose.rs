//! Finds the Compose project that a state folder leads to.

use std::process::Stdio;

use anyhow::{Context as _, ensure};
use berth_bus::{Context, Role};
use berth_kube::Login;
use berth_model::Label;
use berth_provider::drivers::CONTAINER_PORT;
use tokio::process::Command;

use crate::{
    commands::container::{NATS_PORT, PLANE_HOST},
    setup::{Home, Settings},
};

const PROJECT: &str = "com.docker.compose.project";
const SERVICE: &str = "com.docker.compose.service";

/// A running Compose project.
#[derive(Default)]
pub struct Project {
    pub name: String,
    /// The platform plane's container.
    plane: String,
}

/// The lines of `docker ps --all` for the containers with a label.
async fn containers(label: &str, format: &str) -> anyhow::Result<Vec<String>> {
    let mut command = Command::new("docker");
    command.args(["ps", "--all", "--filter", &format!("label={label}"), "--format", format]).stdin(Stdio::null());
    let listed = command.output().await.context("the state folder is Compose's, and docker cannot be run")?;
    ensure!(listed.status.success(), "docker ps failed: {}", String::from_utf8_lossy(&listed.stderr).trim());
    Ok(String::from_utf8_lossy(&listed.stdout).lines().map(String::from).collect())
}

/// The plane's port on this host, if the folder holds only what Compose exports.
fn exported_port(home: &Home) -> Option<u16> {
    if ["settings.json", "planes", "clusters", "host-id"].iter().any(|own| home.folder.join(own).exists()) {
        return None;
    }
    let login = Login::parse(&std::fs::read(home.kubeconfig(&Label::platform())).ok()?).ok()?;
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
        format!("{}_clusters", self.name)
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

/// Whether this is the state folder inside Compose's container `plane`.
pub fn is_plane_container(home: &Home) -> bool {
    let url = home.control_plane(&Label::platform()).public_url();
    url.is_ok_and(|url| url == format!("https://{PLANE_HOST}:{CONTAINER_PORT}"))
        && home.read_settings().is_ok_and(|settings| settings.is_some_and(|own| own.listen.advertise.is_none()))
}

/// The watcher's way to the bus from that container, which does not mount the watcher's own file.
pub fn watcher_context(settings: &Settings) -> Context {
    let role = Role::Watcher(Label::platform());
    Context {
        url: format!("nats://nats:{NATS_PORT}"),
        user: role.user(),
        password: settings.password(&role).into(),
        inbox_prefix: role.inbox_prefix(),
        ..Context::default()
    }
}
