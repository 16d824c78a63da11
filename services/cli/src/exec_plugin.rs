//! Both sides of kubectl's credential plugins: the kubeconfig's entry that runs `berth`, and what `berth` then prints.

use berth_model::Time;
use serde_json::{Value, json};

use crate::ui;

const API_VERSION: &str = "client.authentication.k8s.io/v1";

/// A kubeconfig's `user` that gets its token from this program, with these arguments.
pub fn user(arguments: &[String]) -> anyhow::Result<Value> {
    Ok(
        json!({"exec": {"apiVersion": API_VERSION, "command": std::env::current_exe()?, "args": arguments, "interactiveMode": "Never"}}),
    )
}

/// Prints a token as kubectl expects it.
pub fn print_token(token: &str, expires_at: Option<Time>) -> anyhow::Result<()> {
    let status = json!({"token": token, "expirationTimestamp": expires_at});
    ui::data(json!({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status}).to_string())
}
