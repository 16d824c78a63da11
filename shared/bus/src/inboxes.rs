//! Copies the state of Clusters, Accesses and Deliveries to the inboxes of the workers that need it.
//! `berth_model::routing` decides which inbox each object belongs in.
//!
//! The copies are in the state stream, so a worker reads them in order with the rest of its state. Like every message
//! in that stream, a copy is published with compare-and-swap: the publish fails unless the last message on its subject
//! has the expected sequence number.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use anyhow::{Context as _, ensure};
use berth_model::{
    Any, Change, Key, Kind,
    json::to_text,
    kinds::{Cluster, ClusterSpec, Tenancy},
    names,
    routing::{Inbox, Router},
};
use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::{
    Bus,
    feed::Header,
    headers::header,
    reader::Reader,
    state::{self, StateMessage},
    subjects,
};

/// The header on the tombstone (deletion marker) that is left in an inbox when an object moves to another inbox. It
/// names the object's new subject. A worker that follows both inboxes ignores the tombstone, since the object still
/// exists.
pub(crate) const MOVED_HEADER: &str = "Berth-Moved";
const IN_FLIGHT: usize = 256;

/// The last message about an object in one inbox.
struct InboxEntry {
    inbox: Inbox,
    sequence: u64,
    /// The [`StateMessage`]'s id; `None` for a tombstone.
    id: Option<String>,
}

/// A message to publish.
struct PendingMessage {
    inbox: Inbox,
    message: StateMessage,
    moved_to: Option<Inbox>,
}

/// Keeps the inboxes equal to the platform plane's state. After any error it may no longer match the stream, so drop it
/// and call [`Self::read`] again.
pub struct Inboxes {
    bus: Bus,
    router: Router,
    /// For each object, the [`StateMessage`] id of its current state. A copy with another id is out of date.
    ids: HashMap<Key, String>,
    copies: HashMap<Key, Vec<InboxEntry>>,
    /// The states that were observed since the last [`Self::send`]. It is `None` until the first `send`, because
    /// keeping every payload of the initial list would take too much memory.
    recent: Option<HashMap<Key, StateMessage>>,
    /// The tombstones that are still to be purged, oldest first: when each was recorded, its object and its sequence
    /// number.
    tombstones: VecDeque<(Instant, Key, u64)>,
    /// The subject and the sequence number of the last message that was published. [`Self::check`] uses them to detect
    /// a rollback.
    newest: Option<(String, u64)>,
}

impl Inboxes {
    /// Reads what the inboxes hold. Call [`Self::observe`] for every object of the plane before the first
    /// [`Self::send`].
    pub async fn read(bus: &Bus) -> anyhow::Result<Self> {
        let mut reader = Reader::open(bus, vec![subjects::ALL_INBOXES.into()], true).await?;
        let stored = reader.replay(|message, sequence| {
            subjects::parse_in_inbox(&message.subject).map(|(inbox, key)| (inbox, Header::of(key, message, sequence)))
        });
        let mut inboxes = Self {
            bus: bus.clone(),
            router: Router::default(),
            ids: HashMap::new(),
            copies: HashMap::new(),
            recent: None,
            tombstones: VecDeque::new(),
            newest: None,
        };
        for (inbox, Header { key, sequence, id, deleted }) in stored.await? {
            inboxes.record(key, InboxEntry { inbox, sequence, id: (!deleted).then_some(id) });
        }
        Ok(inboxes)
    }

    fn record(&mut self, key: Key, copy: InboxEntry) {
        self.tombstones.extend(copy.id.is_none().then(|| (Instant::now(), key.clone(), copy.sequence)));
        let copies = self.copies.entry(key).or_insert_with(|| Vec::with_capacity(1));
        copies.retain(|old| old.inbox != copy.inbox);
        copies.push(copy);
    }

    /// Records an object's new state. The caller must publish that state to the state stream before the next
    /// [`Self::send`], which may read it back from there.
    pub fn observe(&mut self, message: &StateMessage) {
        let key = &message.key;
        if !Router::reads(key.kind()) {
            return;
        }
        if message.deleted {
            self.router.observe(&Change::Deleted(key.clone(), Default::default()));
            self.ids.remove(key);
        } else {
            self.router.observe(
                &Any::parse(key.clone(), &message.payload)
                    .ok()
                    .or_else(|| minimal_cluster(message))
                    .map_or(Change::Garbled(key.clone()), Change::Present),
            );
            self.ids.insert(key.clone(), message.id.clone());
        }
        if let Some(recent) = &mut self.recent {
            recent.insert(key.clone(), message.clone());
        }
    }

