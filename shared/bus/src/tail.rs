//! Polls the `state` stream as the bus user `admin`, who may get stored messages but may not create a consumer.
//!
//! A plain subscription would also show messages that the stream rejected, such as those of a watcher that has been
//! replaced. Asking for the messages after a cursor shows exactly what is stored.

use anyhow::{Context as _, ensure};
use async_nats::jetstream::{
    message::StreamMessage,
    stream::{RawMessageErrorKind, Stream},
};
use berth_model::{Change, Key, Kind};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use crate::{Bus, state, subjects};

const IN_FLIGHT: usize = 32;
/// The range of sequence numbers is split into at most about this many slices, which are read concurrently. The stream
/// keeps only one message per object, so most numbers are unused and the rest may be close together. Many small slices
/// spread the work evenly.
const MAX_SLICES: u64 = 256;
const SMALLEST_SLICE: u64 = 16;
const RETRIES: u32 = 3;

/// One object's state as the stream holds it.
pub struct Stored {
    /// The object.
    pub key: Key,
    /// The parsed message.
    pub change: Change,
    /// The whole object, or its tombstone.
    pub json: Bytes,
}

/// A cursor in the `state` stream.
pub struct Tail {
    stream: Stream<()>,
    /// When the stream was created, to notice that it has been recreated and its sequences have restarted.
    created: Option<i128>,
    /// Each filter, and the sequence up to which it has been read.
    cursors: Vec<(String, u64)>,
}

impl Bus {
    /// Opens a cursor at the start of the stream. It reads these kinds in every plane, or all kinds for `None`.
    pub async fn tail(&self, kinds: Option<&[Kind]>) -> anyhow::Result<Tail> {
        let api = self.read_api();
        let filters = match kinds {
            Some(kinds) => kinds.iter().map(|kind| subjects::kind_state("*", *kind)).collect(),
            None => vec![subjects::ALL_STATE.to_owned()],
        };
        Ok(Tail {
            stream: api.get_stream_no_info(subjects::STATE_STREAM).await?,
            created: None,
            cursors: filters.into_iter().map(|filter| (filter, 0)).collect(),
        })
    }
}

impl Tail {
    /// What was stored since the last call, in order for each object. After an error, start a new tail.
    pub async fn read(&mut self) -> anyhow::Result<Vec<Stored>> {
        let info = self.stream.get_info().await.context("cannot read the state stream")?;
        let (created, last) = (info.created.unix_timestamp_nanos(), info.state.last_sequence);
        ensure!(
            *self.created.get_or_insert(created) == created && self.cursors.iter().all(|(_, cursor)| *cursor <= last),
            "the state stream was recreated"
        );
        let mut all = Vec::new();
        for (filter, cursor) in self.cursors.iter_mut().filter(|(_, cursor)| *cursor < last) {
            let width = ((last - *cursor) / MAX_SLICES).max(SMALLEST_SLICE);
            let (stream, filter) = (&self.stream, &**filter);
            let starts = (*cursor + 1..=last).step_by(width as usize);
            let slices = starts.map(|from| slice(stream, filter, from, last.min(from + width - 1)));
            let mut messages: Vec<StreamMessage> =
                futures::stream::iter(slices).buffered(IN_FLIGHT).try_concat().await?;
            // Read past the end too. An object that changed during the read was removed from its slice and appended,
            // and would be missed.
            messages.extend(slice(stream, filter, last + 1, u64::MAX).await?);
            *cursor = messages.last().map_or(last, |message| message.sequence.max(last));
            all.extend(messages.into_iter().filter_map(parse_message));
        }
        Ok(all)
    }
}

async fn slice(stream: &Stream<()>, filter: &str, mut from: u64, to: u64) -> anyhow::Result<Vec<StreamMessage>> {
    let (mut messages, mut failures) = (Vec::new(), 0);
    while from <= to {
        let message = match stream.get_first_raw_message_by_subject(filter, from).await {
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => break,
            // On a busy host, one call among thousands may time out. Retry it, so that the whole read does not fail.
            Err(_) if failures < RETRIES => {
                failures += 1;
                continue;
            }
            message => message.context("cannot read the state stream")?,
        };
        from = message.sequence + 1;
        messages.extend((message.sequence <= to).then_some(message));
    }
    Ok(messages)
}

fn parse_message(message: StreamMessage) -> Option<Stored> {
    let (key, json) = (subjects::parse_state(&message.subject)?, message.payload);
    let change = state::decode(&key, message.headers.get(state::TYPE_HEADER).map(|value| value.as_str()), &json);
    Some(Stored { change: change.unwrap_or_else(|_| Change::Garbled(key.clone())), key, json })
}
