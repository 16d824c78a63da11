//! Copies the audit log from the bus into the platform plane, and restores it to a bus that has lost it.
//!
//! Each copy can repair the other: a restored plane gets the later entries from the bus, and a new bus gets the earlier
//! ones from the plane. An entry is lost only if the bus loses it before it is archived, and a special entry then marks
//! that gap in the log.

use std::{cmp::max_by_key, collections::HashSet, convert::Infallible, pin::pin, time::Duration};

use anyhow::{Context as _, ensure};
use berth_bus::{
    Role,
    audit::{AuditLog, Extent, Position, RETENTION, Stored, gap_subject, with_new_id},
};
use berth_model::{
    Time,
    audit::{Entry, GAP},
};
use chrono::{SubsecRound, Utc};
use futures::{TryStreamExt, future::try_join_all};
use tokio::time::{Instant, sleep};

use super::archive::{self, Archive};
use crate::watcher::Watcher;

const POLL: Duration = Duration::from_millis(500);
/// How long entries are collected before they are archived, so that many share one write to the plane.
const BATCH_DELAY: Duration = Duration::from_secs(2);
/// How often an idle archive is read again, to notice that the plane was restored.
const REREAD_INTERVAL: Duration = Duration::from_secs(5);
/// The most messages that are held in memory.
const BATCH: usize = 2000;
/// How far the start of a reported gap is moved back from the last complete read. An entry is stored some time after
/// the write that it records, so entries for slightly earlier writes may be missing too.
const MARGIN: Duration = Duration::from_secs(30);

pub(crate) struct Archivist<'a> {
    watcher: &'a Watcher,
    archive: Archive,
    /// When the archive was last read from the plane. `None` makes the next `step` read it first.
    opened: Option<Instant>,
    /// The last message that was read from the stream. `read_at` is the time up to which the stream has been read
    /// completely.
    position: Position,
    read_at: Time,
    /// The messages that are not archived yet, each with its line for the archive. `waiting_since` is when the oldest
    /// of them was read.
    waiting: Vec<(Position, String)>,
    waiting_since: Instant,
    /// The identities of the entries that the archive already has. After the bus has lost data, the stream is read
    /// again from its start, and these entries are skipped.
    known: HashSet<String>,
    /// The newest message in the stream at the end of the last repair. A repair resets `position` to the start of the
    /// stream, so until `position` has caught up, only this field can reveal that the bus has lost the restored entries
    /// again.
    repaired_up_to: Position,
}

impl<'a> Archivist<'a> {
    /// The name of a readiness check. It fails from when this watcher becomes the leader until its first `step` has
    /// finished, whether or not that succeeded.
    pub const CHECK: &'static str = "the audit log";

    pub fn new(watcher: &'a Watcher) -> Self {
        Self {
            watcher,
            archive: Archive::default(),
            opened: None,
            position: Position::default(),
            read_at: Time::default(),
            waiting: Vec::new(),
            waiting_since: Instant::now(),
            known: HashSet::new(),
            repaired_up_to: Position::default(),
        }
    }

    pub async fn run(&mut self) -> Infallible {
        let mut last_error = String::new();
        self.opened = None;
        // Readers cannot tell that a rolled-back bus is missing entries. So report not ready until the first step has
        // had the chance to restore them.
        self.watcher.health.set_ready(Self::CHECK, Err("comparing it with its archive".into()));
        loop {
            let result = self.step(BATCH_DELAY).await;
            self.watcher.health.set_ready(Self::CHECK, Ok(()));
            if !matches!(result, Ok(true)) {
                sleep(POLL).await;
            }
            let error = result.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !error.is_empty() && self.replace_missing_streams().await {
                continue;
            }
            if !error.is_empty() && error != last_error {
                tracing::warn!("cannot archive the audit log: {error}");
            }
            last_error = error;
        }
    }

