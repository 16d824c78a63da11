//! Both sides of kubectl's credential plugins: the kubeconfig's entry that runs `berth`, and what `berth` then prints.

use berth_kube::{ExecInteractiveMode, ExecPlugin};
use berth_model::{Time, json::to_text};
use serde::Serialize;

use crate::ui;

const API_VERSION: &str = "client.authentication.k8s.io/v1";

/// The `exec` entry of a kubeconfig, which gets a token by running this program with these arguments.
pub fn with_arguments(arguments: &[String]) -> anyhow::Result<ExecPlugin> {
    Ok(ExecPlugin {
        api_version: Some(API_VERSION.into()),
        command: Some(std::env::current_exe()?.to_string_lossy().into()),
        args: Some(arguments.into()),
        interactive_mode: Some(ExecInteractiveMode::Never),
        ..ExecPlugin::default()
    })
}

/// What an exec plugin prints. `k8s-openapi` has no type for it, and kube's is private.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredential<'a> {
    api_version: &'a str,
    kind: &'a str,
    status: ExecCredentialStatus<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredentialStatus<'a> {
    token: &'a str,
    expiration_timestamp: Option<Time>,
}

/// Prints a token as kubectl expects it.
pub fn print_token(token: &str, expires_at: Option<Time>) -> anyhow::Result<()> {
    let status = ExecCredentialStatus { token, expiration_timestamp: expires_at };
    ui::data(to_text(ExecCredential { api_version: API_VERSION, kind: "ExecCredential", status }))
}
