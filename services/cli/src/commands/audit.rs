//! `berth audit`.

use std::{path::PathBuf, time::Duration};

use berth_bus::Bus;
use berth_install::{StateFolder, compose::bus::read_context};
use berth_model::{
    DnsLabel, Time,
    audit::{Entry, Record},
    duration,
};

use crate::ui::{self, Output};

/// How long the command waits for a log that is being put back on the bus.
const PATIENCE: Duration = Duration::from_secs(10);

/// Show what was decided and done, by whom and why
///
/// Where lost storage may have taken entries, the log has one with the action `gap`, which no filter hides.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth audit --since 2h\n  berth audit --cluster prod-eu --namespace payments -o json\n  berth audit -o json > audit.jsonl"
)]
pub struct Audit {
    /// Only this Cluster, as NAME or NAMESPACE/NAME
    #[arg(long)]
    cluster: Option<String>,
    /// Only requests, or else objects, in this namespace
    #[arg(short, long)]
    namespace: Option<DnsLabel>,
    /// From this long ago, or from a time such as 2026-01-31T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Time>,
    /// Up to this long ago, or up to a time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Time>,
    /// The form of the log. JSON is one line for each entry
    #[arg(short, long, default_value = "text")]
    output: Output,
    /// The admin's bus context [default: bus.json in the state folder]
    #[arg(long, env = "BERTH_BUS", value_name = "FILE")]
    bus: Option<PathBuf>,
}

fn parse_time(text: &str) -> Result<Time, String> {
    let ago = || duration::parse(text).map(|ago| chrono::Utc::now() - ago);
    text.parse()
        .or_else(|_| ago())
        .map_err(|_| "expected a duration such as 2h, or a time such as 2026-01-31T08:00:00Z".into())
}

impl Audit {
    fn matches(&self, Record { entry, from, .. }: &Record) -> bool {
        if let Some(from) = from {
            return self.until.is_none_or(|until| *from <= until);
        }
        let namespace = entry.request.as_ref().map_or(&entry.namespace, |request| &request.namespace);
        self.cluster
            .as_ref()
            .is_none_or(|wanted| entry.cluster.as_ref().is_some_and(|cluster| cluster.is_called(wanted)))
            && self.namespace.as_deref().is_none_or(|wanted| wanted == namespace)
            && self.until.is_none_or(|until| entry.time <= until)
    }

    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        let bus = Bus::connect(&read_context(&self.bus.clone().unwrap_or_else(|| state.bus_context()))?).await?;
        let log = bus.audit_log_as_admin().await?;
        if !log.await_whole(PATIENCE).await {
            ui::waiting(
                "older entries may be missing: the bus has not been checked against the archive. See `berth doctor`",
            );
        }
        let entries = log.read(self.since, |record| self.matches(record)).await?;
        if self.output == Output::Json {
            return entries.iter().try_for_each(|entry| ui::data(serde_json::to_string(entry)?));
        }
        let mut rows = vec![["TIME", "ACTOR", "ACTION", "KIND", "NAME", "USER", "CAUSE"].map(String::from)];
        for Entry { time, actor, action, kind, namespace, name, cause, request, .. } in
            entries.into_iter().map(|record| record.entry)
        {
            // An Access or an approval has a generated name, so its request's name is shown.
            let (namespace, name, user) =
                request.map_or((namespace, name, None), |request| (request.namespace, request.name, request.user));
            let name = if namespace.is_empty() { name } else { format!("{namespace}/{name}") };
            let row = [time.format("%FT%TZ").to_string(), actor, action, kind, name, user.unwrap_or("-".into()), cause];
            rows.push(row.map(ui::cell));
        }
        ui::data(ui::table(&rows))
    }
}
