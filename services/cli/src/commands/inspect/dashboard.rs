//! `berth dashboard`.

use berth_install::StateFolder;

use super::args::SourceArgs;
use crate::ui;

/// Serve a live page of the fleet on 127.0.0.1, and print its one-time address
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth dashboard\n  berth dashboard --port 8484")]
pub struct Dashboard {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    source: SourceArgs,
}

impl Dashboard {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let dashboard = berth_dashboard::Dashboard::bind(self.port.unwrap_or(0)).await?;
        let (mut source, mut fleet) = self.source.open(state, None).await?;
        source.track_heartbeats(state, &mut fleet).await;
        ui::done("the dashboard is served until you press Ctrl-C. Its address lets one browser in, once");
        ui::data(dashboard.url())?;
        dashboard.serve(source, fleet).await
    }
}
