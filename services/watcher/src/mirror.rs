//! Mirrors the plane's objects into the bus' `state` stream.
//!
//! A *session* lists every kind, publishes what differs from the stream, marks the plane as synced, and then watches.
//!
//! The platform plane's session also updates the workers' *inboxes* after each batch of state. An inbox is a copy, on
//! the bus, of only the objects that one worker needs to cache.
//!
//! A session reads the stream's sequence numbers before it reads the plane, and each publish is conditional on the
//! sequence that it replaces. So a watcher that was paused, and replaced by another, fails instead of publishing old
//! state.
//!
//! Any failure ends the session, and the next one lists everything again instead of resuming its watches. If the plane
//! was restored, its resourceVersions have gone backwards, and a resumed watch would stay silent.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    convert::Infallible,
    hash::{DefaultHasher, Hash, Hasher},
    pin::pin,
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use berth_bus::{
    Bus,
    inboxes::Inboxes,
    state::{StateMessage, TOMBSTONE_LIFE},
};
use berth_kube::{ObjectExt, ObjectMutExt, Pages, Path, Resource, WatchEvent};
use berth_model::{
    DnsLabel, Key, Kind,
    json::{Document, to_value},
    kinds::{ClusterRequestStatus, PlaneSpec},
};
use berth_runtime::{Backoff, Health};
use futures::{StreamExt, future::try_join_all, stream::select_all};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use serde_json::Value;
use tokio::time::{Instant, interval, sleep, sleep_until};

use crate::{batching, groups::ProviderGroups, watcher::Watcher};

const IN_FLIGHT: usize = 256;
const ROLLED_BACK: &str = "the state stream was rolled back";
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// What the stream holds for one object.
struct Stored {
    sequence: u64,
    /// A hash of the state, so that an unchanged object is not published again.
    id: String,
    /// For a tombstone: when this watcher published it, or first saw it.
    deleted_at: Option<Instant>,
}

struct Session<'a> {
    watcher: &'a Watcher,
    stored: HashMap<Key, Stored>,
    /// The last object that this session has published, and its sequence number. If the stream no longer has that
    /// message, the bus was restored from older data.
    newest: Option<(Key, u64)>,
    /// The workers' inboxes; `None` for a tenant plane.
    inboxes: Option<Inboxes>,
    /// The annotations for the Plane object that this session publishes.
    annotations: BTreeMap<String, String>,
}

