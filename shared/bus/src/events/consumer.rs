//! The JetStream consumer of a user's event queue. Watchers keep a note in its metadata to count crashes: see
//! `crashes.rs`.

use std::time::Duration;

use async_nats::jetstream::{
    consumer::{PullConsumer, pull},
    stream::Stream,
};

use crate::subjects::APPLY_CONSUMER;

/// How long NATS waits for an acknowledgement, or an in-progress acknowledgement, before it redelivers the event to
/// another watcher.
pub(super) const ACK_WAIT: Duration = Duration::from_secs(5);
/// The key of the note in the consumer's metadata.
const NOTE: &str = "berth.dev/in-progress";

/// Creates the consumer, or updates it in place, which keeps its position.
pub(super) async fn put(stream: &Stream<()>, note: Option<String>) -> anyhow::Result<PullConsumer> {
    let config = pull::Config {
        durable_name: Some(APPLY_CONSUMER.into()),
        ack_wait: ACK_WAIT,
        // Deliver one event at a time. Otherwise a redelivered event could be applied after a later one, and undo it.
        max_ack_pending: 1,
        metadata: note.map(|note| (NOTE.into(), note)).into_iter().collect(),
        ..pull::Config::default()
    };
    Ok(stream.create_consumer(config).await?)
}

/// The consumer's note; `None` if it has none, or cannot be read.
pub(super) async fn note(stream: &Stream<()>) -> Option<String> {
    stream.consumer_info(APPLY_CONSUMER).await.ok()?.config.metadata.remove(NOTE)
}
