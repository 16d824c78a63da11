//! Which Deliveries this worker carries out, and which Bundles a warm cluster still waits for.

use std::sync::Arc;

use berth_model::{Key, Known, Plan, Reason, kinds::*, well_known};

use super::{
    index::{Term, View},
    job::{DeliveryJob, Job},
    provider::Provider,
};

impl Provider {
    /// Plans one Delivery. It reads the last known state, so that drift, such as a deleted ResourceQuota, is repaired
    /// even while the plane or the bus is down.
    pub(super) fn plan_delivery(&self, view: &View, key: &Key) -> Known<Plan<Job>> {
        let Some(delivery) = view.last_seen::<DeliverySpec>(key) else { return Ok(Plan::idle()) };
        let cluster = delivery.cluster_key().and_then(|key| view.last_seen::<ClusterSpec>(&key));
        let is_own = |cluster: &&Arc<Cluster>| {
            cluster.meta.uid == delivery.spec.cluster_uid && self.owns(cluster) && !cluster.meta.is_ignored()
        };
        let Some(cluster) = cluster.filter(is_own).filter(|cluster| !cluster.can_tear_down()) else {
            return Ok(Plan::idle());
        };
        // Each object is listed in the status before it is created, so an empty list means that there is nothing to
        // remove.
        if delivery.meta.is_deleting() && delivery.status.detail.objects.is_empty() && delivery.spec.helm.is_none() {
            return Ok(Plan::of(delivery.remove_finalizer(well_known::DELIVERY_FINALIZER)));
        }
        if !cluster.takes_deliveries() || cluster.is_asleep() {
            return Ok(Plan::idle());
        }
        let siblings = view.keys(Term::siblings_of(delivery));
        let siblings = siblings.filter(|other| *other != key).filter_map(|key| view.last_seen::<DeliverySpec>(key));
        let siblings = siblings.filter(|other| !other.meta.is_deleting()).cloned().collect();
        Ok(Plan::job(Job::Deliver(DeliveryJob { delivery: delivery.clone(), cluster: cluster.clone(), siblings })))
    }
}

/// A message that names the Bundle which a warm cluster must hold before it is Ready; `None` if it lacks none. This
/// also applies to a cluster that a request took from the pool before it was Ready.
pub(super) fn awaited_bundle(view: &View, cluster: &Cluster) -> Known<Option<String>> {
    let is_starting = cluster.is_first_operation() || cluster.status.reason() == Reason::WaitingForBundles;
    if !(cluster.is_warm() || is_starting && cluster.meta.label(well_known::WARM).is_some()) {
        return Ok(None);
    }
    for key in view.keys(Term::Bundles) {
        let Some(bundle) = view.spec_of::<BundleSpec>(key)?.filter(|bundle| bundle.selects(cluster)) else { continue };
        let delivery = view.follow::<DeliverySpec>(bundle.delivery_key(&cluster.key))?;
        // Accept an older revision in two cases. If the Bundle has a roll-out, that may not have reached this cluster
        // yet. If its latest edit is invalid, that edit is never delivered, and the cluster would wait until someone
        // fixes the Bundle.
        let is_recent_enough = |delivery: &&Arc<Delivery>| {
            delivery.spec.revision == bundle.revision() || bundle.spec.rollout.is_some() || bundle.spec.check().is_err()
        };
        match delivery.filter(is_recent_enough) {
            Some(delivery)
                if delivery.is_applied() && !delivery.is_healthy() && cluster.meta.flag(well_known::AWAITS_HEALTH) =>
            {
                return Ok(Some(format!("it waits until {key} is healthy, whose status says how that goes")));
            }
            Some(delivery) if delivery.is_applied() && delivery.spec.cluster_uid == cluster.meta.uid => {}
            Some(delivery) if delivery.is_refused() => {
                return Ok(Some(format!("it refuses {key}: {}", delivery.status.message())));
            }
            _ => return Ok(Some(format!("it answers, and waits for {key}, whose status says how that goes"))),
        }
    }
    Ok(None)
}