    /// Recreates missing streams at once, because audited writes are blocked without them. Returns true if the streams
    /// could not be read and have now been ensured.
    async fn replace_missing_streams(&self) -> bool {
        let bus = &self.watcher.bus;
        let read_streams = async {
            let log = bus.audit_log().await?;
            log.extent().await.and(log.recorded_position().await)
        };
        bus.is_connected()
            && read_streams.await.is_err()
            && bus.ensure_shared_streams(self.watcher.stream_replicas).await.is_ok()
    }

    /// Called at shutdown. Archives the rest of the stream, since the bus may be deleted before the next start.
    pub async fn finish(&mut self) {
        self.opened = None;
        while let Ok(true) = self.step(Duration::ZERO).await {}
    }

    /// Reads new entries from the stream, and archives them if a batch is due. Returns whether the stream has more to
    /// read.
    async fn step(&mut self, batch_delay: Duration) -> anyhow::Result<bool> {
        if self.opened.is_none_or(|opened| opened.elapsed() > REREAD_INTERVAL) {
            self.reopen().await?;
        }
        let log = self.watcher.bus.audit_log().await?;
        let read_result = self.read_stream(&log).await;
        // Archive what was read even if reading failed: an unreachable bus may be about to lose those entries. Do not
        // wait for a full batch if the archive is new or the stream was just repaired. Until it is written, the archive
        // has no position in the current stream, so another loss could not be detected.
        let lacks_position = self.archive.version.is_none() || !self.known.is_empty();
        if lacks_position || self.waiting.len() >= BATCH || self.waiting_since.elapsed() >= batch_delay {
            self.write().await?;
        }
        let has_more = read_result?;
        if log.recorded_position().await?.as_ref() != Some(&self.archive.index.position) {
            self.watcher.bus.note_archived(&self.archive.index.position).await?;
        }
        if !has_more && self.waiting.is_empty() {
            self.known = HashSet::new();
        }
        Ok(has_more)
    }

    /// Reads the archive again. If it has changed since this watcher last read or wrote it, as after a restore of the
    /// plane, copying resumes from the stored position.
    async fn reopen(&mut self) -> anyhow::Result<()> {
        let stored = Archive::open(&self.watcher.api()).await?;
        if stored.version != self.archive.version || stored.index.position != self.archive.index.position {
            (self.position, self.read_at) = (stored.index.position.clone(), stored.index.complete_at);
            (self.archive, self.waiting, self.known) = (stored, Vec::new(), HashSet::new());
            self.repaired_up_to = Position::default();
        }
        self.opened = Some(Instant::now());
        Ok(())
    }

    async fn write(&mut self) -> anyhow::Result<()> {
        while !self.waiting.is_empty() {
            let appended = self.archive.append(&self.watcher.api(), &self.waiting, self.read_at).await;
            let count = appended.inspect_err(|_| self.opened = None).context("cannot write to the plane")?;
            self.waiting.drain(..count);
        }
        Ok(())
    }

    /// Reads the stream's next messages, and returns whether it has more.
    async fn read_stream(&mut self, log: &AuditLog) -> anyhow::Result<bool> {
        let (mut now, mut extent) = (Utc::now(), log.extent().await?);
        let furthest = max_by_key(&self.position, &self.repaired_up_to, |position| position.sequence).clone();
        if !log.is_same_stream(&furthest, &extent).await? {
            // The stream seems to have lost messages. But a NATS server that has just become the stream's leader may
            // answer before it has caught up, so check once more before repairing.
            sleep(POLL).await;
            if !log.is_same_stream(&furthest, &log.extent().await?).await? {
                self.repair_stream(log).await?;
            }
            (now, extent) = (Utc::now(), log.extent().await?);
        } else if self.position.sequence > 0 && extent.first > self.position.sequence + 1 {
            self.mark_gap(log, "the bus has dropped entries that were not archived yet").await?;
        }
        let Extent { first, last, .. } = extent;
        let room = BATCH.saturating_sub(self.waiting.len());
        let mut messages = pin!(log.messages((first.max(self.position.sequence + 1)..=last).take(room)));
        let mut has_read = false;
        while let Some(Stored { position, subject, record }) = messages.try_next().await? {
            let record = record.filter(|record| !self.known.contains(&record.identity()));
            if self.waiting.is_empty() {
                self.waiting_since = Instant::now();
            }
            let line = record.map(|record| archive::line(&subject, &record)).unwrap_or_default();
            self.waiting.push((position.clone(), line));
            (self.read_at, self.position, has_read) = (position.stored, position, true);
        }
        let has_more = has_read && self.position.sequence < last;
        if !has_more && room > 0 {
            self.read_at = now;
        }
        Ok(has_more)
    }

