//! Feeds a cache from the `state` stream, like an informer's list and watch: a full replay, then each change.
//!
//! Whenever a message may have been missed, the feed sends [`Update::Lost`] and starts again with a full replay.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::ensure;
use async_nats::Message;
use berth_model::{
    Any, Change, DnsLabel, Key, Kind, Object,
    routing::{Inbox, Router},
};
use tokio::sync::mpsc;

use crate::{Bus, headers::header, inboxes::MOVED_HEADER, reader::Reader, state, subjects};

const RETRY: Duration = Duration::from_millis(250);

/// An item of a feed, which tells the receiver how to update its cache.
pub enum Update {
    /// Replace the whole cache with these objects.
    Reset(Vec<Change>),
    /// Apply one change.
    Change(Change),
    /// Changes may have been missed. Do not act on the cache until the next `Reset`.
    Lost,
}

/// The headers of an object's latest message in the stream, without the payload.
pub struct Header {
    /// The object.
    pub key: Key,
    /// The message's sequence number in the stream.
    pub sequence: u64,
    /// The id of the [`state::StateMessage`] in the message; empty if the message has no such header.
    pub id: String,
    /// Whether it is a tombstone, which records that the object was deleted.
    pub deleted: bool,
}

impl Header {
    pub(crate) fn of(key: Key, message: &Message, sequence: u64) -> Self {
        let id = header(message, state::FACT_HEADER).or(header(message, state::ID_HEADER)).unwrap_or_default().into();
        Self { key, sequence, id, deleted: header(message, state::TYPE_HEADER) == Some(state::DELETED) }
    }
}

/// Which planes or inboxes a feed reads.
enum Scope {
    /// One plane, or all.
    Planes(Option<DnsLabel>),
    /// The platform plane. Clusters, Accesses and Deliveries come only from this worker's inbox and its group's.
    Worker(Inbox),
}

impl Bus {
    /// Follows the state of some kinds in one plane, or in all, until the receiver is dropped.
    pub fn follow(&self, plane: Option<&DnsLabel>, kinds: &[Kind]) -> mpsc::Receiver<Update> {
        self.start_feed(Scope::Planes(plane.cloned()), kinds)
    }

    /// Follows the platform plane for a worker. Of the Clusters, Accesses and Deliveries, it gets only those in its own
    /// inbox and in its group's. An object that moves out of those two inboxes is reported as deleted.
    pub fn follow_inbox(&self, inbox: &Inbox, kinds: &[Kind]) -> mpsc::Receiver<Update> {
        self.start_feed(Scope::Worker(inbox.clone()), kinds)
    }

