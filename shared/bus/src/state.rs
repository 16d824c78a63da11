//! The messages of the `state` stream, which only a plane's watcher writes.

use std::time::Duration;

use anyhow::Context as _;
use async_nats::{HeaderMap, jetstream::message::PublishMessage};
use berth_model::{Any, Change, Key, Meta, trace::TraceContext};

use futures::{Stream, StreamExt, future::ready};

#[allow(deprecated)]
pub use crate::deprecated::Fact;
use crate::{Bus, headers::header, subjects, trace::PARENT_HEADER};

pub(crate) const TYPE_HEADER: &str = "ce-type";
/// The header with an id that is unique for each message, as CloudEvents requires. A [`StateMessage`]'s id cannot be
/// used for that, because an object can return to an earlier state.
pub(crate) const ID_HEADER: &str = "ce-id";
/// Holds the [`StateMessage`]'s id. A stored message without this header has that id in `ce-id`.
pub(crate) const FACT_HEADER: &str = "Berth-Fact";
pub(crate) const CHANGED: &str = "dev.berth.object.changed";
pub(crate) const DELETED: &str = "dev.berth.object.deleted";

/// How long a tombstone stays in the stream. A cache that missed one would keep a deleted object for ever, so this is
/// far longer than a cache can lag without being rebuilt.
pub const TOMBSTONE_LIFE: Duration = Duration::from_secs(3600);

/// One message for the state stream, ready to publish: either an object's full current state, or a tombstone which
/// records that it was deleted.
#[derive(Clone)]
pub struct StateMessage {
    /// The object.
    pub key: Key,
    /// An id that changes whenever the payload does, so that a watcher can compare state without reading payloads.
    pub id: String,
    /// Whether this is a tombstone: the record that the object was deleted.
    pub deleted: bool,
    /// The whole object as JSON.
    pub payload: Vec<u8>,
    /// The span of the write that caused this state.
    pub trace: Option<TraceContext>,
}

impl StateMessage {
    /// The message's headers: its CloudEvents attributes, its id and its trace context.
    pub(crate) fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert("ce-specversion", "1.0");
        headers.insert(TYPE_HEADER, if self.deleted { DELETED } else { CHANGED });
        headers.insert(FACT_HEADER, self.id.as_str());
        headers.insert(ID_HEADER, uuid::Uuid::new_v4().to_string());
        headers.insert("ce-source", format!("/berth/planes/{}", self.key.plane()));
        headers.insert("ce-subject", subjects::state(&self.key));
        headers.insert("ce-time", chrono::Utc::now().to_rfc3339());
        headers.insert("ce-datacontenttype", "application/json");
        headers.insert("content-type", "application/json");
        if let Some(context) = self.trace {
            headers.insert(PARENT_HEADER, context.to_string());
        }
        headers
    }
}

/// Parses a stored message into a change to its object.
pub(crate) fn decode(key: &Key, event_type: Option<&str>, payload: &[u8]) -> serde_json::Result<Change> {
    #[derive(serde::Deserialize)]
    struct Tombstone {
        metadata: Meta,
    }
    match event_type {
        Some(CHANGED) => Any::parse(key.clone(), payload).map(Change::Present),
        Some(DELETED) => {
            serde_json::from_slice(payload).map(|last: Tombstone| Change::Deleted(key.clone(), last.metadata))
        }
        _ => Err(serde::de::Error::custom("it has no known ce-type")),
    }
}

impl Bus {
    /// Publishes an object's state. It is stored only if the subject's last sequence is `expected` (0 for none), so a
    /// watcher that has been replaced cannot overwrite newer state.
    ///
    /// The returned future waits for the acknowledgement and gives the new sequence. Await it later to keep many
    /// messages in flight, in order.
    pub async fn publish_state(
        &self,
        message: StateMessage,
        expected: u64,
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<u64>> + use<>> {
        self.publish_at(subjects::state(&message.key), message.headers(), message.payload, expected).await
    }

    pub(crate) async fn publish_at(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Vec<u8>,
        expected: u64,
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<u64>> + use<>> {
        let message =
            PublishMessage::build().headers(headers).payload(payload.into()).expected_last_subject_sequence(expected);
        let acknowledged = self.jetstream.send_publish(subject.clone(), message).await?;
        Ok(async move { Ok(acknowledged.await.with_context(|| format!("cannot publish {subject}"))?.sequence) })
    }

    /// Notifies a user of a change to one of their requests, with the same message that goes to the state stream. The
    /// notification is not stored, so a client that was disconnected must list its requests again.
    pub async fn publish_change(&self, user: &str, message: &StateMessage) -> anyhow::Result<()> {
        let subject = subjects::change(message.key.plane(), user);
        Ok(self.client.publish_with_headers(subject, message.headers(), message.payload.clone().into()).await?)
    }

    /// Subscribes to a user's notifications from [`Self::publish_change`], and yields the key of each changed object.
    pub async fn changes(&self, plane: &str, user: &str) -> anyhow::Result<impl Stream<Item = Key> + use<>> {
        let messages = self.client.subscribe(subjects::change(plane, user)).await?;
        Ok(messages.filter_map(|message| ready(header(&message, "ce-subject").and_then(subjects::parse_state))))
    }

    /// The sequence of an object's stored state, read from the stream's leader.
    pub async fn state_sequence(&self, key: &Key) -> anyhow::Result<u64> {
        self.sequence_at(&subjects::state(key)).await
    }

    pub(crate) async fn sequence_at(&self, subject: &str) -> anyhow::Result<u64> {
        let stream = self.stream(subjects::STATE_STREAM).await?;
        Ok(stream.get_last_raw_message_by_subject(subject).await?.sequence)
    }

    /// Removes the tombstone at this sequence. A newer message on the subject survives.
    pub async fn purge_tombstone(&self, key: &Key, sequence: u64) -> anyhow::Result<()> {
        self.purge_at(subjects::state(key), sequence).await
    }

    pub(crate) async fn purge_at(&self, subject: String, sequence: u64) -> anyhow::Result<()> {
        let stream = self.stream(subjects::STATE_STREAM).await?;
        stream.purge().filter(subject).sequence(sequence + 1).await?;
        Ok(())
    }
}