    /// Publishes what has changed. An object is added to its new inbox before it is removed from the old one. If the
    /// watcher crashes in between, the object is in both inboxes rather than in neither, and the next watcher removes
    /// the extra copy.
    pub async fn send(&mut self) -> anyhow::Result<()> {
        let mut keys = self.router.take_changed();
        if self.recent.is_none() {
            let known: HashSet<&Key> = keys.iter().collect();
            let unknown: Vec<Key> = self.copies.keys().filter(|key| !known.contains(key)).cloned().collect();
            keys.extend(unknown);
        }
        let mut removals = Vec::new();
        for keys in keys.chunks(IN_FLIGHT) {
            let mut additions = Vec::new();
            for (addition, stale) in try_join_all(keys.iter().map(|key| self.messages_for(key))).await? {
                additions.extend(addition);
                removals.extend(stale);
            }
            self.publish(additions).await?;
        }
        // Remove WorkerLoads first, so that the other workers see a worker's load drop before its clusters leave.
        // Remove Clusters next, so that a worker never manages a cluster whose Accesses are already gone from its
        // cache.
        removals.sort_by_key(|pending| {
            (pending.message.key.kind() != Kind::WorkerLoad, pending.message.key.kind() != Kind::Cluster)
        });
        while !removals.is_empty() {
            self.publish(removals.drain(..removals.len().min(IN_FLIGHT)).collect()).await?;
        }
        self.recent = Some(HashMap::new());
        Ok(())
    }

    /// The messages to publish for one object: a copy for the inbox where it belongs, unless that is up to date, and a
    /// tombstone for each other inbox that still holds it.
    async fn messages_for(&self, key: &Key) -> anyhow::Result<(Option<PendingMessage>, Vec<PendingMessage>)> {
        let (wanted, load) = (self.router.inbox(key), self.worker_load(key));
        let live = self.copies.get(key).into_iter().flatten().filter(|copy| copy.id.is_some());
        let (current, stale): (Vec<&InboxEntry>, Vec<&InboxEntry>) =
            live.partition(|copy| Some(&copy.inbox) == wanted.as_ref());
        let id = load.as_ref().map(|load| &load.id).or(self.ids.get(key));
        let is_current = stale.is_empty() && current.iter().any(|copy| copy.id.as_ref() == id);
        let addition = match (wanted.clone().filter(|_| !is_current), load) {
            (None, _) => None,
            (Some(inbox), Some(message)) => Some(PendingMessage { inbox, message, moved_to: None }),
            (Some(inbox), None) => Some(PendingMessage { inbox, message: self.state(key).await?, moved_to: None }),
        };
        // If the object was deleted, forward its own tombstone: the mass-deletion brake needs the deletion timestamp in
        // it. An object that has only moved gets an empty tombstone, so that the move is not counted as a deletion.
        let deletion = self.recent(key).filter(|message| message.deleted);
        let empty_tombstone = || StateMessage {
            key: key.clone(),
            id: String::new(),
            deleted: true,
            payload: br#"{"metadata":{}}"#.into(),
            trace: None,
        };
        let removal = |copy: &InboxEntry| PendingMessage {
            inbox: copy.inbox.clone(),
            message: deletion.cloned().unwrap_or_else(empty_tombstone),
            moved_to: wanted.clone(),
        };
        Ok((addition, stale.into_iter().map(removal).collect()))
    }

    fn worker_load(&self, key: &Key) -> Option<StateMessage> {
        let metadata = ObjectMeta { uid: Some("load".into()), ..ObjectMeta::default() };
        let object = to_text(MinimalObject { metadata, spec: self.router.load(key)? });
        Some(StateMessage {
            key: key.clone(),
            id: names::long_hash(&[&object]),
            deleted: false,
            payload: object.into(),
            trace: None,
        })
    }

    fn recent(&self, key: &Key) -> Option<&StateMessage> {
        self.recent.as_ref()?.get(key)
    }

