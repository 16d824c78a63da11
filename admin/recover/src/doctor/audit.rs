//! Checks that the audit log is archived in the platform plane, and reports any gaps in it.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use berth_bus::{Bus, audit::AuditLog};

pub const REMEDY: &str = "The platform plane's watcher archives it; `berth logs watcher` says why not";
/// How long a watcher that has just started gets to compare the bus with the archive.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The check fails if an entry has been on the bus for this long without being archived.
const MAX_LAG: Duration = Duration::from_secs(60);

/// A gap is reported but does not fail the check, because lost entries cannot be recovered.
pub async fn check(bus: &Bus) -> anyhow::Result<String> {
    let log = bus.audit_log_as_admin().await?;
    log.await_repair(TIMEOUT).await;
    tokio::time::timeout(TIMEOUT, describe(&log)).await.context("there is no answer")?
}

async fn describe(log: &AuditLog) -> anyhow::Result<String> {
    let archived = log.archived().await?.context("the bus may lack entries that the archive has yet to put back")?;
    if let Some(next) = log.get(log.extent().await?.first.max(archived.sequence + 1)).await? {
        let since = next.position.stored;
        let is_recent = since + MAX_LAG > chrono::Utc::now();
        ensure!(is_recent, "the entries since {} are only on the bus", since.format("%FT%TZ"));
    }
    let gaps = log.gaps().await?;
    let spans = gaps.iter().map(|gap| [gap.from.unwrap_or_default(), gap.entry.time].map(|time| time.format("%FT%TZ")));
    let spans: Vec<String> = spans.map(|[from, to]| format!("a gap from {from} to {to}")).collect();
    Ok(match spans.join(", ") {
        none if none.is_empty() => "it is whole, and archived in the platform plane".into(),
        gaps => format!("it is archived in the platform plane, and lost storage has left {gaps}"),
    })
}