    fn start_feed(&self, scope: Scope, kinds: &[Kind]) -> mpsc::Receiver<Update> {
        let (bus, kinds, (sender, receiver)) = (self.clone(), [kinds, &[Kind::Plane]].concat(), mpsc::channel(1024));
        tokio::spawn(async move {
            let (mut last_error, mut last_server) = (String::new(), String::new());
            loop {
                let Err(error) = bus.forward(&scope, &kinds, &sender, &mut last_server).await;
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

    /// Sends one replay and then changes, until something goes wrong. `last_server` is the `server_id` of the NATS
    /// server that the last replay of a worker's inboxes came from.
    async fn forward(
        &self,
        scope: &Scope,
        kinds: &[Kind],
        sender: &mpsc::Sender<Update>,
        last_server: &mut String,
    ) -> anyhow::Result<Infallible> {
        let change = |message: &Message| {
            self.parse_change(scope, kinds, message).inspect(|change| self.traces.record(change, message))
        };
        let (mut reader, replay) = match scope {
            Scope::Planes(plane) => self.replay_planes(plane.as_deref().unwrap_or("*"), change).await?,
            Scope::Worker(inbox) => self.replay_inboxes(inbox, kinds, change, last_server).await?,
        };
        let send = async |update| sender.send(update).await.is_ok();
        ensure!(send(Update::Reset(replay)).await, "the feed's receiver was dropped");
        if let Scope::Planes(plane) = scope {
            let filters = kinds.iter().map(|kind| subjects::kind_state(plane.as_deref().unwrap_or("*"), *kind));
            if let Err(error) = reader.set_filters(filters.collect()).await {
                tracing::warn!("the bus goes on sending the state of every kind: {error:#}");
            }
        }
        loop {
            if let Some(change) = reader.next().await?.and_then(|(message, _)| change(&message)) {
                ensure!(send(Update::Change(change)).await, "the feed's receiver was dropped");
            }
        }
    }

    /// Replays the state of one plane, or of all for `*`. It asks the server for every kind, and leaves the filtering
    /// to `change`. Given a list of subject filters, even a list of one, NATS 2.10 reads the same blocks from its disk
    /// again and again.
    async fn replay_planes(
        &self,
        plane: &str,
        change: impl Fn(&Message) -> Option<Change>,
    ) -> anyhow::Result<(Reader, Vec<Change>)> {
        let filter = if plane == "*" { subjects::ALL_STATE.into() } else { subjects::plane_state(plane) };
        let mut reader = Reader::open(self, vec![filter], false).await?;
        let replay = reader.replay(|message, _| change(message)).await?;
        Ok((reader, replay))
    }

    /// Replays the state that a worker needs. A worker keeps applying its cached state even while the plane is not
    /// synced, so it must not be given outdated state. A restart of the bus may have lost the newest messages. In that
    /// case the replay continues until the watcher has listed the plane again and marked it as synced.
    async fn replay_inboxes(
        &self,
        own: &Inbox,
        kinds: &[Kind],
        change: impl Fn(&Message) -> Option<Change>,
        last_server: &mut String,
    ) -> anyhow::Result<(Reader, Vec<Change>)> {
        let unrouted_kinds = kinds.iter().filter(|kind| **kind != Kind::WorkerLoad && !Router::ROUTED.contains(kind));
        let inboxes =
            [own, &Inbox { worker: None, ..own.clone() }].map(|inbox| format!("{}.>", subjects::inbox(inbox)));
        let filters = unrouted_kinds.map(|kind| subjects::kind_state(&DnsLabel::platform(), *kind)).chain(inboxes);
        let mut reader = Reader::open(self, filters.collect(), false).await?;
        let mut replay = reader.replay(|message, _| change(message)).await?;
        let is_synced = |change: &Change| matches!(change, Change::Present(Any::Plane(marker)) if marker.spec.synced);
        let server = self.client.server_info().server_id;
        let mut may_be_old = server != *last_server && self.has_async_state() && !replay.iter().any(is_synced);
        while may_be_old {
            let next = reader.next().await?.and_then(|(message, _)| change(&message));
            may_be_old = !next.as_ref().is_some_and(is_synced);
            replay.extend(next);
        }
        *last_server = server;
        Ok((reader, replay))
    }

    fn parse_change(&self, scope: &Scope, kinds: &[Kind], message: &Message) -> Option<Change> {
        if let (Scope::Worker(own), Some(moved)) = (scope, header(message, MOVED_HEADER))
            && subjects::parse_in_inbox(moved).is_some_and(|(inbox, _)| own.follows(&inbox))
        {
            return None;
        }
        let key =
            subjects::parse_state(&message.subject).or_else(|| Some(subjects::parse_in_inbox(&message.subject)?.1));
        let key = key.filter(|key| kinds.contains(&key.kind()))?;
        Some(match state::decode(&key, header(message, state::TYPE_HEADER), &message.payload) {
            Ok(Change::Present(Any::Plane(marker))) => {
                let spec = self.override_untrusted_marker(&marker, matches!(scope, Scope::Worker(_)));
                Change::Present(Any::Plane(
                    spec.map_or(marker.clone(), |spec| Arc::new(Object { spec, ..(*marker).clone() })),
                ))
            }
            Ok(change) => change,
            Err(error) => {
                tracing::warn!("the state of {key} in plane {} does not parse: {error}", key.plane());
                Change::Garbled(key)
            }
        })
    }

    /// The headers of the messages that the stream holds for one plane now. A watcher compares them with the plane, to
    /// publish only what differs.
    pub async fn state_headers(&self, plane: &DnsLabel) -> anyhow::Result<Vec<Header>> {
        let mut reader = Reader::open(self, vec![subjects::plane_state(plane)], true).await?;
        reader
            .replay(|message, sequence| Some(Header::of(subjects::parse_state(&message.subject)?, message, sequence)))
            .await
    }
}
