//! Finds the Compose project that a state folder leads to.

use std::process::Stdio;

use anyhow::{Context as _, ensure};
use berth_kube::Login;
use berth_model::Label;
use tokio::process::Command;

use crate::setup::Home;

/// A running Compose project.
pub struct Project {
    pub name: String,
    /// The platform plane's container.
    plane: String,
}

impl Project {
    /// `None` unless the folder holds only what Compose exports. The plane's published port tells the projects apart.
    pub async fn of(home: &Home) -> anyhow::Result<Option<Self>> {
        let kubeconfig = std::fs::read(home.kubeconfig(&Label::platform())).ok();
        let login = kubeconfig.and_then(|kubeconfig| Login::parse(&kubeconfig).ok());
        let address = login.as_ref().and_then(|login| login.server.strip_prefix("https://127.0.0.1:"));
        let (Some(port), None) = (address, home.read_settings()?) else { return Ok(None) };
        let format = "{{.ID}} {{.Label \"com.docker.compose.project\"}} {{.Ports}}";
        let listed = Command::new("docker")
            .args(["ps", "--filter", "label=com.docker.compose.service=plane", "--format", format])
            .stdin(Stdio::null())
            .output()
            .await
            .with_context(|| format!("{} is Compose's, and docker cannot be run", home.folder.display()))?;
        ensure!(listed.status.success(), "docker ps failed: {}", String::from_utf8_lossy(&listed.stderr).trim());
        let project = String::from_utf8_lossy(&listed.stdout).lines().find_map(|line| {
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
    #[expect(dead_code, reason = "backup and restore will use it")]
    pub fn berth(&self) -> Command {
        let mut command = Command::new("docker");
        command.args(["exec", "--interactive", &self.plane, "berth"]);
        command
    }
}
