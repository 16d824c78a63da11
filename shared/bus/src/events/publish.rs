//! A user's side: send an event, and wait for its result.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use async_nats::jetstream::{context::PublishErrorKind, message::PublishMessage};
use berth_model::{DnsLabel, manifest};
use bytes::Bytes;
use futures::StreamExt;
use tokio::time::{Instant, sleep, timeout_at};

use super::messages::{ACTION_HEADER, Action, Report};
use crate::{Bus, acknowledgement::require_stored, subjects};

/// How long to retry while the user's queue does not exist. A watcher that is starting creates it within this time.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for the headers, which count towards the server's `max_payload`.
const HEADER_BYTES: usize = 256;

impl Bus {
    /// Publishes manifests as `user`, and returns the event's result.
    pub async fn publish(
        &self,
        plane: &DnsLabel,
        user: &DnsLabel,
        action: Action,
        payload: Vec<u8>,
        timeout: Duration,
    ) -> anyhow::Result<Report> {
        if let Err(refusal) = manifest::check_size(payload.len()) {
            return Ok(Report::refused(refusal));
        }
        if payload.len() + HEADER_BYTES > self.client.max_payload() {
            bail!("the event has {} bytes, and the bus' max_payload is {}", payload.len(), self.client.max_payload());
        }
        let (payload, deadline) = (Bytes::from(payload), Instant::now() + timeout);
        let mut results = self.client.subscribe(subjects::result(plane, user)).await?;
        let mut ids = Vec::new();
        loop {
            // A result that is published while we are disconnected never reaches us. So after a reconnect the event is
            // sent again, and may be applied twice.
            let reconnected = self.reconnected();
            ids.push(Some(self.enqueue(plane, user, action, &payload, timeout.min(QUEUE_TIMEOUT)).await?));
            let mut own = results.by_ref().filter_map(|message| {
                std::future::ready(
                    serde_json::from_slice::<Report>(&message.payload).ok().filter(|report| ids.contains(&report.id)),
                )
            });
            tokio::select! {
                () = reconnected => {}
                report = timeout_at(deadline, own.next()) => return report.ok().flatten().with_context(|| {
                    format!("no result after {}s. The event is queued, and will be applied when plane {plane} and its watcher are back", timeout.as_secs())
                }),
            }
        }
    }

    async fn enqueue(
        &self,
        plane: &DnsLabel,
        user: &DnsLabel,
        action: Action,
        payload: &Bytes,
        timeout: Duration,
    ) -> anyhow::Result<String> {
        let (id, started) = (uuid::Uuid::new_v4().to_string(), Instant::now());
        let action = if action == Action::Delete { "delete" } else { "apply" };
        loop {
            let message =
                PublishMessage::build().payload(payload.clone()).message_id(&id).header(ACTION_HEADER, action);
            let Err(error) =
                require_stored(self.jetstream.send_publish(subjects::apply(plane, user), message).await?.await)
            else {
                return Ok(id);
            };
            if error.kind() == PublishErrorKind::Other {
                return Err(error).context("the bus refused the event; this user's queue may be full");
            }
            if started.elapsed() > timeout {
                ensure!(
                    error.kind() == PublishErrorKind::StreamNotFound,
                    "the bus does not answer ({error}). The event may have been stored"
                );
                bail!(
                    "the bus has no queue for user {user} in plane {plane}. Check the plane's name, and that its watcher runs"
                );
            }
            sleep(Duration::from_millis(200)).await;
        }
    }
}
