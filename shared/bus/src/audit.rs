//! Writing and reading the audit log.

use std::time::Duration;

use anyhow::Context as _;
use async_nats::jetstream::{message::PublishMessage, stream::RawMessageErrorKind};
use berth_model::{Time, audit::Entry};
use futures::StreamExt;

use crate::{Bus, Role, subjects};

const IN_FLIGHT: usize = 64;
/// With `PAUSE`, long enough for a replicated stream to elect a new leader.
const ATTEMPTS: u32 = 8;
const PAUSE: Duration = Duration::from_secs(2);

impl Bus {
    /// Records what a service did. Returns before the entry is stored, and retries in the background. If that fails,
    /// the entry is only in the service's own log.
    pub async fn audit(&self, actor: &Role, entry: &Entry) {
        let Entry { action, plane, kind, namespace, name, cause, .. } = entry;
        tracing::info!(plane, "{action} {kind} {namespace}/{name}: {cause}");
        let (jetstream, subject) = (self.jetstream.clone(), subjects::audit(actor, action));
        let payload = serde_json::to_vec(entry).unwrap_or_default();
        let message = PublishMessage::build().payload(payload.into()).message_id(uuid::Uuid::new_v4().to_string());
        let mut sent = jetstream.send_publish(subject.clone(), message.clone()).await;
        tokio::spawn(async move {
            for attempt in 1.. {
                let Err(error) = async { sent?.await }.await else { return };
                if attempt == ATTEMPTS {
                    return tracing::warn!("cannot write the audit log: {error}");
                }
                tokio::time::sleep(PAUSE).await;
                sent = jetstream.send_publish(subject.clone(), message.clone()).await;
            }
        });
    }

    /// Records what an operator is about to do, and returns once that is stored. Only `admin` may.
    pub async fn audit_as_admin(&self, entry: &Entry) -> anyhow::Result<()> {
        let subject = subjects::admin_audit(&entry.action);
        self.jetstream.publish(subject, serde_json::to_vec(entry)?.into()).await?.await?;
        Ok(())
    }

    /// The wanted entries since some time, oldest first. Only `admin` may read them.
    pub async fn read_audit(
        &self,
        since: Option<Time>,
        is_wanted: impl Fn(&Entry) -> bool,
    ) -> anyhow::Result<Vec<Entry>> {
        let api = self.read_api();
        let stream = api
            .get_stream(subjects::AUDIT_STREAM)
            .await
            .context("cannot read the audit log; only the bus user admin may")?;
        let state = &stream.cached_info().state;
        let newest_first = futures::stream::iter((state.first_sequence.max(1)..=state.last_sequence).rev());
        let mut messages = newest_first.map(|sequence| stream.get_raw_message(sequence)).buffered(IN_FLIGHT);
        let mut entries = Vec::new();
        while let Some(message) = messages.next().await {
            let message = match message {
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => continue,
                message => message?,
            };
            // Stop by the server's timestamps, which rise with the sequence. The entries' own times come from several
            // clocks, and may be out of order.
            if since.is_some_and(|since| message.time.unix_timestamp() < since.timestamp()) {
                break;
            }
            let entry = serde_json::from_slice::<Entry>(&message.payload).ok();
            entries.extend(entry.filter(|entry| since.is_none_or(|since| entry.time >= since) && is_wanted(entry)));
        }
        entries.reverse();
        Ok(entries)
    }
}
