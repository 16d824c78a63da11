//! `berth import`.

use std::{path::PathBuf, time::Duration};

use anyhow::Context as _;
use berth_client::ImportOptions;
use berth_install::StateFolder;
use berth_kube::Resolved;
use berth_model::DnsLabel;

use crate::{client::connect_platform, ui};

/// Add an existing cluster, or replace its credentials
///
/// It becomes a Shared cluster. Deleting its Cluster removes only the objects that Berth created there. If the
/// kubeconfig's credential expires, or comes from a plugin, Berth creates its own service account in the cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth import prod-eu --kubeconfig prod-eu.kubeconfig --purpose shared
  kubectl config view --minify --flatten | berth import lab --kubeconfig - --label region=eu")]
pub struct Import {
    /// A name for the Cluster
    name: String,
    /// The cluster's admin kubeconfig, or - for stdin. Its files are read and its plugin is run here, once
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// Its context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// A purpose whose requests may be placed on it
    #[arg(long = "purpose", value_name = "PURPOSE")]
    purposes: Vec<String>,
    /// A label for the Cluster
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// The Cluster's namespace
    #[arg(short, long, default_value = "clusters")]
    namespace: DnsLabel,
    /// The platform plane's admin kubeconfig [default: the one in the state folder]
    #[arg(long, value_name = "FILE")]
    platform_kubeconfig: Option<PathBuf>,
    /// How long to wait for it to be Ready
    #[arg(long, default_value = "30s", value_parser = ui::parse_duration)]
    timeout: Duration,
}

fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    berth_model::Selector::check_label(key, value).map(|()| (key.into(), value.into()))
}

impl Import {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let folder = std::path::absolute(&self.kubeconfig)?.with_file_name("");
        let resolved = Resolved::read(&ui::read_input(&self.kubeconfig)?, &folder, self.context.as_deref())
            .await
            .with_context(|| self.kubeconfig.display().to_string())?;
        let platform = connect_platform(state, self.platform_kubeconfig.as_deref()).await?.with_timeout(self.timeout);
        let login = match resolved {
            Resolved::Lasting(login) => login,
            Resolved::Fleeting(target) => {
                ui::acting("this credential does not last, so Berth gets a service account of its own in kube-system");
                platform.create_admin_service_account(&target, &format!("{}/{}", self.namespace, self.name)).await?
            }
        };
        let mut options = ImportOptions::default();
        options.purposes = self.purposes;
        options.labels.extend(self.labels);
        let key = platform.import(&self.namespace, &self.name, &login, &options).await?;
        ui::done(format!("{key} is Ready"));
        Ok(())
    }
}
