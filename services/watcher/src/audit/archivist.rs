//! Copies the audit log from the bus into the platform plane, and puts it back on a bus that has lost it.
//!
//! So each copy mends the other: a restored plane gets the later entries from the bus, and a new bus gets the earlier
//! ones from the plane. Only what the bus has lost before it was copied is gone, and an entry marks that gap.

use std::{collections::HashSet, convert::Infallible, pin::pin, time::Duration};

use anyhow::Context as _;
use berth_bus::{
    Role,
    audit::{AuditLog, Extent, LONGEST_KEPT, Position, Stored, gap_subject, with_new_id},
};
use berth_model::{
    Time,
    audit::{Entry, GAP, Record},
};
use chrono::{SubsecRound, Utc};
use futures::{TryStreamExt, future::try_join_all};
use tokio::time::{Instant, sleep};

use super::archive::{self, Archive};
use crate::watcher::Watcher;

const POLL: Duration = Duration::from_millis(500);
/// How long entries gather, so that many share one write to the plane.
const GATHERING: Duration = Duration::from_secs(2);
/// How often an idle archive is read again, to notice that the plane was restored.
const REREAD: Duration = Duration::from_secs(5);
/// The most messages that are held in memory.
const BATCH: usize = 2000;
/// A gap starts this long before the last complete read, since an entry is stored some time after its write.
const MARGIN: Duration = Duration::from_secs(30);

pub(crate) struct Archivist<'a> {
    watcher: &'a Watcher,
    archive: Archive,
    /// When the archive was last read; `None` if that is needed before anything else.
    opened: Option<Instant>,
    /// The last message that was read from the stream, and when that had no later one.
    position: Position,
    read_at: Time,
    /// The messages that are not archived yet, each with its line, and since when they wait.
    waiting: Vec<(Position, String)>,
    waiting_since: Instant,
    /// After a loss, the stream is read from its start. These are the identities that the archive has already.
    known: HashSet<String>,
}

impl<'a> Archivist<'a> {
    /// The readiness check that fails from the start of a term until the first step has ended, well or not.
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
        }
    }

    pub async fn run(&mut self) -> Infallible {
        let mut last_error = String::new();
        self.opened = None;
        // A bus that was rolled back looks whole to its readers until the first step has put the missing entries back.
        self.watcher.health.set_ready(Self::CHECK, Err("comparing it with its archive".into()));
        loop {
            let result = self.step(GATHERING).await;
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

    /// Audited writes wait while a stream is missing, so it is made at once. Returns whether one was.
    async fn replace_missing_streams(&self) -> bool {
        let bus = &self.watcher.bus;
        let ask = async {
            let log = bus.audit_log().await?;
            log.extent().await.and(log.noted().await)
        };
        bus.is_connected()
            && ask.await.is_err()
            && bus.ensure_shared_streams(self.watcher.stream_replicas).await.is_ok()
    }

    /// For a watcher that stops: archives what the stream has, since the bus may be deleted before the next start.
    pub async fn finish(&mut self) {
        self.opened = None;
        while let Ok(true) = self.step(Duration::ZERO).await {}
    }

    /// Returns whether there is more to do at once.
    async fn step(&mut self, gathering: Duration) -> anyhow::Result<bool> {
        if self.opened.is_none_or(|opened| opened.elapsed() > REREAD) {
            self.reopen().await?;
        }
        let log = self.watcher.bus.audit_log().await?;
        let followed = self.follow(&log).await;
        // What was read is written even if the bus is unreachable, which is when it matters. An archive that does not
        // continue the stream is written at once, since it could not show another loss.
        let is_detached = self.archive.version.is_none() || !self.known.is_empty();
        if is_detached || self.waiting.len() >= BATCH || self.waiting_since.elapsed() >= gathering {
            self.write().await?;
        }
        let has_more = followed?;
        if log.noted().await?.as_ref() != Some(&self.archive.index.position) {
            self.watcher.bus.note_archived(&self.archive.index.position).await?;
        }
        if !has_more && self.waiting.is_empty() {
            self.known = HashSet::new();
        }
        Ok(has_more)
    }

    /// Goes on from where the archive ends, if that is not where this watcher has left it.
    async fn reopen(&mut self) -> anyhow::Result<()> {
        let stored = Archive::open(&self.watcher.api()).await?;
        if stored.version != self.archive.version || stored.index.position != self.archive.index.position {
            (self.position, self.read_at) = (stored.index.position.clone(), stored.index.complete_at);
            (self.archive, self.waiting, self.known) = (stored, Vec::new(), HashSet::new());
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
    async fn follow(&mut self, log: &AuditLog) -> anyhow::Result<bool> {
        let (mut now, mut extent) = (Utc::now(), log.extent().await?);
        if !log.continues(&self.position, &extent).await? {
            // A stream's new leader may answer before it has caught up, so ask twice.
            sleep(POLL).await;
            if !log.continues(&self.position, &log.extent().await?).await? {
                self.mend(log).await?;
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

    /// Puts back what the stream lacks of the archive. The archive keeps its old position until that is done, so a
    /// watcher that is killed here is followed by one that starts again.
    async fn mend(&mut self, log: &AuditLog) -> anyhow::Result<()> {
        self.write().await?;
        self.mark_gap(log, "the bus was deleted or rolled back, or the log was restored from a backup").await?;
        let (extent, mut held) = (log.extent().await?, HashSet::new());
        let mut messages = pin!(log.messages(extent.first..=extent.last));
        while let Some(stored) = messages.try_next().await? {
            held.extend(stored.record.map(|record| record.identity()));
        }
        let (bus, mut known) = (&self.watcher.bus, HashSet::new());
        for number in self.archive.numbers() {
            let mut entries = self.archive.entries(&self.watcher.api(), number).await?;
            entries.retain(|(_, record)| {
                known.insert(record.identity())
                    && !held.contains(&record.identity())
                    && record.entry.time + LONGEST_KEPT > Utc::now()
            });
            try_join_all(entries.iter().map(|(subject, record)| bus.put_record_back(subject.clone(), record))).await?;
        }
        (self.position, self.known) = (Position::default(), known);
        Ok(())
    }

    async fn mark_gap(&self, log: &AuditLog, why: &str) -> anyhow::Result<()> {
        let plane = &self.watcher.plane;
        let (time, from) = (Utc::now(), (self.read_at - MARGIN).trunc_subsecs(0));
        // An earlier try at mending this loss has marked it, if the stream holds a gap that covers its start.
        let is_marked = |gap: &Record| gap.from <= Some(from) && gap.entry.time > self.read_at;
        if log.gaps().await?.iter().any(is_marked) {
            return Ok(());
        }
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
