//! A watcher's side: take one user's events in order, one at a time.

use std::time::Duration;

use anyhow::bail;
use async_nats::jetstream::{
    self, AckKind,
    consumer::PullConsumer,
    message::PublishMessage,
    stream::{LastRawMessageErrorKind, Stream},
};
use berth_model::DnsLabel;
use futures::StreamExt;
use tokio::time::Instant;

use super::{
    consumer::{self, ACK_WAIT},
    crashes,
    messages::{ACTION_HEADER, Action, Report},
};
use crate::{Bus, subjects};

const PROGRESS: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_secs(5);
/// The header on a result that identifies the stored event that it answers.
const EVENT_HEADER: &str = "Berth-Event";

/// One user's events for one plane.
pub struct Queue {
    bus: Bus,
    stream: Stream<()>,
    consumer: PullConsumer,
    results: String,
}

/// An event that has been delivered and not yet acknowledged.
pub struct Event {
    message: jetstream::Message,
    stream: Stream<()>,
    /// Identifies the event uniquely. It includes the publish time, because a recreated stream reuses sequence numbers.
    identity: String,
    is_redelivered: bool,
}

impl Event {
    fn header(&self, name: &str) -> Option<&str> {
        // NATS keeps the case of header names, and clients differ in what they send.
        let (_, values) = self
            .message
            .headers
            .as_ref()?
            .iter()
            .find(|(key, _)| AsRef::<str>::as_ref(key).eq_ignore_ascii_case(name))?;
        Some(values.first()?.as_str())
    }

    /// What the event asks for, or an error message if its `Berth-Action` header is invalid.
    pub fn action(&self) -> Result<Action, String> {
        match self.header(ACTION_HEADER).unwrap_or("apply").trim().to_ascii_lowercase().as_str() {
            "apply" => Ok(Action::Apply),
            "delete" => Ok(Action::Delete),
            other => Err(format!("{ACTION_HEADER} must be apply or delete, not {other:.40}")),
        }
    }

    /// The manifests.
    pub fn payload(&self) -> &[u8] {
        &self.message.payload
    }

    /// Whether it has been delivered before, to this watcher or another.
    pub fn is_redelivered(&self) -> bool {
        self.is_redelivered
    }

    /// Runs the one step of handling this event that could crash the process. If several processes in a row have died
    /// in that step, returns `None` without running it, so that one event cannot keep the watchers in a crash loop.
    pub async fn unless_it_crashes<T>(&self, step: impl Future<Output = T>) -> Option<T> {
        // Counting crashes costs two disk writes on the NATS server, so it is skipped on the first delivery.
        if self.is_redelivered { crashes::guard(&self.stream, &self.identity, step).await } else { Some(step.await) }
    }
}

impl Bus {
    /// Opens a user's queue, and creates it if it is missing.
    pub async fn queue(&self, plane: &DnsLabel, user: &DnsLabel, replicas: usize) -> anyhow::Result<Queue> {
        let stream = self.ensure_apply_stream(plane, user, replicas).await?;
        let consumer = consumer::put(&stream, consumer::note(&stream).await).await?;
        Ok(Queue { bus: self.clone(), stream, consumer, results: subjects::result(plane, user) })
    }
}

impl Queue {
    /// Waits for the next event, has `handle` work on it, and publishes the result. After an error, open the queue
    /// again: NATS redelivers an event that was not acknowledged.
    pub async fn serve_one(&self, handle: impl AsyncFnOnce(&Event) -> Report) -> anyhow::Result<()> {
        let event = tokio::select! {
            event = self.next() => event?,
            () = self.bus.reconnected() => bail!("the bus has reconnected"),
        };
        // Skip a redelivered event that already has a result: only its acknowledgement was lost. Applying it again
        // could recreate an object that has been deleted since.
        if !event.is_redelivered || !self.was_answered(&event.identity).await? {
            let report = tokio::select! {
                biased;
                error = keep_in_progress(&event) => return Err(error),
                report = handle(&event) => report,
            };
            self.answer(Report { id: event.header("Nats-Msg-Id").map(Into::into), ..report }, &event.identity).await?;
        }
        event.message.double_ack().await.map_err(anyhow::Error::from_boxed)
    }

    async fn next(&self) -> anyhow::Result<Event> {
        loop {
            let mut batch = self.consumer.batch().max_messages(1).expires(POLL).messages().await?;
            match batch.next().await {
                Some(message) => return self.event(message.map_err(anyhow::Error::from_boxed)?),
                // A pull from a deleted consumer ends just like one that found nothing. So ask for the consumer's info,
                // which fails if it was deleted.
                None => drop(self.consumer.get_info().await?),
            }
        }
    }

    fn event(&self, message: jetstream::Message) -> anyhow::Result<Event> {
        let info = message.info().map_err(anyhow::Error::from_boxed)?;
        let identity = format!("{}.{}", info.stream_sequence, info.published.unix_timestamp_nanos());
        let is_redelivered = info.delivered > 1;
        Ok(Event { message, stream: self.stream.clone(), identity, is_redelivered })
    }

    async fn was_answered(&self, identity: &str) -> anyhow::Result<bool> {
        match self.bus.stream(subjects::RESULT_STREAM).await?.get_last_raw_message_by_subject(&self.results).await {
            Ok(last) => Ok(last.headers.get(EVENT_HEADER).is_some_and(|answered| answered.as_str() == identity)),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    async fn answer(&self, report: Report, identity: &str) -> anyhow::Result<()> {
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

/// Sends in-progress acknowledgements, so that NATS does not redeliver the event. Returns only when another watcher may
/// have been given the event, for example because this process was paused. The caller must then stop working on it.
async fn keep_in_progress(event: &Event) -> anyhow::Error {
    loop {
        let since = Instant::now();
        tokio::time::sleep(PROGRESS).await;
        if since.elapsed() > ACK_WAIT - PROGRESS {
            return anyhow::anyhow!("paused for too long to keep the event");
        }
        if let Err(error) = event.message.double_ack_with(AckKind::Progress).await {
            return anyhow::Error::from_boxed(error);
        }
    }
}