impl Watcher {
    pub(crate) async fn mirror(&self) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        let mut cause = "its watcher is starting".to_owned();
        loop {
            *self.groups() = None;
            self.health.set_ready(Health::STATE, Err(cause.clone()));
            let error = tokio::select! {
                Err(error) = self.session(&cause) => format!("{error:#}"),
                () = self.bus.reconnected() => "the bus has reconnected".into(),
            };
            if error != cause {
                tracing::warn!("plane {} is not synced: {error}", self.plane);
            }
            self.health.set_ready(Health::STATE, Err(error.clone()));
            cause = error;
            if self.groups().take().is_some() {
                backoff.reset();
            } else {
                sleep(backoff.fail()).await;
            }
        }
    }

    async fn session(&self, cause: &str) -> anyhow::Result<Infallible> {
        if self.plane.is_platform() {
            self.bus.ensure_shared_streams(self.stream_replicas).await?;
        }
        let annotations = self.bus.marker_annotations();
        let headers = self.bus.state_headers(&self.plane).await.context("cannot read the state stream")?;
        let stored = headers.into_iter().map(|header| {
            (
                header.key,
                Stored { sequence: header.sequence, id: header.id, deleted_at: header.deleted.then(Instant::now) },
            )
        });
        let inboxes = match self.plane.is_platform() {
            true => Some(Inboxes::read(&self.bus).await.context("cannot read the workers' inboxes")?),
            false => None,
        };
        let mut session = Session { watcher: self, stored: stored.collect(), newest: None, inboxes, annotations };
        session.publish_sync_state(PlaneSpec { synced: false, message: cause.into() }).await?;

        let (mut groups, mut watches) = (ProviderGroups::default(), Vec::new());
        // Kinds are listed concurrently, since each list can wait 100 ms for the API server's cache. The kinds with
        // many objects go first. Otherwise policies and settings would be seconds old by the time that the plane is
        // marked as synced, and services would decide by them.
        let is_numerous = |kind: &Kind| matches!(kind, Kind::ClusterRequest | Kind::AccessRequest | Kind::Cluster);
        let (numerous, rest): (Vec<Kind>, Vec<Kind>) =
            Kind::stored_in(&self.plane).iter().copied().partition(is_numerous);
        for kinds in [numerous, rest] {
            let lists: Vec<Pages> = kinds.iter().map(|&kind| self.api().pages(collection(kind))).collect();
            for (kind, pages) in kinds.into_iter().zip(lists) {
                let listed = session.list(kind, pages, &mut groups).await;
                let from = listed.with_context(|| format!("cannot list {}", kind.plural()))?;
                let events = self.api().watch(&collection(kind), &from).await?;
                watches.push(Box::pin(events.map(move |event| (kind, event))));
            }
        }
        session.update_inboxes().await?;
        *self.groups() = Some(groups);
        session.publish_sync_state(PlaneSpec { synced: true, message: String::new() }).await?;
        self.health.set_ready(Health::STATE, Ok(()));
        tracing::info!("plane {} is synced", self.plane);

        let (mut events, mut probes, mut checks) =
            (select_all(watches).ready_chunks(IN_FLIGHT), pin!(self.probe()), interval(CHECK_INTERVAL));
        checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(mut batch) = events.next() => {
                    if let Some(flush) = self.batching.next_flush().filter(|_| !has_urgent(&batch)) {
                        let mut more = pin!(events.by_ref().take_until(sleep_until(flush)));
                        while let Some(more) = more.next().await {
                            let is_urgent = has_urgent(&more);
                            batch.extend(more);
                            if is_urgent {
                                break;
                            }
                        }
                    }
                    session.publish_events(batch).await?;
                }
                _ = checks.tick() => session.check().await?,
                error = &mut probes => bail!(error),
            }
        }
    }

    /// Returns when the plane stops answering. A watch on a dead connection can stay silent for minutes.
    async fn probe(&self) -> berth_kube::Error {
        loop {
            sleep(CHECK_INTERVAL).await;
            if let Err(error) = self.api().with_timeout(Duration::from_secs(10)).probe().await {
                return error;
            }
        }
    }
}

