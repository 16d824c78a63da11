//! The context of one *pass*: one attempt to make a target match one Delivery.

use std::{collections::HashSet, sync::Arc};

use berth_kube::{Api, Resource};
use berth_model::{Failure, Key, Kind, Readiness, Reason, Time, kinds::*};
use chrono::Utc;
use tokio::time::Instant;

use super::drift::DriftWatch;
use crate::{
    target::{
        Target,
        apply_cache::{ApplyCache, DeliveryState},
    },
    worker::Worker,
};

pub(super) struct Pass<'a> {
    pub worker: &'a Worker,
    pub target: &'a Arc<Target>,
    pub api: Api,
    pub cluster: &'a Cluster,
    pub delivery: &'a Delivery,
    /// The other Deliveries to this cluster with the same `spec.owner`. They may list the same objects.
    pub siblings: &'a [Arc<Delivery>],
    pub started: Instant,
    /// When the last live read that found the Delivery unchanged was sent.
    pub confirmed: std::cell::Cell<Option<Instant>>,
}

/// When the cluster's Ready condition last changed.
pub(super) fn ready_since(cluster: &Cluster) -> Option<Time> {
    cluster.status.readiness().map(|ready| ready.last_transition_time)
}

impl Pass<'_> {
    pub fn apply_cache(&self) -> &ApplyCache {
        &self.target.apply_cache
    }

    /// Reads or changes what the worker remembers of this Delivery.
    pub fn with_state<T>(&self, change: impl FnOnce(&mut DeliveryState) -> T) -> T {
        self.apply_cache().with_state(&self.delivery.key, change)
    }

    /// The Delivery with its newest resourceVersion, for a conditional write. Returns a conflict if the spec has
    /// changed since this pass began.
    pub fn latest(&self) -> Result<Arc<Delivery>, Failure> {
        let latest = self.worker.controller.read(|view| view.last_seen::<DeliverySpec>(&self.delivery.key).cloned());
        let version = |delivery: &Delivery| (delivery.meta.uid.clone(), delivery.meta.generation);
        latest.filter(|latest| version(latest) == version(self.delivery)).ok_or(Failure::Conflict)
    }

    /// The namespace in which the Delivery's Helm chart is installed.
    pub fn namespace(&self) -> &str {
        let spec = &self.delivery.spec;
        spec.space.as_ref().map(|space| &space.name).or(spec.namespace.as_ref()).map_or("default", String::as_str)
    }

    /// Writes the status of a Delivery that is not applied.
    pub async fn report(&self, status: &Readiness, detail: DeliveryStatus) -> Result<(), Failure> {
        let mut status = status.clone();
        if self.delivery.is_of_bundle() {
            status = status.with_condition(Delivery::HEALTHY, false, Reason::Progressing, "it is not applied");
        }
        self.worker.controller.write(self.latest()?.update_status(&status, detail, Utc::now())).await.map(drop)
    }

    /// Sets the resources that are watched for drift on this Delivery's behalf.
    pub fn watch(&self, resources: impl IntoIterator<Item = Resource>) {
        let mut resources: HashSet<Resource> = resources.into_iter().collect();
        if resources.contains(&Resource::QUOTAS) && self.delivery.spec.source.kind == Kind::AccountQuota.name() {
            resources.insert(Resource::EVENTS);
        }
        self.with_state(|state| (state.resources, state.follows_health) = (resources, self.delivery.is_of_bundle()));
        let (controller, cluster) = (self.worker.controller.clone(), self.cluster.key.clone());
        DriftWatch { controller, target: Arc::downgrade(self.target), cluster }
            .update_watches(self.apply_cache(), ready_since(self.cluster));
    }

    /// Requeues a space's other Deliveries, which may be backing off because its namespace did not exist.
    pub fn requeue_space(&self, name: &str) {
        let is_affected =
            |key: &Key, state: &DeliveryState| *key != self.delivery.key && state.space.as_deref() == Some(name);
        self.apply_cache().requeue(&self.worker.controller, is_affected);
    }
}
