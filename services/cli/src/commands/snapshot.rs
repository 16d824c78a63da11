//! `berth snapshot`.

use std::time::Duration;

use berth_install::StateFolder;

use crate::{client::RequestArgs, ui};

/// Save a request's cluster, so that others can start from it
///
/// It saves the objects, Secrets too, and the nodes' images and volumes. Anyone who may make requests in the namespace
/// can start a cluster from it. Only the drivers local and docker can do this.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  berth snapshot mine --name prepared
  berth run --purpose dev --snapshot prepared -- make e2e
  berth snapshot --delete --name prepared")]
pub struct Snapshot {
    /// The request's name
    #[arg(required_unless_present = "delete")]
    request: Option<String>,
    /// A name for the snapshot
    #[arg(long)]
    name: String,
    /// Delete it this long after its creation [default: 7d]
    #[arg(long, value_parser = ui::parse_duration)]
    ttl: Option<Duration>,
    /// Delete the snapshot and its data. The clusters that started from it keep running
    #[arg(long, conflicts_with_all = ["request", "ttl"])]
    delete: bool,
    #[command(flatten)]
    client: RequestArgs,
}

impl Snapshot {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let (name, client) = (&self.name, self.client.connect(state).await?);
        match &self.request {
            Some(request) => {
                let status = client.snapshot(request, name, self.ttl).await?.status.detail;
                let end = status
                    .expires_at
                    .map(|end| format!(", kept until {}", end.format("%F %H:%M UTC")))
                    .unwrap_or_default();
                ui::done(format!("saved {name}: {:.1} MB{end}", status.size.unwrap_or_default() as f64 / 1e6));
            }
            None if client.delete_snapshot(name).await? => ui::done(format!("deleted {name}")),
            None => {
                ui::waiting(format!("nothing to delete: there is no ClusterSnapshot {}/{name}", client.namespace()))
            }
        }
        Ok(())
    }
}
