//! `berth kubeconfig` and `berth credential`.

use anyhow::Context as _;
use berth_client::Grant;
use berth_install::StateFolder;
use berth_kube::Login;
use berth_model::{Reason, names};

use crate::{client::RequestArgs, exec_plugin, merge, ui};

/// Print an AccessRequest's kubeconfig once it is granted, or get one for a space
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth kubeconfig mine > mine.kubeconfig\n  berth kubeconfig mine --exec > lasting.kubeconfig\n  berth kubeconfig space/shop > shop.kubeconfig"
)]
pub struct Kubeconfig {
    /// The AccessRequest's name, or space/NAME
    name: String,
    /// Get the token through `berth credential`, so that the file holds no secret and keeps working when the token is
    /// renewed
    #[arg(long)]
    exec: bool,
    /// Add its context to your own kubeconfig, in place of printing it
    #[arg(long)]
    merge: bool,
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
        let (name, client) = (request.key.name(), client.with_namespace(request.key.namespace()));
        let deliver =
            |kubeconfig: String| if self.merge { merge::add(&client, name, &kubeconfig) } else { ui::data(kubeconfig) };
        if !self.exec || request.spec.oidc.is_some() {
            return deliver(kubeconfig);
        }
        let mut args = vec![
            "credential".into(),
            request.key.name().into(),
            format!("--namespace={}", request.key.namespace()),
            "--timeout=15s".into(),
        ];
        args.extend(self.client.to_flags(state, &client)?);
        let context = names::context(client.plane(), client.namespace(), name);
        deliver(Login::parse_with_proxy(kubeconfig.as_bytes())?.to_yaml_with_plugin(
            &context,
            &context,
            &context,
            exec_plugin::with_arguments(&args)?,
        ))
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
        let token =
            Login::parse_with_proxy(kubeconfig.as_bytes())?.token.context("the request's kubeconfig has no token")?;
        exec_plugin::print_token(&token, request.status.detail.token_expires_at)
    }
}
