//! Feeds a cache from the `state` stream, like an informer's list and watch: a full replay, then each change.
//!
//! Whenever a message may have been missed, the feed sends [`Update::Lost`] and starts again with a full replay. It
//! does not use async-nats' ordered consumer, which stalls after a server is killed and skips messages after the stream
//! is recreated.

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
use berth_model::{Change, DnsLabel, Key, Kind};
use futures::StreamExt;
use serde_json::json;
use tokio::sync::mpsc;

use crate::{Bus, headers::header, state, subjects};

const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(250);

/// What a cache has to do.
pub enum Update {
    /// Replace the whole cache with these objects.
    Reset(Vec<Change>),
    /// Apply one change.
    Change(Change),
    /// Changes may have been missed. Do not act on the cache until the next `Reset`.
    Lost,
}

/// What the stream holds for one object, without the payload.
pub struct Header {
    /// The object.
    pub key: Key,
    /// The message's place in the stream.
    pub sequence: u64,
    /// The [`state::Fact`]'s id; empty if the message is not one.
    pub id: String,
    /// Whether it is a tombstone.
    pub deleted: bool,
}

impl Bus {
    /// Follows the state of some kinds in one plane, or in all, until the receiver is dropped.
    pub fn follow(&self, plane: Option<&DnsLabel>, kinds: &[Kind]) -> mpsc::Receiver<Update> {
        let (plane, kinds) = (plane.cloned(), [kinds, &[Kind::Plane]].concat());
        let (sender, receiver) = mpsc::channel(1024);
        let bus = self.clone();
        tokio::spawn(async move {
            let mut last_error = String::new();
            loop {
                let Err(error) = bus.forward(plane.as_ref(), &kinds, &sender).await;
                if sender.send(Update::Lost).await.is_err() {
                    return;
                }
                if last_error != error.to_string() {
                    tracing::info!("reading the state again: {error:#}");
                    last_error = error.to_string();
                }
                tokio::time::sleep(RETRY).await;
            }
        });
        receiver
    }

    /// Sends one replay and then changes, until something goes wrong.
    ///
    /// The replay asks for every kind and filters here. With a list of subject filters, even a list of one, NATS 2.10
    /// reads the same blocks from its disk again and again.
    async fn forward(
        &self,
        plane: Option<&DnsLabel>,
        kinds: &[Kind],
        sender: &mpsc::Sender<Update>,
    ) -> anyhow::Result<std::convert::Infallible> {
        let mut reader =
            Reader::open(self, plane.map_or(subjects::ALL_STATE.into(), |plane| subjects::plane_state(plane)), false)
                .await?;
        let change = |message: &Message| change(message, kinds).inspect(|change| self.traces.record(change, message));
        let replay = reader.replay(|message, _| change(message)).await?;
        ensure!(sender.send(Update::Reset(replay)).await.is_ok(), "the feed's receiver was dropped");
        let filters = kinds.iter().map(|kind| subjects::kind_state(plane.map_or("*", |plane| plane), *kind));
        if let Err(error) = reader.narrow(filters.collect()).await {
            tracing::warn!("the bus goes on sending the state of every kind: {error:#}");
        }
        loop {
            if let Some(change) = reader.next().await?.and_then(|(message, _)| change(&message)) {
                ensure!(sender.send(Update::Change(change)).await.is_ok(), "the feed's receiver was dropped");
            }
        }
    }

    /// What the stream holds for one plane now. A watcher compares it with the plane, to publish only what differs.
    pub async fn state_headers(&self, plane: &DnsLabel) -> anyhow::Result<Vec<Header>> {
        let mut reader = Reader::open(self, subjects::plane_state(plane), true).await?;
        let read = |message: &Message, sequence| {
            let id =
                header(message, state::FACT_HEADER).or(header(message, state::ID_HEADER)).unwrap_or_default().into();
            let deleted = header(message, state::TYPE_HEADER) == Some(state::DELETED);
            Some(Header { key: subjects::parse_state(&message.subject)?, sequence, id, deleted })
        };
        reader.replay(read).await
    }