impl Session<'_> {
    async fn publish_sync_state(&mut self, spec: PlaneSpec) -> anyhow::Result<()> {
        self.publish(vec![marker(&self.watcher.plane, &spec, self.annotations.clone())]).await
    }

    async fn update_inboxes(&mut self) -> anyhow::Result<()> {
        let Some(inboxes) = &mut self.inboxes else { return Ok(()) };
        inboxes.send().await.context("cannot fill the workers' inboxes")
    }

    /// Lists one kind, and publishes the objects that differ from the stream, with tombstones for those that are gone.
    /// Returns the resourceVersion to watch from.
    async fn list(&mut self, kind: Kind, mut pages: Pages, groups: &mut ProviderGroups) -> anyhow::Result<String> {
        let mut gone: HashSet<Key> = self
            .stored
            .iter()
            .filter(|(key, old)| key.kind() == kind && old.deleted_at.is_none())
            .map(|(key, _)| key.clone())
            .collect();
        let version = loop {
            let (page, mut messages) = (pages.take().await?, Vec::new());
            for object in page.objects() {
                let object = object?;
                let Some(key) = self.key(kind, &object) else { continue };
                gone.remove(&key);
                groups.observe(&key, Some(&object));
                self.watcher.ledger.listed(&key, &object);
                let trace = self.watcher.traces().state(&key, &object, false, false);
                messages.push(StateMessage { trace, ..state_message(key, &object, false) });
            }
            self.publish(messages).await?;
            if page.is_last() {
                break page.version().to_owned();
            }
        };
        gone.iter().for_each(|key| self.watcher.traces().forget(key));
        gone.iter().for_each(|key| self.watcher.ledger.observe(key, None));
        // These objects are missing from the list, but their deletion was not observed: the plane may have been
        // restored. So their tombstones carry no deletion timestamp, which keeps the services from destroying what they
        // owned.
        let tombstone_object = |key: &Key| {
            let (name, namespace) = (Some(key.name().into()), Some(key.namespace().into()));
            synthetic_object(kind, ObjectMeta { name, namespace, ..ObjectMeta::default() }, None)
        };
        self.publish(gone.into_iter().map(|key| state_message(key.clone(), &tombstone_object(&key), true)).collect())
            .await?;
        Ok(version)
    }

    async fn publish_events(
        &mut self,
        events: Vec<(Kind, Result<WatchEvent, berth_kube::Error>)>,
    ) -> anyhow::Result<()> {
        let (mut states, mut seen) = (Vec::new(), HashSet::new());
        // Go through the batch from its end, so that only each object's last state is kept.
        for (kind, event) in events.into_iter().rev() {
            let WatchEvent { change, mut object } = event?;
            let Some(key) = (change != "BOOKMARK")
                .then(|| self.key(kind, &object))
                .flatten()
                .filter(|key| seen.insert(key.clone()))
            else {
                continue;
            };
            let deleted = change == "DELETED";
            if deleted && kind == Kind::ClusterRequest {
                stamp_raced_deletion(&mut object);
            }
            if let Some(groups) = &mut *self.watcher.groups() {
                groups.observe(&key, Some(&object).filter(|_| !deleted));
            }
            self.watcher.ledger.observe(&key, Some(&object).filter(|_| !deleted));
            states.push((key, object, deleted));
        }
        // Publish in the original order, so that a request's trace is known before that of an object which refers to
        // it.
        let messages = states.into_iter().rev().map(|(key, object, deleted)| {
            let trace = self.watcher.traces().state(&key, &object, deleted, true);
            StateMessage { trace, ..state_message(key, &object, deleted) }
        });
        self.publish(messages.collect()).await?;
        self.update_inboxes().await
    }

    fn key(&self, kind: Kind, object: &Value) -> Option<Key> {
        let key = match kind {
            Kind::RoleBinding => berth_model::kinds::MemberBindingSpec::key(object.namespace(), object.name()),
            _ => Key::new(&self.watcher.plane, kind, object.namespace(), object.name()),
        };
        key.inspect_err(|error| tracing::warn!("skipping a {}: {error}", kind.name())).ok()
    }

    /// Publishes states and tombstones, except those that the stream has already. Each object may occur only once,
    /// since a publish is conditional on the sequence of the one before it.
    async fn publish(&mut self, mut messages: Vec<StateMessage>) -> anyhow::Result<()> {
        self.inboxes.iter_mut().for_each(|inboxes| messages.iter().for_each(|message| inboxes.observe(message)));
        messages.retain(|message| self.stored.get(&message.key).is_none_or(|old| old.id != message.id));
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let mut sent = Vec::new();
            for message in messages.by_ref().take(IN_FLIGHT) {
                let (key, id, deleted_at) =
                    (message.key.clone(), message.id.clone(), message.deleted.then(Instant::now));
                // Notify the users before publishing the state. If the watcher crashes in between, the next one finds
                // the state unpublished and notifies them again. In the other order, the notification would be lost.
                self.watcher.notify_users(&message).await?;
                let acknowledged = self
                    .watcher
                    .bus
                    .publish_state(message, self.stored.get(&key).map_or(0, |old| old.sequence))
                    .await?;
                sent.push(async move { anyhow::Ok((key, Stored { sequence: acknowledged.await?, id, deleted_at })) });
            }
            self.watcher.published.inc_by(sent.len() as u64);
            for (key, stored) in try_join_all(sent).await? {
                let last = self.newest.replace((key.clone(), stored.sequence));
                ensure!(last.is_none_or(|(_, last)| last < stored.sequence), ROLLED_BACK);
                self.stored.insert(key, stored);
            }
        }
        Ok(())
    }

    /// Fails if another watcher has written to the stream, or it was deleted or rolled back. Also purges old
    /// tombstones.
    async fn check(&mut self) -> anyhow::Result<()> {
        let (bus, marker) = (&self.watcher.bus, Key::marker(&self.watcher.plane));
        let expected = self.stored.get(&marker).map(|marker| marker.sequence);
        ensure!(Some(bus.state_sequence(&marker).await?) == expected, "the state stream was changed by someone else");
        // If the last publish was a tombstone that has since been purged, there is nothing to compare.
        if let Some((key, sequence)) = self.newest.as_ref().filter(|(key, _)| self.stored.contains_key(key)) {
            ensure!(bus.state_sequence(key).await? == *sequence, ROLLED_BACK);
        }
        let old =
            self.stored.iter().filter(|(_, old)| old.deleted_at.is_some_and(|since| since.elapsed() > TOMBSTONE_LIFE));
        let old: Vec<(Key, u64)> = old.map(|(key, old)| (key.clone(), old.sequence)).take(IN_FLIGHT).collect();
        try_join_all(old.iter().map(|(key, sequence)| bus.purge_tombstone(key, *sequence))).await?;
        old.iter().for_each(|(key, _)| drop(self.stored.remove(key)));
        let Some(inboxes) = &mut self.inboxes else { return Ok(()) };
        inboxes.check().await
    }
}