    /// Publishes the archived entries that the stream lacks. The archive keeps its old position until that is done, so
    /// if this watcher is killed here, the next one detects the same loss and repeats the repair.
    async fn repair_stream(&mut self, log: &AuditLog) -> anyhow::Result<()> {
        self.write().await?;
        self.mark_gap(log, "the bus was deleted or rolled back, or the log was restored from a backup").await?;
        let (extent, mut in_stream) = (log.extent().await?, HashSet::new());
        let newest = log.get(extent.last).await?;
        let is_still_marked = self.is_gap_marked(log).await?;
        let mut newest =
            newest.filter(|_| is_still_marked).context("the bus has lost the entry that marks the gap")?.position;
        let mut messages = pin!(log.messages(extent.first..=extent.last));
        while let Some(stored) = messages.try_next().await? {
            in_stream.extend(stored.record.map(|record| record.identity()));
        }
        let (bus, mut known) = (&self.watcher.bus, HashSet::new());
        for number in self.archive.numbers() {
            let mut entries = self.archive.entries(&self.watcher.api(), number).await?;
            entries.retain(|(_, record)| {
                known.insert(record.identity())
                    && !in_stream.contains(&record.identity())
                    && record.entry.time + RETENTION > Utc::now()
            });
            let restored = entries.iter().map(|(subject, record)| bus.restore_record(subject.clone(), record));
            let last = try_join_all(restored).await?.into_iter().max_by_key(|position| position.sequence);
            ensure!(
                log.is_same_stream(&newest, &log.extent().await?).await?,
                "the bus has lost entries during their repair"
            );
            newest = last.unwrap_or(newest);
        }
        (self.position, self.repaired_up_to, self.known) = (Position::default(), newest, known);
        Ok(())
    }

    /// The time from which entries may be missing after a loss.
    fn gap_start(&self) -> Time {
        (self.read_at - MARGIN).trunc_subsecs(0)
    }

    /// Whether the stream has a gap entry that covers the start of this loss.
    async fn is_gap_marked(&self, log: &AuditLog) -> anyhow::Result<bool> {
        Ok(log.gaps().await?.iter().any(|gap| gap.from <= Some(self.gap_start()) && gap.entry.time > self.read_at))
    }

    async fn mark_gap(&self, log: &AuditLog, why: &str) -> anyhow::Result<()> {
        // Do not mark one loss twice. An earlier attempt at the repair may have written the entry.
        if self.is_gap_marked(log).await? {
            return Ok(());
        }
        let (plane, from) = (&self.watcher.plane, self.gap_start());
        // `read_at` may come from a clock that is ahead of this host's. The entry's time must be later than `read_at`,
        // or `is_gap_marked` would not recognise it.
        let time = Utc::now().max(self.read_at + Duration::from_millis(1));
        let entry = Entry {
            time,
            actor: Role::Watcher(plane.clone()).to_string(),
            action: GAP.into(),
            plane: plane.to_string(),
            kind: "AuditLog".into(),
            cause: format!("entries since {} may be missing: {why}", from.format("%FT%TZ")),
            ..Entry::default()
        };
        tracing::warn!("the audit log has a gap: {}", entry.cause);
        let mut record = with_new_id(&entry);
        record.from = Some(from);
        self.watcher.bus.store_record(gap_subject(), &record).await
    }
}
