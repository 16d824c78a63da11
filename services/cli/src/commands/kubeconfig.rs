//! `berth kubeconfig` and `berth credential`.

use anyhow::Context as _;
use berth_kube::Login;
use berth_model::Reason;
use serde_json::json;

use super::lease::{Lease, LeaseArgs};
use crate::ui;
use berth_install::Home;

const EXEC_API: &str = "client.authentication.k8s.io/v1";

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
    lease: LeaseArgs,
}

impl Kubeconfig {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let mut lease = match self.name.split_once('/') {
            Some(("space" | "spaces", space)) => Lease::enter(home, &self.lease, space).await?,
            _ => Lease::open(home, &self.lease, &self.name).await?,
        };
        let (request, kubeconfig) = lease.await_grant().await?;
        if request.status.reason() == Reason::SimulatedNodes {
            ui::done(format!("granted {}", request.status.message()));
        }
        if !self.exec || request.spec.oidc.is_some() {
            return ui::data(kubeconfig);
        }
        let own = [
            "credential".into(),
            request.key.name().into(),
            format!("--namespace={}", request.key.namespace()),
            "--timeout=15s".into(),
        ];
        let arguments: Vec<String> = own.into_iter().chain(lease.client.flags.clone()).collect();
        let user = json!({"exec": {"apiVersion": EXEC_API, "command": std::env::current_exe()?, "args": arguments, "interactiveMode": "Never"}});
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
    lease: LeaseArgs,
}

impl Credential {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let (request, kubeconfig) = Lease::open(home, &self.lease, &self.name).await?.await_grant().await?;
        let token = Login::parse(kubeconfig.as_bytes())?.token.context("the request's kubeconfig has no token")?;
        ui::data(json!({"apiVersion": EXEC_API, "kind": "ExecCredential", "status": {"token": token, "expirationTimestamp": request.status.detail.token_expires_at}}).to_string())
    }
}
