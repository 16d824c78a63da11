//! Reads the `state` stream in order, and fails if a message may have been missed.
//!
//! It does not use async-nats' ordered consumer, which stalls after a server is killed and skips messages after the
//! stream is recreated.

use std::{pin::Pin, time::Duration};

use anyhow::{Context as _, bail, ensure};
use async_nats::{
    Message, Subscriber,
    jetstream::{
        self,
        consumer::{self, AckPolicy, IntoConsumerConfig, push},
        response::Response,
    },
};
use futures::StreamExt;
use serde::Serialize;

use crate::{Bus, headers::header, subjects};

const HEARTBEAT: Duration = Duration::from_secs(1);
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize)]
struct CreateConsumer {
    stream_name: &'static str,
    config: consumer::Config,
}

impl Bus {
    /// Creates or updates a consumer. async-nats' own method appends a single filter to the API subject, which the
    /// accounts' permissions do not allow.
    async fn put_consumer(&self, config: push::Config) -> anyhow::Result<consumer::Info> {
        let (stream, name) = (subjects::STATE_STREAM, config.name.as_deref().unwrap_or_default());
        let subject = format!("CONSUMER.CREATE.{stream}.{name}");
        let body = CreateConsumer { stream_name: stream, config: config.into_consumer_config() };
        match self.jetstream.request(subject, &body).await? {
            Response::Ok(info) => Ok(info),
            Response::Err { error } => Err(error.into()),
        }
    }
}

/// One ephemeral push consumer. After any error it must be dropped, because it may have missed a message.
pub(crate) struct Reader {
    bus: Bus,
    config: push::Config,
    messages: Subscriber,
    reconnected: Pin<Box<dyn Future<Output = ()> + Send>>,
    delivered: u64,
    caught_up: bool,
}

impl Reader {
    pub async fn open(bus: &Bus, mut filters: Vec<String>, headers_only: bool) -> anyhow::Result<Self> {
        ensure!(bus.is_connected(), "not connected to the bus");
        let reconnected = Box::pin(bus.reconnected());
        let inbox = bus.client.new_inbox();
        let messages = bus.client.subscribe(inbox.clone()).await?;
        let config = push::Config {
            name: Some(uuid::Uuid::new_v4().simple().to_string()),
            deliver_subject: inbox,
            filter_subject: if filters.len() == 1 { filters.remove(0) } else { String::new() },
            filter_subjects: filters,
            headers_only,
            ack_policy: AckPolicy::None,
            flow_control: true,
            idle_heartbeat: HEARTBEAT,
            inactive_threshold: IDLE_TIMEOUT,
            memory_storage: true,
            num_replicas: 1,
            ..push::Config::default()
        };
        let info = bus.put_consumer(config.clone()).await?;
        let caught_up = info.num_pending == 0 && info.delivered.consumer_sequence == 0;
        Ok(Self { bus: bus.clone(), config, messages, reconnected, delivered: 0, caught_up })
    }

    /// Changes the consumer's filters, keeping its position. If the server has lost the consumer, this creates a new
    /// one, whose sequence numbers then fail the check in `next`.
    pub async fn set_filters(&mut self, filter_subjects: Vec<String>) -> anyhow::Result<()> {
        let config = push::Config { filter_subject: String::new(), filter_subjects, ..self.config.clone() };
        tokio::time::timeout(IDLE_TIMEOUT, self.bus.put_consumer(config)).await??;
        Ok(())
    }

    pub async fn replay<T>(&mut self, read: impl Fn(&Message, u64) -> Option<T>) -> anyhow::Result<Vec<T>> {
        let mut all = Vec::new();
        while !self.caught_up {
            all.extend(self.next().await?.and_then(|(message, sequence)| read(&message, sequence)));
        }
        Ok(all)
    }

    /// The next message with its stream sequence, or `None` after a heartbeat or a flow-control message.
    pub async fn next(&mut self) -> anyhow::Result<Option<(Message, u64)>> {
        let message = tokio::select! {
            biased;
            () = &mut self.reconnected => bail!("the bus has reconnected"),
            message = tokio::time::timeout(IDLE_TIMEOUT, self.messages.next()) => {
                message.ok().flatten().context("the stream has gone silent")?
            }
        };
        if message.status.is_some() {
            return self.handle_control_message(&message).await.map(|()| None);
        }
        let message = jetstream::Message { message, context: self.bus.jetstream.clone() };
        let info = message.info().map_err(anyhow::Error::from_boxed)?;
        self.delivered += 1;
        ensure!(info.consumer_sequence == self.delivered, "a message was lost");
        self.caught_up |= info.pending == 0;
        let sequence = info.stream_sequence;
        Ok(Some((message.message, sequence)))
    }

    async fn handle_control_message(&mut self, message: &Message) -> anyhow::Result<()> {
        if let Some(resume) = message.reply.as_deref().or(header(message, "Nats-Consumer-Stalled")) {
            return Ok(self.bus.client.publish(resume.to_owned(), "".into()).await?);
        }
        // An idle heartbeat means that the server has nothing more to send. It ends the replay even if the message that
        // we expected last has been purged.
        let sent = header(message, "Nats-Last-Consumer").and_then(|sent| sent.parse().ok());
        ensure!(sent == Some(self.delivered), "the consumer was removed, or a message was lost");
        self.caught_up = true;
        Ok(())
    }
}
