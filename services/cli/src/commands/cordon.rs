//! `berth cordon` and `berth uncordon`.

use std::path::PathBuf;

use anyhow::{Context as _, bail};
use berth_kube::Resource;
use berth_model::{DnsLabel, Key, Kind, well_known};
use serde_json::json;

use crate::ui;
use berth_install::Home;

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
    pub async fn run(self, home: &Home, cordoned: bool) -> anyhow::Result<()> {
        let api = home.admin(&DnsLabel::platform(), self.kubeconfig.as_deref()).await?;
        let (namespace, name) =
            self.cluster.split_once('/').unwrap_or((self.namespace.as_deref().unwrap_or_default(), &self.cluster));
        let clusters = api.list(&Resource::from(Kind::Cluster).within(namespace)).await?;
        let namespaces: Vec<&str> = clusters
            .iter()
            .filter(|cluster| cluster["metadata"]["name"] == name)
            .filter_map(|cluster| cluster["metadata"]["namespace"].as_str())
            .collect();
        if namespaces.len() > 1 {
            bail!("a Cluster named {name} is in each of {}. Name one as NAMESPACE/NAME", namespaces.join(", "));
        }
        let key = Key::platform(
            Kind::Cluster,
            namespaces.first().with_context(|| format!("there is no Cluster named {}", self.cluster))?,
            name,
        )?;
        let marks = json!({"labels": {well_known::CORDONED: cordoned.then_some("true")}, "annotations": {well_known::CORDONED: null}});
        api.merge(&(&key).into(), &json!({"metadata": marks})).await?;
        ui::done(format!(
            "{key} {}",
            if cordoned { "gets no new tenants; those that it has stay" } else { "is open to new tenants" }
        ));
        Ok(())
    }
}
