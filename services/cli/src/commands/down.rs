//! `berth down`.

use berth_install::{StateFolder, operations};

/// Stop Berth and its local clusters
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth down\n  berth down --purge")]
pub struct Down {
    /// Also delete all data and the local clusters. Under Compose, or after `up --nodes`, the docker clusters are
    /// deleted too. Release other drivers' clusters first, or they keep running unmanaged
    #[arg(long)]
    purge: bool,
}

impl Down {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        operations::down(state, self.purge).await
    }
}
