//! The audit log's stream. A record may be stored in it more than once, so readers deduplicate records by their id.

use std::time::Duration;

use anyhow::Context as _;
use async_nats::jetstream::{
    self,
    message::{PublishMessage, StreamMessage},
    stream::{RawMessageError, RawMessageErrorKind, Stream},
};
use berth_model::{
    DnsLabel, Time,
    audit::{self, Entry, Record},
};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

#[allow(deprecated)]
pub use crate::deprecated::{LONGEST_KEPT, MOST_BYTES};
use crate::{Bus, Role, acknowledgement::require_stored, subjects};

/// How long the stream keeps a record.
pub const RETENTION: Duration = Duration::from_secs(90 * 24 * 3600);
/// The size above which the stream drops its oldest records.
pub const MAX_BYTES: u64 = 256 << 20;

const IN_FLIGHT: usize = 64;
const RETRY_DELAY: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

/// A position in the stream. Besides the sequence number, it identifies the message that is stored there. That reveals
/// a stream that was deleted or rolled back, even after it has grown past the same sequence number again. The default
/// is the position before the first message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The message's sequence.
    pub sequence: u64,
    /// When the server stored it, to the second.
    pub stored: Time,
    /// Its record's id.
    pub id: String,
}

/// One message of the stream.
pub struct Stored {
    /// Its position in the stream.
    pub position: Position,
    /// Its subject.
    pub subject: String,
    /// The record in it; `None` if the payload does not parse.
    pub record: Option<Record>,
}

/// The range of sequence numbers that the stream holds.
pub struct Extent {
    /// The sequence number of the oldest message or, if the stream is empty, of the next one to be stored.
    pub first: u64,
    /// The sequence number of the newest message that the stream has ever held.
    pub last: u64,
    bytes: u64,
}

/// A reader of the audit stream.
pub struct AuditLog {
    stream: Stream<()>,
    journal: Stream<()>,
}

impl Bus {
    /// Appends an entry that the watcher has not already recorded as part of a write. Returns before the entry is
    /// stored, and retries in the background for as long as the process lives.
    pub async fn audit(&self, actor: &Role, entry: &Entry) {
        tracing::info!(plane = entry.plane, "{entry}");
        let (jetstream, subject) = (self.jetstream.clone(), subjects::audit(actor, &entry.action));
        let message = message(&with_new_id(entry));
        let mut sent = jetstream.send_publish(subject.clone(), message.clone()).await;
        tokio::spawn(async move {
            while let Err(error) = require_stored(async { sent?.await }.await) {
                tracing::warn!("cannot write the audit log: {error}");
                tokio::time::sleep(RETRY_DELAY).await;
                sent = jetstream.send_publish(subject.clone(), message.clone()).await;
            }
        });
    }

    /// Records what an operator has done, and returns once that is stored. Only the bus user `admin` may call this.
    pub async fn audit_as_admin(&self, entry: &Entry) -> anyhow::Result<()> {
        self.store_record(subjects::admin_audit(&entry.action), &with_new_id(entry)).await
    }

    /// Stores a record. The server drops it if it has stored the same one in the last two minutes.
    pub async fn store_record(&self, subject: String, record: &Record) -> anyhow::Result<()> {
        Ok(require_stored(self.jetstream.send_publish(subject, message(record)).await?.await)?)
    }

    /// Restores a record that the stream has lost, and returns where it is stored now. It is sent without a message id,
    /// or the server might drop it as a duplicate.
    pub async fn restore_record(&self, subject: String, record: &Record) -> anyhow::Result<Position> {
        let ack = self.jetstream.publish(subject, serde_json::to_vec(record)?.into()).await?.await?;
        Ok(Position { sequence: ack.sequence, stored: chrono::Utc::now(), id: record.id.clone() })
    }

    /// Records the position up to which the stream is archived. Readers also take this as proof that no archived entry
    /// is still waiting to be restored to the stream.
    pub async fn note_archived(&self, position: &Position) -> anyhow::Result<()> {
        self.jetstream.publish(subjects::ARCHIVED, serde_json::to_vec(position)?.into()).await?.await?;
        Ok(())
    }

    /// Opens the audit log for reading, as the platform plane's watcher.
    pub async fn audit_log(&self) -> anyhow::Result<AuditLog> {
        AuditLog::open(&self.jetstream).await
    }

    /// Opens the audit log for reading, as the bus user `admin`.
    pub async fn audit_log_as_admin(&self) -> anyhow::Result<AuditLog> {
        AuditLog::open(&self.read_api()).await
    }

    /// The entries since `since` for which `is_wanted` holds, oldest first. Only `admin` may read them.
    pub async fn read_audit(
        &self,
        since: Option<Time>,
        is_wanted: impl Fn(&Entry) -> bool,
    ) -> anyhow::Result<Vec<Entry>> {
        let records = self.audit_log_as_admin().await?.read(since, |record| is_wanted(&record.entry)).await?;
        Ok(records.into_iter().map(|record| record.entry).collect())
    }
}

/// The subject of the entries that report a gap in the log, where entries may have been lost.
pub fn gap_subject() -> String {
    subjects::audit(&Role::Watcher(DnsLabel::platform()), audit::GAP)
}

/// Wraps an entry in a record with a new random id, so that it is never taken for a duplicate of another.
pub fn with_new_id(entry: &Entry) -> Record {
    Record::new(uuid::Uuid::new_v4().to_string(), entry.clone())
}