    /// Creates or updates a consumer. async-nats' own method appends a single filter to the API subject, which the
    /// accounts' permissions do not allow.
    async fn put_consumer(&self, config: push::Config) -> anyhow::Result<consumer::Info> {
        let (stream, name) = (subjects::STATE_STREAM, config.name.as_deref().unwrap_or_default());
        let subject = format!("CONSUMER.CREATE.{stream}.{name}");
        let body = json!({"stream_name": stream, "config": config.into_consumer_config()});
        match self.jetstream.request(subject, &body).await? {
            Response::Ok(info) => Ok(info),
            Response::Err { error } => Err(error.into()),
        }
    }
}

fn change(message: &Message, kinds: &[Kind]) -> Option<Change> {
    let key = subjects::parse_state(&message.subject).filter(|key| kinds.contains(&key.kind()))?;
    let change = state::decode(&key, header(message, state::TYPE_HEADER), &message.payload);
    Some(change.unwrap_or_else(|error| {
        tracing::warn!("the state of {key} in plane {} does not parse: {error}", key.plane());
        Change::Garbled(key)
    }))
}

/// One ephemeral push consumer. After any error it must be dropped, because it may have missed a message.
struct Reader {
    bus: Bus,
    config: push::Config,
    messages: Subscriber,
    reconnected: Pin<Box<dyn Future<Output = ()> + Send>>,
    delivered: u64,
    caught_up: bool,
}

impl Reader {
    async fn open(bus: &Bus, filter: String, headers_only: bool) -> anyhow::Result<Self> {
        ensure!(bus.is_connected(), "not connected to the bus");
        let reconnected = Box::pin(bus.reconnected());
        let inbox = bus.client.new_inbox();
        let messages = bus.client.subscribe(inbox.clone()).await?;
        let config = push::Config {
            name: Some(uuid::Uuid::new_v4().simple().to_string()),
            deliver_subject: inbox,
            filter_subject: filter,
            headers_only,
            ack_policy: AckPolicy::None,
            flow_control: true,
            idle_heartbeat: HEARTBEAT,
            inactive_threshold: SILENCE,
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
    async fn narrow(&mut self, filter_subjects: Vec<String>) -> anyhow::Result<()> {
        let config = push::Config { filter_subject: String::new(), filter_subjects, ..self.config.clone() };
        tokio::time::timeout(SILENCE, self.bus.put_consumer(config)).await??;
        Ok(())
    }

    async fn replay<T>(&mut self, read: impl Fn(&Message, u64) -> Option<T>) -> anyhow::Result<Vec<T>> {
        let mut all = Vec::new();
        while !self.caught_up {
            all.extend(self.next().await?.and_then(|(message, sequence)| read(&message, sequence)));
        }
        Ok(all)
    }

    /// The next message with its stream sequence, or `None` after a heartbeat or a flow-control message.
    async fn next(&mut self) -> anyhow::Result<Option<(Message, u64)>> {
        let message = tokio::select! {
            message = tokio::time::timeout(SILENCE, self.messages.next()) => message.ok().flatten().context("the stream has gone silent")?,
            () = &mut self.reconnected => bail!("the bus has reconnected"),
        };
        if message.status.is_some() {
            return self.control(&message).await.map(|()| None);
        }
        let message = jetstream::Message { message, context: self.bus.jetstream.clone() };
        let info = message.info().map_err(anyhow::Error::from_boxed)?;
        self.delivered += 1;
        ensure!(info.consumer_sequence == self.delivered, "a message was lost");
        self.caught_up |= info.pending == 0;
        let sequence = info.stream_sequence;
        Ok(Some((message.message, sequence)))
    }

    async fn control(&mut self, message: &Message) -> anyhow::Result<()> {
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
