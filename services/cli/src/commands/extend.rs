//! `berth extend`.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use berth_bus::events::Action;
use berth_model::{
    kinds::{ClusterRequestSpec, LIMITED_BY_MAX_TTL},
    well_known,
};

use super::lease::{Lease, LeaseArgs, ttl_text};
use crate::ui;
use berth_install::Home;

/// Give a request more time, up to its purpose's maxTTL
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth extend mine --by 2h\n  berth extend mine --ttl 8h", group = clap::ArgGroup::new("time").required(true))]
pub struct Extend {
    /// The request's name
    name: String,
    /// Move its end by this much
    #[arg(long, group = "time", value_parser = ui::parse_duration)]
    by: Option<Duration>,
    /// Set its time to live, counted from its creation
    #[arg(long, group = "time", value_parser = ui::parse_duration)]
    ttl: Option<Duration>,
    #[command(flatten)]
    lease: LeaseArgs,
}

impl Extend {
    pub async fn run(self, home: &Home) -> anyhow::Result<()> {
        let (name, mut lease) = (&self.name, Lease::open(home, &self.lease, &self.name).await?);
        let missing = || format!("there is no request named {name}");
        let (request, fetched) = lease
            .read::<ClusterRequestSpec>()
            .await?
            .filter(|(request, _)| !request.meta.is_deleting())
            .with_context(missing)?;
        let (created, old_end) = (request.meta.creation_timestamp, request.status.detail.expires_at);
        let end = match (self.ttl, self.by) {
            (Some(ttl), _) => created + ttl,
            (None, by) => {
                old_end.with_context(|| format!("{name} has no end to move. Give it one with --ttl"))?
                    + by.unwrap_or_default()
            }
        };
        ensure!(
            end > chrono::Utc::now(),
            "{name} is older than that, and would end at once. Use --by, or `berth release`"
        );
        let mut object = fetched.object.unwrap_or_default();
        object["metadata"]["annotations"][well_known::TTL] = ttl_text((end - created).to_std()?).into();
        lease.submit(Action::Apply, &[object]).await?;
        loop {
            let (request, _) = lease.read::<ClusterRequestSpec>().await?.with_context(missing)?;
            let (ends, is_limited) =
                (request.status.detail.expires_at.unwrap_or(created), request.status.reason() == LIMITED_BY_MAX_TTL);
            let said = format!("{name} ends at {}", ends.format("%F %T UTC"));
            if (ends - end).num_seconds() == 0 || is_limited && ends < end && Some(ends) != old_end {
                ui::done(if is_limited { format!("{said}, which is its purpose's maxTTL") } else { said });
                return Ok(());
            }
            ensure!(!is_limited || ends > end, "{said}, which is its purpose's maxTTL");
            lease.pause("").await?;
        }
    }
}