fn message(record: &Record) -> PublishMessage {
    PublishMessage::build().payload(serde_json::to_vec(record).unwrap_or_default().into()).message_id(record.identity())
}

pub(crate) fn none_if_no_message(
    answer: Result<StreamMessage, RawMessageError>,
) -> anyhow::Result<Option<StreamMessage>> {
    match answer {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

impl AuditLog {
    async fn open(api: &jetstream::Context) -> anyhow::Result<Self> {
        let stream = api.get_stream_no_info(subjects::AUDIT_STREAM).await?;
        Ok(Self { stream, journal: api.get_stream_no_info(subjects::JOURNAL_STREAM).await? })
    }

    /// The range of sequence numbers that the stream holds now.
    pub async fn extent(&self) -> anyhow::Result<Extent> {
        let state = self.stream.get_info().await?.state;
        Ok(Extent { first: state.first_sequence.max(1), last: state.last_sequence, bytes: state.bytes })
    }

    /// The messages with these sequence numbers, in that order. Those that the stream does not hold are skipped.
    pub fn messages(
        &self,
        sequences: impl Iterator<Item = u64>,
    ) -> impl futures::Stream<Item = anyhow::Result<Stored>> {
        let messages = futures::stream::iter(sequences).map(|sequence| self.get(sequence)).buffered(IN_FLIGHT);
        messages.try_filter_map(|stored| std::future::ready(Ok(stored)))
    }

    /// The message with this sequence number; `None` if the stream does not hold it.
    pub async fn get(&self, sequence: u64) -> anyhow::Result<Option<Stored>> {
        Ok(none_if_no_message(self.stream.get_raw_message(sequence).await)?.map(|message| {
            let record = Record::parse(&message.payload);
            let id = record.as_ref().map(|record| record.id.clone()).unwrap_or_default();
            let stored = Time::from_timestamp_secs(message.time.unix_timestamp()).unwrap_or_default();
            Stored { position: Position { sequence, stored, id }, subject: message.subject.to_string(), record }
        }))
    }

    /// Whether this is still the stream in which `position` was recorded, and not one that was recreated or rolled
    /// back. That is true if the stream still holds the message at `position`, or may have dropped it because of its
    /// limits on age and size.
    pub async fn is_same_stream(&self, position: &Position, extent: &Extent) -> anyhow::Result<bool> {
        if position.sequence < extent.first {
            let is_old = position.stored + RETENTION <= chrono::Utc::now() + Duration::from_secs(3600);
            return Ok(position.sequence == 0 || is_old || extent.bytes > MAX_BYTES / 2);
        }
        Ok(self.get(position.sequence).await?.is_some_and(|stored| stored.position.id == position.id))
    }

    /// The position that [`Bus::note_archived`] last recorded.
    pub async fn recorded_position(&self) -> anyhow::Result<Option<Position>> {
        let note = none_if_no_message(self.journal.get_last_raw_message_by_subject(subjects::ARCHIVED).await)?;
        Ok(note.and_then(|note| serde_json::from_slice(&note.payload).ok()))
    }

    /// The position up to which the stream is archived; `None` as long as the archive may have entries that the stream
    /// lacks.
    pub async fn archived(&self) -> anyhow::Result<Option<Position>> {
        let Some(position) = self.recorded_position().await? else { return Ok(None) };
        Ok(self.is_same_stream(&position, &self.extent().await?).await?.then_some(position))
    }

    /// Waits until any entries that the stream has lost are restored from the archive. Returns `false` if that takes
    /// longer than `patience`. If the bus returns an error, this returns `true` at once and leaves [`Self::read`] to
    /// report it.
    pub async fn await_repair(&self, patience: Duration) -> bool {
        let whole = async {
            while let Ok(None) = self.archived().await {
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::time::timeout(patience, whole).await.is_ok()
    }

    /// The entries that report a gap in the log, oldest first.
    pub async fn gaps(&self) -> anyhow::Result<Vec<Record>> {
        let (subject, mut next, mut gaps) = (gap_subject(), 1, Vec::new());
        while let Some(message) =
            none_if_no_message(self.stream.get_first_raw_message_by_subject(&subject, next).await)?
        {
            next = message.sequence + 1;
            gaps.extend(Record::parse(&message.payload));
        }
        Ok(audit::distinct(gaps))
    }

    /// The records since `since` for which `is_wanted` holds, deduplicated and oldest first.
    pub async fn read(&self, since: Option<Time>, is_wanted: impl Fn(&Record) -> bool) -> anyhow::Result<Vec<Record>> {
        let extent = self.extent().await.context("cannot read the audit log; only the bus user admin may")?;
        let mut newest_first = std::pin::pin!(self.messages((extent.first..=extent.last).rev()));
        let mut records = Vec::new();
        while let Some(Stored { position, record, .. }) = newest_first.try_next().await? {
            // Decide when to stop by the server's timestamps, which increase with the sequence number. The entries' own
            // times do not: they come from several clocks, and an entry may have been stored late or restored.
            if since.is_some_and(|since| position.stored.timestamp() < since.timestamp()) {
                break;
            }
            let is_recent = |record: &Record| since.is_none_or(|since| record.entry.time >= since);
            records.extend(record.filter(|record| is_recent(record) && is_wanted(record)));
        }
        records.reverse();
        Ok(audit::distinct(records))
    }
}
