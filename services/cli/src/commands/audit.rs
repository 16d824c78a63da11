//! `berth audit`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context as _, ensure};
use berth_bus::Bus;
use berth_install::{StateFolder, compose::bus::read_context};
use berth_model::{
    DnsLabel, Time,
    audit::{Entry, Record},
};

use crate::ui::{self, Output};

/// How long to wait while the audit log is being restored to the bus from its archive.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(10);

/// Show what was decided and done, by whom and why
///
/// Where entries may have been lost with their storage, the log has an entry with the action `gap`. No filter hides it.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth audit --since 2h\n  berth audit --cluster prod-eu --namespace payments -o json\n  berth audit -o json > audit.jsonl"
)]
pub struct Audit {
    /// Only this Cluster, as NAME or NAMESPACE/NAME
    #[arg(long)]
    cluster: Option<String>,
    /// Only entries about a request or another object in this namespace
    #[arg(short, long)]
    namespace: Option<DnsLabel>,
    /// Only what this person has done, or what concerns their requests
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// From this long ago, such as 7d, or from a date or time such as 2026-01-31 or 2026-01-31T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = ui::parse_time)]
    since: Option<Time>,
    /// Up to this long ago, or up to a time
    #[arg(long, value_name = "TIME", value_parser = ui::parse_time)]
    until: Option<Time>,
    /// The form of the log. JSON is one line for each entry
    #[arg(short, long, default_value = "text")]
    output: Output,
    /// The admin's bus context [default: bus.json in the state folder]
    #[arg(long, env = "BERTH_BUS", value_name = "FILE")]
    bus: Option<PathBuf>,
}

/// Reads the audit entries that `is_wanted` accepts, from `since` on. It needs the admin's bus context.
pub async fn read_log(
    state: &StateFolder,
    bus: Option<PathBuf>,
    since: Option<Time>,
    is_wanted: impl Fn(&Record) -> bool,
) -> anyhow::Result<Vec<Record>> {
    let context = read_context(&bus.unwrap_or_else(|| state.bus_context()))?;
    let bus = Bus::connect(&context).await.context("is Berth running? `berth up` starts it")?;
    let log = bus.audit_log_as_admin().await?;
    if !log.await_repair(RESTORE_TIMEOUT).await {
        ui::waiting(
            "older entries may be missing: the bus has not been checked against the archive. See `berth doctor`",
        );
    }
    log.read(since, is_wanted).await
}

/// Reads the whole log, for a report on the time since `since`. It warns if entries may be missing, because they are
/// too old or the log has a gap.
pub async fn read_history(state: &StateFolder, bus: Option<PathBuf>, since: Time) -> anyhow::Result<Vec<Record>> {
    let log = read_log(state, bus, None, |_| true).await?;
    if since + berth_bus::audit::RETENTION < chrono::Utc::now() {
        ui::waiting("the audit log keeps 90 days, so what is older is missing");
    }
    for gap in log.iter().filter(|record| record.from.is_some()) {
        ui::waiting(format!("the audit log has a gap: {}", gap.entry.cause));
    }
    Ok(log)
}

impl Audit {
    fn matches(&self, record: &Record) -> bool {
        let Record { entry, from, .. } = record;
        // Only an entry that marks a gap has `from`. Any entry may be missing in a gap, so the filters by cluster,
        // namespace and user do not apply to it.
        if let Some(from) = from {
            return self.until.is_none_or(|until| *from <= until);
        }
        let namespace = entry.request.as_ref().map_or(&entry.namespace, |request| &request.namespace);
        self.cluster
            .as_ref()
            .is_none_or(|wanted| entry.cluster.as_ref().is_some_and(|cluster| cluster.is_called(wanted)))
            && self.namespace.as_deref().is_none_or(|wanted| wanted == namespace)
            && self.until.is_none_or(|until| entry.time <= until)
            && self.user.as_deref().is_none_or(|user| record.involves(user))
    }

    pub async fn run(self, state: &StateFolder) -> anyhow::Result<()> {
        if let Some((since, until)) = self.since.zip(self.until) {
            ensure!(
                since <= until,
                "--since ({}) is after --until ({})",
                since.format("%FT%TZ"),
                until.format("%FT%TZ")
            );
        }
        let entries = read_log(state, self.bus.clone(), self.since, |record| self.matches(record)).await?;
        if self.output == Output::Json {
            return entries.iter().try_for_each(|entry| ui::data(serde_json::to_string(entry)?));
        }
        let mut rows = vec![["TIME", "ACTOR", "ACTION", "KIND", "NAME", "USER", "CAUSE"].map(String::from)];
        for record in entries {
            let (user, by) = (record.user().unwrap_or("-").to_owned(), record.details.by);
            let Entry { time, actor, action, kind, namespace, name, cause, request, .. } = record.entry;
            // An Access or an approval has a generated name, so its request's name is shown.
            let (namespace, name) = request.map_or((namespace, name), |request| (request.namespace, request.name));
            let name = if namespace.is_empty() { name } else { format!("{namespace}/{name}") };
            let row = [time.format("%FT%TZ").to_string(), by.unwrap_or(actor), action, kind, name, user, cause];
            rows.push(row.map(ui::cell));
        }
        ui::data(ui::table(&rows))
    }
}
