//! Reconciles Bundles. Each cluster that a Bundle selects gets one Delivery of its manifests.

use berth_model::{Key, Kind, Known, Plan, Readiness, Reason, Write, kinds::*, well_known::TENANCY_FINALIZER};

use crate::{
    blocker::Blocker,
    delivery::{self, to_json},
    index::{Term, View},
    job::TenancyPlan,
};

/// The writes that bring one cluster's Bundles up to date. If a Bundle is invalid, the cluster keeps its last valid
/// objects.
pub(crate) fn reconcile_cluster(view: &View, cluster: &Cluster) -> Known<Vec<Write>> {
    let mut writes = Vec::new();
    for key in view.keys(Term::All(Kind::Bundle)) {
        let Some(bundle) = view.spec_of::<BundleSpec>(key)? else { continue };
        let Some(key) = bundle.delivery_key(&cluster.key) else { continue };
        let old = view.spec_of::<DeliverySpec>(&key)?;
        let is_current = old.is_some_and(|old| old.spec.revision == bundle.revision());
        if is_current && bundle.selects(cluster) || bundle.spec.check().is_err() {
            continue;
        }
        // So far only the Delivery's spec was read, so that its status changes do not trigger a new plan. Now read the
        // whole object: the write is conditional on its resourceVersion, so after any change to it the write fails and
        // must be planned again.
        let old = view.get::<DeliverySpec>(&key)?;
        if !bundle.selects(cluster) {
            writes.extend(old.and_then(|old| delivery::delete(old)));
        } else if view
            .get::<BundleSpec>(&bundle.key)?
            .is_some_and(|bundle| bundle.meta.has_finalizer(TENANCY_FINALIZER))
        {
            let spec = delivery::new_spec(cluster, &bundle.key, bundle.spec.manifests.iter().map(to_json));
            let spec = DeliverySpec { revision: bundle.revision(), ..spec };
            writes.extend(delivery::create_or_update(&key, old.map(|old| &**old), &spec));
        }
    }
    Ok(writes)
}

/// Keeps a Bundle's finalizer, and reports how many of its clusters hold it.
pub(crate) fn plan(view: &View, key: &Key) -> Known<TenancyPlan> {
    let Some(bundle) = view.get::<BundleSpec>(key)? else { return Ok(Plan::idle()) };
    if bundle.meta.is_deleting() {
        return delivery::finalize_all(view, bundle);
    }
    if let Some(add_finalizer) = bundle.add_finalizer(TENANCY_FINALIZER) {
        return Ok(Plan::of([add_finalizer]));
    }
    if let Err(error) = bundle.spec.check() {
        let message = format!("{error}. The clusters keep what they have");
        return Ok(Plan::of(
            bundle.set_conditions(&Readiness::stalled("Invalid", Reason::InvalidBundle, message), view.now),
        ));
    }
    let (mut counts, mut blockers) = (BundleStatus::default(), Vec::new());
    for cluster in view.find::<ClusterSpec>(Term::All(Kind::Cluster)).filter(|cluster| bundle.selects(cluster)) {
        let delivery = view.follow::<DeliverySpec>(bundle.delivery_key(&cluster.key))?;
        let blocker = match delivery.filter(|delivery| delivery.spec.revision == bundle.revision()) {
            Some(delivery) => Blocker::of(cluster, delivery),
            None => Some(Blocker::write_refused(view, key).unwrap_or(Blocker::in_progress(cluster))),
        };
        counts.clusters += 1;
        counts.applied += u32::from(blocker.is_none());
        blockers.extend(blocker);
    }
    let status = match Blocker::worst(blockers) {
        Some(blocker) => blocker.in_phase("Pending"),
        None if counts.clusters == 0 => {
            Readiness::ready("Applied", Reason::NoCluster, "no Cluster has the labels in spec.clusters")
        }
        None => Readiness::ready("Applied", Reason::Applied, "every cluster that it selects holds it"),
    };
    Ok(Plan::of(bundle.update_status(&status, counts, view.now)))
}
