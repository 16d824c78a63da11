//! Keeps the `state` stream equal to the plane.
//!
//! A session reads the stream's sequences first and the plane second, and every publish names the sequence that it
//! replaces. So a watcher that has been overtaken fails instead of moving state backwards. Any failure ends the
//! session, and the next one lists everything again: a restored plane's resourceVersions go backwards, and a watch
//! from an old one would stay silent.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    hash::{DefaultHasher, Hash, Hasher},
    pin::pin,
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use berth_bus::{Bus, state::Fact};
use berth_kube::{Pages, Path, Resource, WatchEvent};
use berth_model::{Key, Kind, Label, kinds::PlaneSpec};
use berth_runtime::{Backoff, Health};
use futures::{StreamExt, future::try_join_all, stream::select_all};
use serde_json::{Value, json};
use tokio::time::{Instant, interval, sleep, sleep_until};

use crate::{Groups, Watcher};

const IN_FLIGHT: usize = 256;
const ROLLED_BACK: &str = "the state stream was rolled back";
const CHECK: Duration = Duration::from_secs(2);
/// Far longer than a cache can lag without starting again.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(3600);

/// What the stream holds for one object.
struct Stored {
    sequence: u64,
    id: String,
    buried: Option<Instant>,
}

struct Session<'a> {
    watcher: &'a Watcher,
    stored: HashMap<Key, Stored>,
    /// The last that this session has published, and its sequence. A stream that has gone back in time lacks it.
    newest: Option<(Key, u64)>,
}

impl Watcher {
    pub(crate) async fn mirror(&self) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        let mut cause = "its watcher is starting".to_owned();
        loop {
            *self.groups() = None;
            self.health.set_ready(Health::STATE, Err(cause.clone()));
            let fault = tokio::select! {
                Err(fault) = self.session(&cause) => format!("{fault:#}"),
                () = self.bus.reconnected() => "the bus has reconnected".into(),
            };
            if fault != cause {
                tracing::warn!("plane {} is not synced: {fault}", self.plane);
            }
            self.health.set_ready(Health::STATE, Err(fault.clone()));
            cause = fault;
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
        let headers = self.bus.state_headers(&self.plane).await.context("cannot read the state stream")?;
        let stored = headers.into_iter().map(|header| {
            (header.key, Stored { sequence: header.sequence, id: header.id, buried: header.deleted.then(Instant::now) })
        });
        let mut session = Session { watcher: self, stored: stored.collect(), newest: None };
        session.mark(PlaneSpec { synced: false, message: cause.into() }).await?;

        let (mut groups, mut watches) = (Groups::default(), Vec::new());
        // Side by side, since each list can wait 100 ms for the server's cache. But policies and settings are read
        // after the long lists, or they would be seconds old when the plane counts as synced.
        let is_long = |kind: &Kind| matches!(kind, Kind::ClusterRequest | Kind::AccessRequest | Kind::Cluster);
        let (long, rest): (Vec<Kind>, Vec<Kind>) = Kind::stored_in(&self.plane).iter().copied().partition(is_long);
        for kinds in [long, rest] {
            let lists: Vec<Pages> = kinds.iter().map(|&kind| self.api().pages(collection(kind))).collect();
            for (kind, pages) in kinds.into_iter().zip(lists) {
                let listed = session.list(kind, pages, &mut groups).await;
                let from = listed.with_context(|| format!("cannot list {}", kind.plural()))?;
                let events = self.api().watch(&collection(kind), &from).await?;
                watches.push(Box::pin(events.map(move |event| (kind, event))));
            }
        }
        *self.groups() = Some(groups);
        session.mark(PlaneSpec { synced: true, message: String::new() }).await?;
        self.health.set_ready(Health::STATE, Ok(()));
        tracing::info!("plane {} is synced", self.plane);

        let (mut events, mut probes, mut checks) =
            (select_all(watches).ready_chunks(IN_FLIGHT), pin!(self.probe()), interval(CHECK));
        checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(mut batch) = events.next() => {
                    if let Some(beat) = self.pace.next_beat() {
                        let mut more = pin!(events.by_ref().take_until(sleep_until(beat)));
                        while let Some(more) = more.next().await {
                            batch.extend(more);
                        }
                    }
                    session.follow(batch).await?;
                }
                _ = checks.tick() => session.check().await?,
                fault = &mut probes => bail!(fault),
            }
        }
    }

    /// Returns once the plane stops answering, which a watch alone may never show.
    async fn probe(&self) -> berth_kube::Error {
        loop {
            sleep(CHECK).await;
            if let Err(fault) = self.api().with_timeout(Duration::from_secs(10)).probe().await {
                return fault;
            }
        }
    }
}

