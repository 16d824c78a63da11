//! What a worker remembers of the Deliveries to one target, and the watches that tell it of drift.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use berth_kube::{Discovery, Path, Resource, WatchEvent};
use berth_model::{Key, Kind, Time};
use berth_runtime::{Backoff, Controller};
use futures::StreamExt;
use tokio::{
    sync::Semaphore,
    task::AbortHandle,
    time::{Instant, sleep},
};

use super::{
    item::{self, DELIVERED_TO, DELIVERY, Id},
    meter::Meters,
};
use crate::{
    plan::{Provider, Task},
    target::Target,
};

/// Deliveries at once on one target. Grants have lanes of their own.
const LANES: usize = 8;

pub(crate) struct Depot {
    pub(super) discovery: Discovery,
    pub(super) lanes: Semaphore,
    stock: Mutex<Stock>,
}

#[derive(Default)]
pub(super) struct Stock {
    pub runs: HashMap<Key, Run>,
    pub meters: Meters,
    /// When the cluster last became ready. A watch from before an outage may be dead without a sign.
    ready_since: Option<Time>,
    watches: HashMap<Resource, AbortHandle>,
}

/// One Delivery.
pub(super) struct Run {
    /// The inputs of the last pass, while nothing has happened in the cluster since it began.
    pub settled: Option<String>,
    /// The inputs that `backoff` and `waiting_since` are about.
    pub attempted: String,
    pub backoff: Backoff,
    pub waiting_since: Option<Instant>,
    pub repaired: Option<Instant>,
    /// The digest of what was applied, and the fingerprint of the result.
    pub applied: HashMap<Id, (String, String)>,
    pub resources: HashSet<Resource>,
    pub space: Option<String>,
}

impl Default for Run {
    fn default() -> Self {
        Self {
            settled: None,
            attempted: String::new(),
            backoff: Backoff::new(Duration::from_millis(200), Duration::from_secs(30)),
            waiting_since: None,
            repaired: None,
            applied: HashMap::new(),
            resources: HashSet::new(),
            space: None,
        }
    }
}

impl Default for Depot {
    fn default() -> Self {
        Self { discovery: Discovery::default(), lanes: Semaphore::new(LANES), stock: Mutex::default() }
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        self.watches.values().for_each(AbortHandle::abort);
    }
}

impl Depot {
    pub(super) fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn run<T>(&self, delivery: &Key, change: impl FnOnce(&mut Run) -> T) -> T {
        change(self.stock().runs.entry(delivery.clone()).or_default())
    }

    /// Has every Delivery looked at again.
    pub fn wake_all(&self, controller: &Controller<Provider>) {
        self.wake(controller, |_, _| true);
    }

    /// Has some Deliveries looked at again.
    pub(super) fn wake(&self, controller: &Controller<Provider>, is_concerned: impl Fn(&Key, &mut Run) -> bool) {
        let mut keys = Vec::new();
        for (key, run) in &mut self.stock().runs {
            if is_concerned(key, run) {
                run.settled = None;
                keys.push(key.clone());
            }
        }
        controller.update(|engine| keys.into_iter().for_each(|key| engine.mark(Task::Delivery(key))));
    }
}

/// Follows what was delivered to one target.
#[derive(Clone)]
pub(super) struct Lookout {
    pub controller: Arc<Controller<Provider>>,
    pub target: Weak<Target>,
    pub cluster: Key,
}

impl Lookout {
    /// Keeps a watch open on each resource that some Delivery has, and on no other.
    pub fn adjust(&self, depot: &Depot, ready_since: Option<Time>) {
        let mut stock = depot.stock();
        let is_fresh = std::mem::replace(&mut stock.ready_since, ready_since) == ready_since;
        let wanted: HashSet<Resource> = stock.runs.values().flat_map(|run| &run.resources).cloned().collect();
        stock
            .watches
            .extract_if(|resource, _| !is_fresh || !wanted.contains(resource))
            .for_each(|(_, watch)| watch.abort());
        for resource in wanted {
            let watch = || tokio::spawn(self.clone().follow(resource.clone())).abort_handle();
            stock.watches.entry(resource.clone()).or_insert_with(watch);
        }
    }

    async fn follow(self, resource: Resource) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        while let Some((connection, path)) =
            self.target.upgrade().map(|target| (target.connection(), path(&resource, &target)))
        {
            if let Some(connection) = connection
                && let Ok(events) = connection.api.watch(&path, "").await
            {
                // Whatever was deleted before the watch began leaves no event.
                let concerns = |_: &Key, run: &mut Run| run.resources.contains(&resource);
                self.target.upgrade().inspect(|target| target.depot.wake(&self.controller, concerns));
                let mut events = pin!(events);
                while let Some(Ok(event)) = events.next().await {
                    backoff.reset();
                    self.target.upgrade().inspect(|target| self.hear(&target.depot, &resource, &event));
                }
            }
            sleep(backoff.fail()).await;
        }
    }

    fn hear(&self, depot: &Depot, resource: &Resource, WatchEvent { change, object }: &WatchEvent) {
        let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        let meta = &object["metadata"];
        if change == "BOOKMARK" {
            return;
        }
        if *resource == Resource::EVENTS {
            let concerned = depot.stock().meters.hear_refusal(object, chrono::Utc::now());
            return self.wake_one(depot, concerned);
        }
        if *resource == Resource::QUOTAS {
            depot.stock().meters.read(object);
        }
        let named = Key::platform(Kind::Delivery, self.cluster.namespace(), &text(&meta["annotations"][DELIVERY])).ok();
        let group = resource.api_version.split_once('/').map_or("", |(group, _)| group);
        let id = [group.into(), text(&object["kind"]), text(&meta["namespace"]), text(&meta["name"])];
        let known = named.as_ref().and_then(|key| Some(depot.stock().runs.get(key)?.applied.get(&id)?.1.clone()));
        match known {
            _ if item::is_if_missing(object) && change == "DELETED" => {
                depot.wake(&self.controller, |_, run| run.resources.contains(resource))
            }
            Some(known) if change != "DELETED" && known == item::fingerprint(object) && !item::is_reported(object) => {}
            Some(_) => self.wake_one(depot, named),
            // Its annotation was changed, or its pass is still under way.
            None if change != "ADDED" => {
                depot.wake(&self.controller, |key, run| run.applied.contains_key(&id) || Some(key) == named.as_ref())
            }
            None => {}
        }
    }

    fn wake_one(&self, depot: &Depot, delivery: Option<Key>) {
        if let Some(key) = delivery {
            depot.stock().runs.get_mut(&key).into_iter().for_each(|run| run.settled = None);
            self.controller.update(|engine| engine.mark(Task::Delivery(key)));
        }
    }
}

fn path(resource: &Resource, target: &Target) -> Path {
    if *resource == Resource::EVENTS {
        return resource.within("").with("fieldSelector", "reason=FailedCreate");
    }
    resource.within("").with("labelSelector", &format!("{DELIVERED_TO}={}", target.identity))
}