    /// An object's current state. If the object moves to another inbox without having changed, its payload is not in
    /// memory, and is read back from the stream.
    async fn state(&self, key: &Key) -> anyhow::Result<StateMessage> {
        if let Some(message) = self.recent(key) {
            return Ok(message.clone());
        }
        let stream = self.bus.stream(subjects::STATE_STREAM).await?;
        let stored = stream.get_last_raw_message_by_subject(&subjects::state(key)).await?;
        let text = |name| stored.headers.get(name).map(|value| value.as_str());
        let id = self.ids.get(key).filter(|id| text(state::FACT_HEADER).or(text(state::ID_HEADER)) == Some(id));
        let id = id.context("the state stream was changed by someone else")?.clone();
        let trace = text(crate::trace::PARENT_HEADER).and_then(|context| context.parse().ok());
        Ok(StateMessage { key: key.clone(), id, deleted: false, payload: stored.payload.into(), trace })
    }

    async fn publish(&mut self, pending_messages: Vec<PendingMessage>) -> anyhow::Result<()> {
        let mut sent = Vec::new();
        for PendingMessage { inbox, message, moved_to } in pending_messages {
            let (subject, mut headers) = (subjects::in_inbox(&inbox, &message.key), message.headers());
            moved_to.inspect(|to| headers.insert(MOVED_HEADER, subjects::in_inbox(to, &message.key)));
            let old = self.copies.get(&message.key).into_iter().flatten().find(|copy| copy.inbox == inbox);
            let stored =
                self.bus.publish_at(subject, headers, message.payload, old.map_or(0, |old| old.sequence)).await?;
            let id = (!message.deleted).then_some(message.id);
            sent.push(async move { anyhow::Ok((message.key, InboxEntry { inbox, sequence: stored.await?, id })) });
        }
        for (key, copy) in try_join_all(sent).await? {
            self.newest = Some((subjects::in_inbox(&copy.inbox, &key), copy.sequence));
            self.record(key, copy);
        }
        Ok(())
    }

    /// Fails if the stream has lost the last copy that was sent. Also purges old tombstones.
    pub async fn check(&mut self) -> anyhow::Result<()> {
        if let Some((subject, sequence)) = &self.newest {
            ensure!(self.bus.sequence_at(subject).await? == *sequence, "the workers' inboxes were rolled back");
        }
        let old = self.tombstones.partition_point(|(since, ..)| since.elapsed() > state::TOMBSTONE_LIFE);
        let mut purges = Vec::new();
        for (_, key, sequence) in self.tombstones.drain(..old.min(IN_FLIGHT)) {
            let Some(copies) = self.copies.get_mut(&key) else { continue };
            let purged = copies.extract_if(.., |copy| copy.sequence == sequence);
            purges.extend(purged.map(|copy| self.bus.purge_at(subjects::in_inbox(&copy.inbox, &key), sequence)));
            self.newest.take_if(|(_, newest)| *newest == sequence);
            if copies.is_empty() {
                self.copies.remove(&key);
            }
        }
        try_join_all(purges).await.map(drop)
    }
}

/// An object with only the fields that `Any::parse` requires.
#[derive(Serialize, Deserialize)]
struct MinimalObject<Spec> {
    metadata: ObjectMeta,
    spec: Spec,
}

/// For a Cluster that does not parse, builds a minimal one from its metadata and profile, which is enough to route it.
/// Its worker would otherwise treat it as deleted, and stop revoking its grants.
fn minimal_cluster(message: &StateMessage) -> Option<Any> {
    #[derive(Deserialize)]
    struct OnlyProfile {
        profile: String,
    }
    let MinimalObject { metadata, spec: OnlyProfile { profile } } =
        serde_json::from_slice(&message.payload).ok().filter(|_| message.key.kind() == Kind::Cluster)?;
    let spec = ClusterSpec { profile, tenancy: Tenancy::Shared, ..ClusterSpec::default() };
    Any::parse(message.key.clone(), to_text(MinimalObject { metadata, spec }).as_bytes()).ok()
}

impl Bus {
    /// The Clusters that an inbox holds now.
    pub async fn clusters_in(&self, inbox: &Inbox) -> anyhow::Result<Vec<Arc<Cluster>>> {
        let mut reader = Reader::open(self, vec![format!("{}.cluster.>", subjects::inbox(inbox))], false).await?;
        let read = |message: &async_nats::Message, _| {
            let (_, key) = subjects::parse_in_inbox(&message.subject)?;
            match state::decode(&key, header(message, state::TYPE_HEADER), &message.payload) {
                Ok(Change::Present(Any::Cluster(cluster))) => Some(cluster),
                _ => None,
            }
        };
        reader.replay(read).await
    }
}
