//! Turns the provider workers' heartbeats into Worker objects in the scheduler's cache.
//!
//! Time is not measured by the clock, but by counting this replica's own heartbeats as it receives them back, on the
//! same subscription as the workers' heartbeats. So a scheduler that is paused, disconnected from the bus, or not
//! allowed to subscribe does not conclude that the workers have died.

use std::{collections::BTreeMap, convert::Infallible, pin::pin};

use berth_bus::{Role, presence::Heartbeat};
use berth_model::{Any, Change, DnsLabel, Key, Kind, Object, kinds::WorkerSpec};
use futures::{Stream, StreamExt};

/// How many heartbeats a worker may miss before it counts as dead. Another worker takes its clusters over after only
/// ten. This limit is higher, so that a take-over or a restart changes no status.
pub(crate) const MAX_MISSED: u32 = 15;

/// The key of a worker's entry in the cache. The entry exists while the worker is alive. Ids are unique only within a
/// group.
pub(crate) fn worker_key(group: &str, id: &str) -> Option<Key> {
    Key::platform(Kind::Worker, "", &format!("{group}.{id}")).ok()
}

/// The provider group in a [`worker_key`].
pub(crate) fn group_of(worker: &Key) -> Option<&str> {
    worker.name().split_once('.').map(|(group, _)| group)
}

/// The key of the scheduler's own entry. Its `settled` field is set once this replica has listened for long enough to
/// have heard every live worker. Only then does a missing entry mean that a worker is dead.
pub(crate) fn own_key() -> Key {
    Key::local(&DnsLabel::platform(), Kind::Worker, &DnsLabel::fixed("scheduler"))
}

/// Calls `apply` with a change to the cache whenever a worker appears, changes its host or dies. It never returns.
/// `own` is this replica's id.
pub(crate) async fn follow(
    own_id: DnsLabel,
    beats: impl Stream<Item = (Role, Heartbeat)>,
    apply: impl Fn(Change),
) -> Infallible {
    let (mut counter, mut beats) = (HeartbeatCounter::new(own_id), pin!(beats));
    while let Some((role, beat)) = beats.next().await {
        counter.record(&role, beat).into_iter().for_each(&apply);
    }
    // The subscription has closed. Scheduling continues, but `settled` is cleared, so that no worker is reported as
    // dead from here on.
    apply(entry(own_key(), WorkerSpec::default()));
    std::future::pending().await
}

fn entry(key: Key, spec: WorkerSpec) -> Change {
    Change::Present(Any::Worker(Object::local(key, spec).into()))
}

/// Counts missed heartbeats. It does no I/O.
pub(crate) struct HeartbeatCounter {
    own_id: DnsLabel,
    /// The sequence number of the last heartbeat of its own that this replica has received back.
    last: u64,
    /// How many of its own heartbeats it has received back without a gap.
    echoes: u32,
    /// Each live worker's host, and how many of this replica's heartbeats have come back since that worker's last
    /// heartbeat.
    workers: BTreeMap<Key, (String, u32)>,
}

impl HeartbeatCounter {
    pub fn new(own_id: DnsLabel) -> Self {
        Self { own_id, last: 0, echoes: 0, workers: BTreeMap::new() }
    }

    /// Records one heartbeat, and returns what that changes in the cache.
    pub fn record(&mut self, role: &Role, beat: Heartbeat) -> Vec<Change> {
        match role {
            Role::Scheduler if beat.id == self.own_id && beat.number > self.last => self.count_echo(beat.number),
            // A worker that says that it is leaving still counts as alive until it has missed too many heartbeats,
            // since it may be restarting.
            Role::Provider(group) => {
                let Some(key) = worker_key(group, &beat.id) else { return vec![] };
                let old = self.workers.insert(key.clone(), (beat.host.clone(), 0));
                let has_changed = old.is_none_or(|(host, _)| host != beat.host);
                Vec::from_iter(has_changed.then(|| entry(key, WorkerSpec { host: beat.host, ..WorkerSpec::default() })))
            }
            _ => vec![],
        }
    }

    fn count_echo(&mut self, number: u64) -> Vec<Change> {
        let was_settled = self.echoes > MAX_MISSED;
        // One of our own heartbeats was lost, so the workers' may have been lost too.
        if std::mem::replace(&mut self.last, number) + 1 != number {
            self.echoes = 0;
            self.workers.values_mut().for_each(|(_, missed)| *missed = 0);
        }
        self.echoes = self.echoes.saturating_add(1);
        self.workers.values_mut().for_each(|(_, missed)| *missed += 1);

        let mut changes = Vec::new();
        self.workers.retain(|key, (_, missed)| {
            changes.extend((*missed > MAX_MISSED).then(|| Change::Deleted(key.clone(), Default::default())));
            *missed <= MAX_MISSED
        });
        let settled = self.echoes > MAX_MISSED;
        changes.extend(
            (settled != was_settled).then(|| entry(own_key(), WorkerSpec { settled, ..WorkerSpec::default() })),
        );
        changes
    }
}
