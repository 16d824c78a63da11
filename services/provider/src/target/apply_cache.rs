//! What a worker remembers of the Deliveries to one target, so that it does not reapply unchanged objects.

use std::{
    collections::{HashMap, HashSet},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use berth_kube::{Discovery, ObjectExt, Resource};
use berth_model::{Key, Time};
use berth_runtime::{Backoff, Controller};
use tokio::{sync::Semaphore, task::AbortHandle, time::Instant};

use super::quota_usage::QuotaUsages;
use crate::{
    deliver::{Fight, Problem},
    plan::{Provider, Task},
};

/// How many Deliveries are reconciled at once on one target.
const CONCURRENCY: usize = 8;

/// An object's group, kind, namespace and name. The API version is left out, since all versions of a kind serve the
/// same objects.
pub(crate) type ObjectId = [String; 4];

pub(crate) struct ApplyCache {
    pub discovery: Discovery,
    pub concurrency: Semaphore,
    /// A separate concurrency limit for changes to the RoleBindings of a space's members. Those may revoke access, so
    /// they must not wait behind other Deliveries.
    pub rebinding: Semaphore,
    state: Mutex<CacheState>,
}

#[derive(Default)]
pub(crate) struct CacheState {
    pub deliveries: HashMap<Key, DeliveryState>,
    pub quotas: QuotaUsages,
    /// When the cluster's Ready condition last changed. The watches are reopened when this changes, because a watch
    /// from before an outage may have stopped delivering events without returning an error.
    pub ready_since: Option<Time>,
    /// The drift watches: one for each resource among the Deliveries' objects.
    pub watches: HashMap<Resource, AbortHandle>,
}

/// What is remembered of one Delivery.
pub(crate) struct DeliveryState {
    /// The inputs of the last pass. A drift watch clears this when it sees a change. While it is set, a pass with the
    /// same inputs is skipped.
    pub settled: Option<String>,
    /// The inputs of the latest attempt. When the inputs change, `backoff`, `waiting_since` and `first_removed_at`
    /// are reset.
    pub attempted: String,
    pub backoff: Backoff,
    pub waiting_since: Option<Instant>,
    /// When drift was last repaired.
    pub repaired: Option<Instant>,
    /// Whether a call that creates one of its objects has had no definite answer, so that the cluster may still carry
    /// it out.
    pub has_unanswered_create: bool,
    /// When a removal of its objects first succeeded while a create call may still have been in flight. The removal is
    /// repeated once such a call must have ended: see `Pass::removal_recheck_delay`.
    pub first_removed_at: Option<Instant>,
    /// For each object: a digest of the manifest that was applied, and the fingerprint of the object that resulted.
    pub applied: HashMap<ObjectId, (String, String)>,
    /// Whether the drift watches update `health`. That is so only for a Bundle's Delivery.
    pub follows_health: bool,
    /// For each object: the resourceVersion that was last seen, and its health problem at that version, if it had one.
    pub health: HashMap<ObjectId, (u64, Option<Problem>)>,
    /// For each object whose drift was repaired: its recent repairs, which show whether another controller keeps
    /// changing it.
    pub fights: HashMap<ObjectId, Fight>,
    /// The resources that must be watched for it.
    pub resources: HashSet<Resource>,
    /// The name of its space, if it is for one.
    pub space: Option<String>,
}

impl DeliveryState {
    /// Records an object's health, and returns whether that has changed. A watch event may arrive before the response
    /// to an earlier apply, so a state with an older resourceVersion is ignored.
    pub fn observe_health(&mut self, id: ObjectId, live: &serde_json::Value, problem: Option<Problem>) -> bool {
        let version = live.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default();
        let known = self.health.entry(id).or_default();
        version >= known.0 && std::mem::replace(known, (version, problem.clone())).1 != problem
    }
}

impl Default for DeliveryState {
    fn default() -> Self {
        Self {
            settled: None,
            attempted: String::new(),
            backoff: Backoff::new(Duration::from_millis(200), Duration::from_secs(30)),
            waiting_since: None,
            repaired: None,
            has_unanswered_create: false,
            first_removed_at: None,
            applied: HashMap::new(),
            follows_health: false,
            health: HashMap::new(),
            fights: HashMap::new(),
            resources: HashSet::new(),
            space: None,
        }
    }
}

impl Default for ApplyCache {
    fn default() -> Self {
        Self {
            discovery: Discovery::default(),
            concurrency: Semaphore::new(CONCURRENCY),
            rebinding: Semaphore::new(CONCURRENCY),
            state: Mutex::default(),
        }
    }
}

impl Drop for CacheState {
    fn drop(&mut self) {
        self.watches.values().for_each(AbortHandle::abort);
    }
}

impl ApplyCache {
    pub fn state(&self) -> MutexGuard<'_, CacheState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads or changes one Delivery's state.
    pub fn with_state<T>(&self, delivery: &Key, change: impl FnOnce(&mut DeliveryState) -> T) -> T {
        change(self.state().deliveries.entry(delivery.clone()).or_default())
    }

    /// Requeues every Delivery.
    pub fn requeue_all(&self, controller: &Controller<Provider>) {
        self.requeue(controller, |_, _| true);
    }

    /// Requeues some Deliveries, even if their specs have not changed.
    pub fn requeue(&self, controller: &Controller<Provider>, is_affected: impl Fn(&Key, &DeliveryState) -> bool) {
        let mut keys = Vec::new();
        for (key, state) in &mut self.state().deliveries {
            if is_affected(key, state) {
                state.settled = None;
                keys.push(key.clone());
            }
        }
        controller.update(|engine| keys.into_iter().for_each(|key| engine.mark(Task::Delivery(key))));
    }
}