impl Session<'_> {
    async fn mark(&mut self, spec: PlaneSpec) -> anyhow::Result<()> {
        self.publish(vec![marker(&self.watcher.plane, &spec)]).await
    }

    /// Publishes what differs for one kind, and returns the resourceVersion to watch from.
    async fn list(&mut self, kind: Kind, mut pages: Pages, groups: &mut Groups) -> anyhow::Result<String> {
        let mut gone: HashSet<Key> = self
            .stored
            .iter()
            .filter(|(key, old)| key.kind() == kind && old.buried.is_none())
            .map(|(key, _)| key.clone())
            .collect();
        let version = loop {
            let (page, mut facts) = (pages.take().await?, Vec::new());
            for object in page.objects() {
                let object = object?;
                let Some(key) = self.key(kind, &object) else { continue };
                gone.remove(&key);
                groups.observe(&key, Some(&object));
                let trace = self.watcher.traces().state(&key, &object, false, false);
                facts.push(Fact { trace, ..fact(key, &object, false) });
            }
            self.publish(facts).await?;
            if page.is_last() {
                break page.version().to_owned();
            }
        };
        gone.iter().for_each(|key| self.watcher.traces().forget(key));
        // No deletion was seen, so these tombstones carry no deletion timestamp, and nothing is destroyed for them.
        let bare = |key: &Key| json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": key.name(), "namespace": key.namespace()}});
        self.publish(gone.into_iter().map(|key| fact(key.clone(), &bare(&key), true)).collect()).await?;
        Ok(version)
    }

    async fn follow(&mut self, events: Vec<(Kind, Result<WatchEvent, berth_kube::Error>)>) -> anyhow::Result<()> {
        let (mut states, mut seen) = (Vec::new(), HashSet::new());
        // Newest first, so that only each object's last state is sent.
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
                date_raced_deletion(&mut object);
            }
            if let Some(groups) = &mut *self.watcher.groups() {
                groups.observe(&key, Some(&object).filter(|_| !deleted));
            }
            states.push((key, object, deleted));
        }
        // Oldest first again, so that a request is known before what refers to it.
        let facts = states.into_iter().rev().map(|(key, object, deleted)| {
            let trace = self.watcher.traces().state(&key, &object, deleted, true);
            Fact { trace, ..fact(key, &object, deleted) }
        });
        self.publish(facts.collect()).await
    }

    fn key(&self, kind: Kind, object: &Value) -> Option<Key> {
        let text = |field| object["metadata"][field].as_str().unwrap_or_default();
        let key = match kind {
            Kind::RoleBinding => berth_model::kinds::MemberBindingSpec::key(text("namespace"), text("name")),
            _ => Key::new(&self.watcher.plane, kind, text("namespace"), text("name")),
        };
        key.inspect_err(|fault| tracing::warn!("passing over a {}: {fault}", kind.name())).ok()
    }

    /// Publishes facts about distinct objects, except those that the stream has.
    async fn publish(&mut self, mut facts: Vec<Fact>) -> anyhow::Result<()> {
        facts.retain(|fact| self.stored.get(&fact.key).is_none_or(|old| old.id != fact.id));
        let mut facts = facts.into_iter().peekable();
        while facts.peek().is_some() {
            let mut sent = Vec::new();
            for fact in facts.by_ref().take(IN_FLIGHT) {
                let (key, id, buried) = (fact.key.clone(), fact.id.clone(), fact.deleted.then(Instant::now));
                let acknowledged =
                    self.watcher.bus.publish_state(fact, self.stored.get(&key).map_or(0, |old| old.sequence)).await?;
                sent.push(async move { anyhow::Ok((key, Stored { sequence: acknowledged.await?, id, buried })) });
            }
            self.watcher.facts.inc_by(sent.len() as u64);
            for (key, stored) in try_join_all(sent).await? {
                let last = self.newest.replace((key.clone(), stored.sequence));
                ensure!(last.is_none_or(|(_, last)| last < stored.sequence), ROLLED_BACK);
                self.stored.insert(key, stored);
            }
        }
        Ok(())
    }

    /// Notices another watcher, or a stream that was deleted or rolled back, and clears old tombstones away.
    async fn check(&mut self) -> anyhow::Result<()> {
        let (bus, marker) = (&self.watcher.bus, Key::marker(&self.watcher.plane));
        let own = self.stored.get(&marker).map(|marker| marker.sequence);
        ensure!(Some(bus.state_sequence(&marker).await?) == own, "the state stream was changed by someone else");
        // An old tombstone may have been cleared away.
        if let Some((key, sequence)) = self.newest.as_ref().filter(|(key, _)| self.stored.contains_key(key)) {
            ensure!(bus.state_sequence(key).await? == *sequence, ROLLED_BACK);
        }
        let old =
            self.stored.iter().filter(|(_, old)| old.buried.is_some_and(|since| since.elapsed() > TOMBSTONE_LIFE));
        let old: Vec<(Key, u64)> = old.map(|(key, old)| (key.clone(), old.sequence)).take(IN_FLIGHT).collect();
        try_join_all(old.iter().map(|(key, sequence)| bus.purge_tombstone(key, *sequence))).await?;
        old.iter().for_each(|(key, _)| drop(self.stored.remove(key)));
        Ok(())
    }
}

