//! Reading the `state` stream: a full replay, then the changes.
//!
//! The client's own ordered consumer stalls after a server is killed, and skips messages after the stream is made
//! anew. This one gives up at any doubt, and starts again with a full replay.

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
use berth_model::{Change, Key, Kind, Label};
use futures::StreamExt;
use serde_json::json;
use tokio::sync::mpsc;

use crate::{Bus, headers::header, state, subjects};

const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(250);

/// What a cache has to do.
pub enum Update {
    /// Replace everything with this.
    Reset(Vec<Change>),
    /// Take in one change.
    Change(Change),
    /// Trust nothing until the next `Reset`.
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
    pub fn follow(&self, plane: Option<&Label>, kinds: &[Kind]) -> mpsc::Receiver<Update> {
        let (plane, kinds) = (plane.cloned(), [kinds, &[Kind::Plane]].concat());
        let (sender, receiver) = mpsc::channel(1024);
        let bus = self.clone();
        tokio::spawn(async move {
            let mut last_fault = String::new();
            loop {
                let Err(fault) = bus.forward(plane.as_ref(), &kinds, &sender).await;
                if sender.send(Update::Lost).await.is_err() {
                    return;
                }
                if last_fault != fault.to_string() {
                    tracing::info!("reading the state again: {fault:#}");
                    last_fault = fault.to_string();
                }
                tokio::time::sleep(RETRY).await;
            }
        });
        receiver
    }

    /// The replay asks for every kind. For a consumer with a list of filters, even of one, NATS 2.10 keeps reading
    /// whole blocks from its disk again.
    async fn forward(
        &self,
        plane: Option<&Label>,
        kinds: &[Kind],
        sender: &mpsc::Sender<Update>,
    ) -> anyhow::Result<std::convert::Infallible> {
        let mut reader =
            Reader::open(self, plane.map_or(subjects::ALL_STATE.into(), |plane| subjects::plane_state(plane)), false)
                .await?;
        let change = |message: &Message| change(message, kinds).inspect(|change| self.traces.record(change, message));
        let replay = reader.replay(|message, _| change(message)).await?;
        ensure!(sender.send(Update::Reset(replay)).await.is_ok(), "nobody listens");
        let filters = kinds.iter().map(|kind| subjects::kind_state(plane.map_or("*", |plane| plane), *kind));
        if let Err(fault) = reader.narrow(filters.collect()).await {
            tracing::warn!("the bus goes on sending the state of every kind: {fault:#}");
        }
        loop {
            if let Some(change) = reader.next().await?.and_then(|(message, _)| change(&message)) {
                ensure!(sender.send(Update::Change(change)).await.is_ok(), "nobody listens");
            }
        }
    }

    /// What the stream holds for one plane now.
    pub async fn state_headers(&self, plane: &Label) -> anyhow::Result<Vec<Header>> {
        let mut reader = Reader::open(self, subjects::plane_state(plane), true).await?;
        let read = |message: &Message, sequence| {
            let id = header(message, state::ID_HEADER).unwrap_or_default().into();
            let deleted = header(message, state::TYPE_HEADER) == Some(state::DELETED);
            Some(Header { key: subjects::parse_state(&message.subject)?, sequence, id, deleted })
        };
        reader.replay(read).await
    }

    /// The client's own call would add a single filter to the subject, which the accounts do not allow.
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
    Some(change.unwrap_or_else(|fault| {
        tracing::warn!("the state of {key} in plane {} does not parse: {fault}", key.plane());
        Change::Garbled(key)
    }))
}

/// One consumer, from its creation to the first doubt.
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
        ensure!(bus.is_connected(), "the bus is away");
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

    /// The consumer keeps its place. If it was lost and this makes another, its count of messages shows that.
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

    /// The next message with its sequence, or `None` after one that only controls the flow.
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
        // An idle heartbeat: the server has nothing more, even if the replay's last message was purged.
        let sent = header(message, "Nats-Last-Consumer").and_then(|sent| sent.parse().ok());
        ensure!(sent == Some(self.delivered), "the consumer was removed, or a message was lost");
        self.caught_up = true;
        Ok(())
    }
}
