//! `berth login`, `berth logout` and `berth whoami`.

use std::path::PathBuf;

use anyhow::Context as _;
use berth_install::StateFolder;
use berth_kube::Api;
use berth_login::{Folder, Issuer, PipelineToken, Session};
use berth_model::{DnsLabel, well_known};
use serde::Serialize;

use crate::{
    client::ClientArgs,
    exec_plugin,
    ui::{self, Output},
};

/// Log in to a plane through your company's OIDC issuer, or with a pipeline's own token
///
/// Later commands then act as you, and refresh the login by themselves. The kubeconfig whose path is printed does the
/// same for kubectl.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth login --server https://berth.example.com:6443 --certificate-authority ca.crt --namespace payments
  berth login --device
  berth login --server https://berth.example.com:6443 --github-actions --namespace ci", group = clap::ArgGroup::new("flow"))]
pub struct Login {
    /// The plane's URL [default: that of the last login, or of the state folder's kubeconfig]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// The plane's certificate authority [default: the system's]
    #[arg(long, value_name = "FILE", requires = "server")]
    certificate_authority: Option<PathBuf>,
    /// The namespace of your requests
    #[arg(short, long)]
    namespace: Option<DnsLabel>,
    /// The issuer [default: the first that the plane names]
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// Berth's client id there [default: the one that the plane names]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Its secret, if the issuer wants one
    #[arg(long, env = "BERTH_CLIENT_SECRET", hide_env_values = true, value_name = "SECRET")]
    client_secret: Option<String>,
    /// A further scope to ask for
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
    /// The port on 127.0.0.1 that the browser is redirected to [default: a free one]
    #[arg(long, value_name = "N", group = "flow")]
    port: Option<u16>,
    /// Show a code to enter on another device, in place of opening a browser
    #[arg(long, group = "flow")]
    device: bool,
    /// Take the token from this file, each time that one is needed
    #[arg(long, value_name = "FILE", group = "flow")]
    token_file: Option<PathBuf>,
    /// Take the token from this environment variable, as GitLab's id_tokens set it
    #[arg(long, value_name = "NAME", group = "flow")]
    token_env: Option<String>,
    /// Ask GitHub Actions for the job's token, whose audience is --client-id, or else berth
    #[arg(long, group = "flow")]
    github_actions: bool,
}

impl Login {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let folder = Folder::within(&state.path);
        let plane = self.plane(state, &folder).await?;
        let mut session = match self.pipeline_token()? {
            Some(token) => Session::of_pipeline(token),
            None => {
                let mut issuer = Issuer::trusted_by(&plane, self.issuer.as_deref()).await?;
                issuer.audiences.splice(..0, self.client_id);
                (issuer.client_secret, issuer.scopes) = (self.client_secret, self.scopes);
                if self.device {
                    Session::with_device_code(issuer).await?
                } else {
                    Session::with_browser(issuer, self.port.unwrap_or(0)).await?
                }
            }
        };
        let user = session.user_at(&plane).await?;
        let plugin = exec_plugin::with_arguments(&["login-token".into(), format!("--dir={}", state.path.display())])?;
        folder.save(&session, &plane.to_yaml_with_plugin("berth", "berth", "berth", plugin))?;
        ui::done(format!("logged in as {user}. For kubectl, use this kubeconfig:"));
        ui::data(folder.kubeconfig().to_string_lossy())
    }

    /// Returns the settings for connecting to the plane (server, certificate authority, proxy and namespace), without
    /// credentials.
    async fn plane(&self, state: &StateFolder, folder: &Folder) -> anyhow::Result<berth_kube::Login> {
        let mut plane = match &self.server {
            Some(server) => {
                anyhow::ensure!(server.starts_with("https://"), "--server must start with https://");
                let ca = self
                    .certificate_authority
                    .as_deref()
                    .map(|file| anyhow::Ok(String::from_utf8(ui::read_input(file)?)?))
                    .transpose()?;
                berth_kube::Login { server: server.trim_end_matches('/').into(), ca, ..Default::default() }
            }
            None => {
                let file = [folder.kubeconfig(), state.kubeconfig(&DnsLabel::platform())]
                    .into_iter()
                    .find(|file| file.exists());
                berth_kube::Login::parse_server(&ui::read_input(
                    &file.context("say which plane to log in to, with --server")?,
                )?)?
            }
        };
        plane.proxy = plane.proxy_from_environment();
        plane.namespace = self.namespace.as_ref().map(DnsLabel::to_string).or(plane.namespace);
        Api::new(&plane).await.context("cannot use that server or certificate authority")?;
        Ok(plane)
    }

    fn pipeline_token(&self) -> anyhow::Result<Option<PipelineToken>> {
        let file = self.token_file.as_ref().map(std::path::absolute).transpose()?.map(PipelineToken::File);
        let github =
            self.github_actions.then(|| PipelineToken::GitHub(self.client_id.clone().unwrap_or("berth".into())));
        Ok(file.or(self.token_env.clone().map(PipelineToken::Variable)).or(github))
    }
}

/// Forgets the login.
pub fn logout(state: &StateFolder) -> anyhow::Result<()> {
    ui::done(if Folder::within(&state.path).remove()? {
        "logged out. Your requests stay"
    } else {
        "nobody was logged in"
    });
    Ok(())
}

/// Prints the login's token. The login's kubeconfig runs this as its exec plugin.
pub async fn print_token(state: &StateFolder) -> anyhow::Result<()> {
    let token = Folder::within(&state.path).token().await?;
    exec_plugin::print_token(&token, berth_kube::token_expiry(&token))
}

/// Show your user name, groups and namespace
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth whoami\n  berth whoami --bus payments.json -o json")]
pub struct Whoami {
    /// The form of the answer
    #[arg(short, long, default_value = "text")]
    output: Output,
    #[command(flatten)]
    client: ClientArgs,
}

impl Whoami {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let client = self.client.connect(state).await?;
        let (name, groups) = (client.user().await?, client.groups().await?);
        let (user, namespace) = (well_known::person(&name), client.namespace());
        match self.output {
            Output::Json => ui::json(Identity { user, groups: &groups, namespace }),
            Output::Text => ui::data(ui::table(&[
                ["USER", "GROUPS", "NAMESPACE"].map(String::from),
                [user, &groups.join(","), namespace].map(ui::cell),
            ])),
        }
    }
}

/// What `berth whoami --output json` prints.
#[derive(Serialize)]
struct Identity<'a> {
    user: &'a str,
    groups: &'a [String],
    namespace: &'a str,
}