/// Marks a plane whose watchers have been stopped for good. Its objects then count as unknown, never as deleted.
pub async fn retire(bus: &Bus, plane: &Label) -> anyhow::Result<()> {
    let last = bus.state_sequence(&Key::marker(plane)).await?;
    bus.publish_state(marker(plane, &PlaneSpec { synced: false, message: "the plane was removed".into() }), last)
        .await?
        .await
        .map(drop)
}

/// An API server that has found no finalizer on an object removes it at once, even if one is added meanwhile. The
/// scheduler may by then have bound the request, and frees that place only for one that went with a deletion timestamp.
/// A request that was granted gets none, since its cluster may hold data.
fn date_raced_deletion(request: &mut Value) {
    let meta = &request["metadata"];
    if meta["deletionTimestamp"].is_null() && !meta["finalizers"][0].is_null() && request["status"]["cluster"].is_null()
    {
        request["metadata"]["deletionTimestamp"] = json!(chrono::Utc::now());
    }
}

fn collection(kind: Kind) -> Path {
    Resource::from(kind).within("")
}

fn marker(plane: &Label, spec: &PlaneSpec) -> Fact {
    let marker = json!({"apiVersion": Kind::Plane.api_version(), "kind": Kind::Plane.name(), "metadata": {"name": plane, "uid": plane}, "spec": spec});
    fact(Key::marker(plane), &marker, false)
}

/// The id covers the contents, since a restored plane can give one resourceVersion to two states.
fn fact(key: Key, object: &Value, deleted: bool) -> Fact {
    let payload = object.to_string().into_bytes();
    let mut hasher = DefaultHasher::new();
    (&payload, deleted).hash(&mut hasher);
    Fact { key, id: format!("{:016x}", hasher.finish()), deleted, payload, trace: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_ungranted_request_that_went_with_its_finalizer_counts_as_deleted() {
        let is_dated = |finalizers: Value, status: Value| {
            let mut request = json!({"metadata": {"finalizers": finalizers}, "status": status});
            date_raced_deletion(&mut request);
            !request["metadata"]["deletionTimestamp"].is_null()
        };
        assert!(is_dated(json!(["held"]), Value::Null));
        assert!(!is_dated(json!([]), Value::Null));
        assert!(!is_dated(json!(["held"]), json!({"cluster": {"name": "c"}})));
    }
}
