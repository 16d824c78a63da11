//! `berth cordon`, `berth drain` and `berth uncordon`.

use std::path::PathBuf;

use berth_install::StateFolder;
use berth_model::DnsLabel;

use crate::{client::connect_platform, ui};

#[derive(clap::Args)]
pub struct Cordon {
    /// The Cluster, as NAME or NAMESPACE/NAME
    cluster: String,
    /// Its namespace [default: the one that has a Cluster of this name]
    #[arg(short, long)]
    namespace: Option<DnsLabel>,
    /// The platform plane's admin kubeconfig [default: the one in the state folder]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Cordon {
    fn name(&self) -> String {
        match &self.namespace {
            Some(namespace) if !self.cluster.contains('/') => format!("{namespace}/{}", self.cluster),
            _ => self.cluster.clone(),
        }
    }

    pub async fn drain(self, state: &StateFolder) -> anyhow::Result<()> {
        let (key, left) = connect_platform(state, self.kubeconfig.as_deref()).await?.drain(&self.name()).await?;
        if left.is_empty() {
            ui::done(format!("{key} is empty, and is being removed"));
            return Ok(());
        }
        ui::done(format!("{key} gets no new tenants, and is removed when these are gone:"));
        ui::data(ui::printable(left.join("\n")))
    }

    pub async fn run(self, state: &StateFolder, cordoned: bool) -> anyhow::Result<()> {
        let cluster = self.name();
        let key = connect_platform(state, self.kubeconfig.as_deref()).await?.set_cordoned(&cluster, cordoned).await?;
        ui::done(format!(
            "{key} {}",
            if cordoned { "gets no new tenants; those that it has stay" } else { "is open to new tenants" }
        ));
        Ok(())
    }
}
