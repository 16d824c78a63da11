//! The state that a worker's jobs share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use berth_bus::Bus;
use berth_model::{Key, kinds::Cluster};
use berth_runtime::Controller;

use crate::{options::Options, plan::Provider, slots::Slots, target::Target};

pub(crate) struct Worker {
    pub bus: Bus,
    pub controller: Arc<Controller<Provider>>,
    pub me: Provider,
    pub options: Options,
    pub contents: crate::deliver::ContentCache,
    pub targets: Mutex<HashMap<Key, Arc<Target>>>,
    /// Limits how many driver operations run at once.
    pub slots: Slots,
    /// Held while a waiting cluster is handed to another worker, so that two clusters are not sent to the same free
    /// slot.
    pub passing: tokio::sync::Mutex<()>,
}

impl Worker {
    /// What the worker remembers of a cluster. If the Cluster was recreated under the same name, the old state is
    /// discarded.
    pub fn target(&self, cluster: &Cluster) -> Arc<Target> {
        let mut targets = self.targets.lock().unwrap_or_else(PoisonError::into_inner);
        let target = targets.entry(cluster.key.clone()).or_insert_with(|| Target::new(cluster).into());
        if target.uid != cluster.meta.uid {
            *target = Target::new(cluster).into();
        }
        target.clone()
    }

    /// Drops what the worker remembers of a cluster.
    pub fn forget(&self, cluster: &Key) {
        let old = self.targets.lock().unwrap_or_else(PoisonError::into_inner).remove(cluster);
        // Dropping the target ends its drift watches, and only reconciling a Delivery opens them. So requeue its
        // Deliveries, or drift would go unnoticed if the cluster comes back to this worker.
        old.inspect(|target| target.apply_cache.requeue_all(&self.controller));
    }
}
