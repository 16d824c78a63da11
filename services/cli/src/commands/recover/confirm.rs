//! `berth confirm`.

use anyhow::ensure;
use berth_model::{brake, kinds::Cluster};
use serde_json::json;

use super::operator::{Named, Operator, OperatorArgs};
use crate::ui;
use berth_install::Home;

/// Let the destruction of deleted clusters go ahead that the brake holds
///
/// Without a cluster or --all, it lists them. To keep one, run `berth force-delete` on it and adopt the stray.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth confirm\n  berth confirm cluster/prod-eu\n  berth confirm --all --reason 'the move is done'"
)]
pub struct Confirm {
    /// cluster/NAME
    #[arg(conflicts_with = "all")]
    clusters: Vec<Named>,
    /// Every cluster that the brake holds now
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    operator: OperatorArgs,
}

impl Confirm {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let operator = Operator::new(home, self.operator).await?;
        let mut clusters: Vec<Cluster> = Vec::new();
        for named in &self.clusters {
            let cluster: Cluster = operator.find(named).await?;
            ensure!(cluster.meta.is_deleting(), "{} is not being deleted, so there is nothing to confirm", cluster.key);
            clusters.push(cluster);
        }
        if self.clusters.is_empty() {
            clusters = operator.list(operator.namespace()).await?;
            clusters.retain(|cluster| cluster.status.reason() == brake::BRAKED);
            if clusters.is_empty() {
                ui::done("the brake holds no cluster");
            } else if !self.all {
                let line = |cluster: &Cluster| format!("cluster/{}/{}", cluster.key.namespace(), cluster.key.name());
                return ui::data(clusters.iter().map(line).collect::<Vec<_>>().join("\n"));
            }
        }
        for cluster in &clusters {
            operator.audit("confirmed", &cluster.key, "an operator lets its destruction go ahead").await?;
            let annotations = json!({brake::CONFIRMED: cluster.meta.uid});
            operator.change(cluster, |_| json!({"metadata": {"annotations": annotations}})).await?;
            ui::done(format!("{} will be destroyed", cluster.key));
        }
        Ok(())
    }
}
