//! `berth kubeconfig` and `berth credential`.

use anyhow::Context as _;
use berth_client::Grant;
use berth_install::StateFolder;
use berth_kube::Login;
use berth_model::{Reason, Time};
use serde::Serialize;

use crate::{client::RequestArgs, ui};

const EXEC_API: &str = "client.authentication.k8s.io/v1";

/// A kubeconfig's `user` that gets its token from a program.
#[derive(Serialize)]
struct ExecUser {
    exec: ExecConfig,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExecConfig {
    api_version: &'static str,
    command: std::path::PathBuf,
    args: Vec<String>,
    interactive_mode: &'static str,
}

/// What kubectl expects that program to print.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredential {
    api_version: &'static str,
    kind: &'static str,
    status: ExecCredentialStatus,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredentialStatus {
    token: String,
    expiration_timestamp: Option<Time>,
}

/// Print an AccessRequest's kubeconfig once it is granted, or get one for a space
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth kubeconfig mine > mine.kubeconfig\n  berth kubeconfig mine --exec > lasting.kubeconfig\n  berth kubeconfig space/shop > shop.kubeconfig"
)]
pub struct Kubeconfig {
    /// The AccessRequest's name, or space/NAME
    name: String,
    /// Get the token through `berth credential`, so that the file follows renewals and holds no secret
    #[arg(long)]
    exec: bool,
    #[command(flatten)]
    client: RequestArgs,
}

impl Kubeconfig {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let client = self.client.connect(state).await?;
        let Grant { request, kubeconfig, .. } = match self.name.split_once('/') {
            Some(("space" | "spaces", space)) => client.request_space_access(space).await?,
            _ => client.wait_for_access(&self.name).await?,
        };
        if request.status.reason() == Reason::SimulatedNodes {
            ui::done(format!("granted {}", request.status.message()));
        }
        if !self.exec || request.spec.oidc.is_some() {
            return ui::data(kubeconfig);
        }
        let mut args = vec![
            "credential".into(),
            request.key.name().into(),
            format!("--namespace={}", request.key.namespace()),
            "--timeout=15s".into(),
        ];
        args.extend(self.client.to_flags(state, &client)?);
        let exec =
            ExecConfig { api_version: EXEC_API, command: std::env::current_exe()?, args, interactive_mode: "Never" };
        let user = serde_json::to_value(ExecUser { exec })?;
        ui::data(Login::parse(kubeconfig.as_bytes())?.to_yaml_as("cluster", "cluster", (request.key.name(), user)))
    }
}

/// Print an AccessRequest's current token for kubectl, as an exec plugin
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth credential mine")]
pub struct Credential {
    /// The AccessRequest's name
    name: String,
    #[command(flatten)]
    client: RequestArgs,
}

impl Credential {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let Grant { request, kubeconfig, .. } = self.client.connect(state).await?.wait_for_access(&self.name).await?;
        let token = Login::parse(kubeconfig.as_bytes())?.token.context("the request's kubeconfig has no token")?;
        let status = ExecCredentialStatus { token, expiration_timestamp: request.status.detail.token_expires_at };
        ui::data(serde_json::to_string(&ExecCredential { api_version: EXEC_API, kind: "ExecCredential", status })?)
    }
}
