//! A watcher's side: take one user's events in order, one at a time.

use std::time::Duration;

use anyhow::bail;
use async_nats::jetstream::{
    self, AckKind,
    consumer::{PullConsumer, pull},
    message::PublishMessage,
    stream::LastRawMessageErrorKind,
};
use berth_model::DnsLabel;
use futures::StreamExt;
use tokio::time::Instant;

use super::messages::{ACTION_HEADER, Action, Report};
use crate::{Bus, subjects};

/// How long NATS waits for a progress report before it redelivers the event to another watcher.
const ACK_WAIT: Duration = Duration::from_secs(5);
const PROGRESS: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_secs(5);
/// The header on a result that identifies the stored event that it answers.
const EVENT_HEADER: &str = "Berth-Event";

/// One user's events for one plane.
pub struct Queue {
    bus: Bus,
    consumer: PullConsumer,
    results: String,
}

/// An event that has been delivered and not yet acknowledged.
pub struct Event(jetstream::Message);

impl Event {
    fn header(&self, name: &str) -> Option<&str> {
        // NATS keeps the case of header names, and clients differ in what they send.
        let (_, values) =
            self.0.headers.as_ref()?.iter().find(|(key, _)| AsRef::<str>::as_ref(key).eq_ignore_ascii_case(name))?;
        Some(values.first()?.as_str())
    }

    /// What the event asks for, or why that is unclear.
    pub fn action(&self) -> Result<Action, String> {
        match self.header(ACTION_HEADER).unwrap_or("apply").trim().to_ascii_lowercase().as_str() {
            "apply" => Ok(Action::Apply),
            "delete" => Ok(Action::Delete),
            other => Err(format!("{ACTION_HEADER} must be apply or delete, not {other:.40}")),
        }
    }

    /// The manifests.
    pub fn payload(&self) -> &[u8] {
        &self.0.payload
    }
}

impl Bus {
    /// Opens a user's queue, making it if need be.
    pub async fn queue(&self, plane: &DnsLabel, user: &DnsLabel, replicas: usize) -> anyhow::Result<Queue> {
        let config = pull::Config {
            durable_name: Some(subjects::APPLY_CONSUMER.into()),
            ack_wait: ACK_WAIT,
            // Deliver one event at a time. Otherwise a redelivered event could be applied after a later one, and undo
            // it.
            max_ack_pending: 1,
            ..pull::Config::default()
        };
        let consumer = self.ensure_apply_stream(plane, user, replicas).await?.create_consumer(config).await?;
        Ok(Queue { bus: self.clone(), consumer, results: subjects::result(plane, user) })
    }
}

impl Queue {
    /// Waits for the next event, has `handle` work on it, and publishes the result.
    /// After an error, open the queue again: the event will come back.
    pub async fn serve_one(&self, handle: impl AsyncFnOnce(&Event) -> Report) -> anyhow::Result<()> {
        let event = tokio::select! {
            event = self.next() => event?,
            () = self.bus.reconnected() => bail!("the bus has reconnected"),
        };
        let info = event.0.info().map_err(anyhow::Error::from_boxed)?;
        let identity = format!("{}.{}", info.stream_sequence, info.published.unix_timestamp_nanos());
        // Skip a redelivered event that already has a result: only its acknowledgement was lost. Applying it again
        // could recreate an object that has been deleted since.
        if info.delivered == 1 || !self.was_answered(&identity).await? {
            let report = tokio::select! {
                biased;
                error = keep_in_progress(&event) => return Err(error),
                report = handle(&event) => report,
            };
            self.answer(Report { id: event.header("Nats-Msg-Id").map(Into::into), ..report }, identity).await?;
        }
        event.0.double_ack().await.map_err(anyhow::Error::from_boxed)
    }

    async fn next(&self) -> anyhow::Result<Event> {
        loop {
            let mut batch = self.consumer.batch().max_messages(1).expires(POLL).messages().await?;
            match batch.next().await {
                Some(message) => return Ok(Event(message.map_err(anyhow::Error::from_boxed)?)),
                // A pull from a deleted consumer ends just like one that found nothing. This call fails if it is gone.
                None => drop(self.consumer.get_info().await?),
            }
        }
    }

    async fn was_answered(&self, identity: &str) -> anyhow::Result<bool> {
        match self.bus.stream(subjects::RESULT_STREAM).await?.get_last_raw_message_by_subject(&self.results).await {
            Ok(last) => Ok(last.headers.get(EVENT_HEADER).is_some_and(|answered| answered.as_str() == identity)),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    async fn answer(&self, report: Report, identity: String) -> anyhow::Result<()> {
        let mut payload = serde_json::to_vec(&report)?;
        // Shorten a result that is too large to publish. Otherwise its event would be redelivered for ever, and block
        // the queue.
        if payload.len() + 1024 > self.bus.client.max_payload() {
            let message = format!("{:.1000} (the objects' own results are too large to send)", report.message);
            let id = report.id.map(|id| format!("{id:.1000}"));
            payload = serde_json::to_vec(&Report { id, ok: report.ok, objects: vec![], message })?;
        }
        let message = PublishMessage::build().payload(payload.into()).header(EVENT_HEADER, identity);
        self.bus.jetstream.send_publish(self.results.clone(), message).await?.await?;
        Ok(())
    }
}

/// Reports progress, so that NATS does not redeliver the event. Returns only when another watcher may have been given
/// it, as after this process was paused. Work on it must then stop.
async fn keep_in_progress(event: &Event) -> anyhow::Error {
    loop {
        let since = Instant::now();
        tokio::time::sleep(PROGRESS).await;
        if since.elapsed() > ACK_WAIT - PROGRESS {
            return anyhow::anyhow!("paused for too long to keep the event");
        }
        if let Err(error) = event.0.double_ack_with(AckKind::Progress).await {
            return anyhow::Error::from_boxed(error);
        }
    }
}
