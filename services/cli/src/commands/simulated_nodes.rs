//! `berth simulated-nodes`, which the local driver starts beside a cluster's servers.

use std::path::PathBuf;

use berth_kube::Api;
use tracing_subscriber::{filter::Targets, prelude::*};

/// Report a cluster's pods as running, without running them
#[derive(clap::Args)]
pub struct SimulatedNodes {
    /// An admin's kubeconfig for the cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// How many nodes there are
    #[arg(long, value_name = "N")]
    count: u8,
    /// The version that the nodes report
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: String,
}

impl SimulatedNodes {
    pub async fn run(self) -> anyhow::Result<()> {
        let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        tracing_subscriber::registry().with(log).with(Targets::new().with_target("berth", tracing::Level::INFO)).init();
        let api = Api::trusting(Some(&self.kubeconfig)).await?;
        match berth_simulated_nodes::run(&api, self.count, &self.kubernetes_version).await? {}
    }
}
