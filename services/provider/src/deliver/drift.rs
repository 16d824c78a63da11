//! Watches the delivered objects in a target, and requeues a Delivery when someone changes or deletes one of them.

use std::{
    collections::HashSet,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use berth_kube::{ObjectExt, Path, Resource, WatchEvent};
use berth_model::{Key, Kind, Time};
use berth_runtime::{Backoff, Controller};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Event, ResourceQuota};
use serde::Deserialize;

use super::{
    Problem, health,
    item::{self, DELIVERED_TO_LABEL, DELIVERY_ANNOTATION},
};
use crate::{
    plan::{Provider, Task},
    target::{
        Target,
        apply_cache::{ApplyCache, DeliveryState},
    },
};

/// What the watch tasks of one target need.
#[derive(Clone)]
pub(super) struct DriftWatch {
    pub controller: Arc<Controller<Provider>>,
    /// Weak, because the target owns the tasks. A strong reference would keep both alive for ever.
    pub target: Weak<Target>,
    pub cluster: Key,
}

impl DriftWatch {
    /// Opens and closes watches, so that exactly the resources of the Deliveries' objects are watched. If `ready_since`
    /// has changed, the cluster has had an outage, and all watches are reopened.
    pub fn update_watches(&self, cache: &ApplyCache, ready_since: Option<Time>) {
        let mut state = cache.state();
        let had_outage = std::mem::replace(&mut state.ready_since, ready_since) != ready_since;
        let needed: HashSet<Resource> =
            state.deliveries.values().flat_map(|delivery| &delivery.resources).cloned().collect();
        // The cluster may have been recreated during the outage, and then its resourceVersions start low again. Reset
        // the recorded ones, or `observe_health` would ignore every new state as outdated.
        if had_outage {
            state
                .deliveries
                .values_mut()
                .flat_map(|delivery| delivery.health.values_mut())
                .for_each(|known| known.0 = 0);
        }
        state
            .watches
            .extract_if(|resource, _| had_outage || !needed.contains(resource))
            .for_each(|(_, watch)| watch.abort());
        for resource in needed {
            let watch = || tokio::spawn(self.clone().watch(resource.clone())).abort_handle();
            state.watches.entry(resource.clone()).or_insert_with(watch);
        }
    }

    async fn watch(self, resource: Resource) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        while let Some((connection, path)) =
            self.target.upgrade().map(|target| (target.connection(), path(&resource, &target)))
        {
            if let Some(connection) = connection
                && let Ok(events) = connection.api.watch(&path, "").await
            {
                // An object that was deleted before the watch opened causes no event. So check every Delivery that has
                // objects of this resource once more.
                let is_affected = |_: &Key, state: &DeliveryState| state.resources.contains(&resource);
                self.target.upgrade().inspect(|target| target.apply_cache.requeue(&self.controller, is_affected));
                let mut events = pin!(events);
                while let Some(Ok(event)) = events.next().await {
                    backoff.reset();
                    self.target.upgrade().inspect(|target| self.on_event(&target.apply_cache, &resource, &event));
                }
            }
            Target::pause_watch(&self.target, backoff.fail()).await;
        }
    }

    fn on_event(&self, cache: &ApplyCache, resource: &Resource, WatchEvent { change, object }: &WatchEvent) {
        if change == "BOOKMARK" {
            return;
        }
        if *resource == Resource::EVENTS {
            let Ok(event) = Event::deserialize(object) else { return };
            let delivery = cache.state().quotas.observe_event(&event, chrono::Utc::now());
            return self.requeue_one(cache, delivery);
        }
        if *resource == Resource::QUOTAS
            && let Ok(quota) = ResourceQuota::deserialize(object)
        {
            cache.state().quotas.observe_quota(&quota);
        }
        let delivery = object
            .annotation(DELIVERY_ANNOTATION)
            .and_then(|name| Key::platform(Kind::Delivery, self.cluster.namespace(), name).ok());
        let group = resource.api_version.split_once('/').map_or("", |(group, _)| group);
        let id = [group, object.kind(), object.namespace(), object.name()].map(String::from);
        if let Some(key) = &delivery {
            // A deleted object normally has no health problem. The exception is a failed Job, which stays reported as
            // failed after `ttlSecondsAfterFinished` has deleted it.
            let problem = health::check(object).err().filter(|_| change != "DELETED" && !object.is_deleting());
            let is_deleted_job = object.kind() == "Job" && (change == "DELETED" || object.is_deleting());
            let observe = |state: &mut DeliveryState| {
                let has_failed = matches!(state.health.get(&id), Some((_, Some(Problem::Failed(_)))));
                state.follows_health
                    && !(is_deleted_job && has_failed)
                    && state.observe_health(id.clone(), object, problem)
            };
            let has_changed = cache.state().deliveries.get_mut(key).is_some_and(observe);
            if has_changed {
                self.controller.update(|engine| engine.mark(Task::Delivery(key.clone())));
            }
        }
        let applied =
            delivery.as_ref().and_then(|key| Some(cache.state().deliveries.get(key)?.applied.get(&id)?.1.clone()));
        match applied {
            // A create-if-missing object was deleted. Several Deliveries may need it, but its annotation names only the
            // one that created it, so requeue all that have objects of this resource.
            _ if item::is_if_missing(object) && change == "DELETED" => {
                cache.requeue(&self.controller, |_, state| state.resources.contains(resource))
            }
            // Not drift: the event comes from our own write, or only a status that we do not report has changed.
            Some(applied)
                if change != "DELETED" && applied == item::fingerprint(object) && !item::is_status_reported(object) => {
            }
            Some(_) => self.requeue_one(cache, delivery),
            // Someone has changed the annotation that names the object's Delivery, or the Delivery's pass has not
            // recorded the object yet.
            None if change != "ADDED" => cache.requeue(&self.controller, |key, state| {
                state.applied.contains_key(&id) || Some(key) == delivery.as_ref()
            }),
            None => {}
        }
    }

    fn requeue_one(&self, cache: &ApplyCache, delivery: Option<Key>) {
        if let Some(key) = delivery {
            cache.state().deliveries.get_mut(&key).into_iter().for_each(|state| state.settled = None);
            self.controller.update(|engine| engine.mark(Task::Delivery(key)));
        }
    }
}

/// The path to watch. It selects the objects that were delivered to this target or, for Events, those that may report
/// an exceeded quota.
fn path(resource: &Resource, target: &Target) -> Path {
    if *resource == Resource::EVENTS {
        return resource.within("").with("fieldSelector", "reason=FailedCreate");
    }
    resource.within("").with("labelSelector", &format!("{DELIVERED_TO_LABEL}={}", target.identity))
}
