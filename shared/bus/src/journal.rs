//! Each plane's journal: a single message in which its watcher lists the audited writes that are in flight. If the
//! watcher crashes, its successor reads the journal to find the writes that may still need an audit entry.

use async_nats::jetstream::message::PublishMessage;
use berth_model::DnsLabel;
use bytes::Bytes;

use crate::{Bus, audit::none_if_no_message, subjects};

impl Bus {
    /// The journal's sequence number and its contents; 0 and no bytes if the plane has no journal.
    pub async fn read_journal(&self, plane: &DnsLabel) -> anyhow::Result<(u64, Bytes)> {
        let stream = self.stream(subjects::JOURNAL_STREAM).await?;
        let message = none_if_no_message(stream.get_last_raw_message_by_subject(&subjects::journal(plane)).await)?;
        Ok(message.map(|message| (message.sequence, message.payload)).unwrap_or_default())
    }

    /// Replaces the journal, and returns its new sequence number. This is a compare-and-swap: it fails unless the
    /// current sequence number is `expected`, so a watcher that has been replaced cannot overwrite its successor's
    /// journal.
    pub async fn write_journal(&self, plane: &DnsLabel, contents: Vec<u8>, expected: u64) -> anyhow::Result<u64> {
        let message = PublishMessage::build().payload(contents.into()).expected_last_subject_sequence(expected);
        Ok(self.jetstream.send_publish(subjects::journal(plane), message).await?.await?.sequence)
    }
}
