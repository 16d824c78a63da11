//! `berth extend`.

use std::time::Duration;

use berth_client::Extension;
use berth_install::StateFolder;

use crate::{client::RequestArgs, ui};

/// Give a request more time, up to its purpose's maxTTL
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth extend mine --by 2h\n  berth extend mine --ttl 8h", group = clap::ArgGroup::new("time").required(true))]
pub struct Extend {
    /// The request's name
    name: String,
    /// Postpone its expiry by this much
    #[arg(long, group = "time", value_parser = ui::parse_duration)]
    by: Option<Duration>,
    /// Set its time to live, counted from its creation
    #[arg(long, group = "time", value_parser = ui::parse_duration)]
    ttl: Option<Duration>,
    #[command(flatten)]
    client: RequestArgs,
}

impl Extend {
    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let extension = self.ttl.map_or(Extension::By(self.by.unwrap_or_default()), Extension::Ttl);
        let expiry = self.client.connect(state).await?.extend(&self.name, extension).await?;
        let limit = if expiry.is_limited { ". Its purpose's maxTTL allows no more" } else { "" };
        ui::done(format!("{} ends at {}{limit}", self.name, expiry.time.format("%F %T UTC")));
        Ok(())
    }
}