/// Marks a plane as not synced, after its watchers have been stopped for good. Its objects then count as unknown, never
/// as deleted.
pub async fn retire(bus: &Bus, plane: &DnsLabel) -> anyhow::Result<()> {
    let last = bus.state_sequence(&Key::marker(plane)).await?;
    bus.publish_state(
        marker(plane, &PlaneSpec { synced: false, message: "the plane was removed".into() }, BTreeMap::new()),
        last,
    )
    .await?
    .await
    .map(drop)
}

/// Adds the deletion timestamp that a ClusterRequest lacks after a race.
///
/// An API server that finds no finalizer on an object deletes it at once and without a timestamp, even if the scheduler
/// adds its finalizer at that moment. The scheduler may already have bound the request to a cluster. It frees a binding
/// only for a request that had a deletion timestamp, so this binding would leak. A request that was granted is left as
/// it is, since its cluster may hold data.
fn stamp_raced_deletion(request: &mut Value) {
    // A status that does not parse counts as granted, so that the request's cluster is kept.
    let is_unassigned = |status: Option<ClusterRequestStatus>| status.is_none_or(|status| status.cluster.is_none());
    if !request.is_deleting() && request.has_finalizers() && request.status_as().is_ok_and(is_unassigned) {
        request.set_deleted(chrono::Utc::now());
    }
}

fn has_urgent(events: &[(Kind, Result<WatchEvent, berth_kube::Error>)]) -> bool {
    events.iter().any(|(kind, event)| event.as_ref().is_ok_and(|event| batching::is_urgent(*kind, event)))
}

fn collection(kind: Kind) -> Path {
    Resource::from(kind).within("")
}

/// An object that the watcher makes up for the stream. No plane stores it.
fn synthetic_object(kind: Kind, metadata: ObjectMeta, spec: Option<&PlaneSpec>) -> Value {
    to_value(Document::<_> { api_version: kind.api_version(), kind: kind.name().into(), metadata, spec, status: None })
}

/// The Plane object, which tells the services whether this plane's state in the stream is complete.
fn marker(plane: &DnsLabel, spec: &PlaneSpec, annotations: BTreeMap<String, String>) -> StateMessage {
    let name = Some(plane.to_string());
    let metadata = ObjectMeta { uid: name.clone(), name, annotations: Some(annotations), ..ObjectMeta::default() };
    state_message(Key::marker(plane), &synthetic_object(Kind::Plane, metadata, Some(spec)), false)
}

/// The message for one state or tombstone. Its id is a hash of the contents and not the resourceVersion, because a
/// restored plane can use one resourceVersion for two different states.
fn state_message(key: Key, object: &Value, deleted: bool) -> StateMessage {
    let payload = object.to_string().into_bytes();
    let mut hasher = DefaultHasher::new();
    (&payload, deleted).hash(&mut hasher);
    StateMessage { key, id: format!("{:016x}", hasher.finish()), deleted, payload, trace: None }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_ungranted_request_that_went_with_its_finalizer_counts_as_deleted() {
        let is_stamped = |finalizers: Value, status: Value| {
            let mut request = json!({"metadata": {"finalizers": finalizers}, "status": status});
            stamp_raced_deletion(&mut request);
            !request["metadata"]["deletionTimestamp"].is_null()
        };
        assert!(is_stamped(json!(["held"]), Value::Null));
        assert!(!is_stamped(json!([]), Value::Null));
        assert!(!is_stamped(json!(["held"]), json!({"cluster": {"name": "c"}})));
    }
}
