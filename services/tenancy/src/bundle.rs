//! Bundles: one Delivery to each cluster that they select.

use berth_model::{Key, Kind, Known, Plan, Verdict, Write, kinds::*};
use serde_json::json;

use crate::{
    FINALIZER, Steps, Term, View,
    delivery::{self, Lag},
};

/// The writes that bring one cluster's Bundles up to date. An invalid Bundle stays as it was delivered.
pub(crate) fn distribute(view: &View, cluster: &Cluster) -> Known<Vec<Write>> {
    let mut writes = Vec::new();
    for key in view.keys(Term::All(Kind::Bundle)) {
        let Some(bundle) = view.spec_of::<BundleSpec>(key)? else { continue };
        let Some(key) = bundle.delivery_key(&cluster.key) else { continue };
        let old = view.spec_of::<DeliverySpec>(&key)?;
        let is_current = old.is_some_and(|old| old.spec.revision == bundle.revision());
        if is_current && bundle.selects(cluster) || bundle.spec.check().is_err() {
            continue;
        }
        // A write names a version, so from here on every change counts.
        let old = view.get::<DeliverySpec>(&key)?;
        if !bundle.selects(cluster) {
            writes.extend(old.and_then(|old| delivery::withdraw(old)));
        } else if view.get::<BundleSpec>(&bundle.key)?.is_some_and(|bundle| bundle.meta.has_finalizer(FINALIZER)) {
            let draft = delivery::draft(cluster, &bundle.key, bundle.spec.manifests.iter().map(|object| json!(object)));
            let spec = DeliverySpec { revision: bundle.revision(), ..draft };
            writes.extend(delivery::write(&key, old.map(|old| &**old), &spec));
        }
    }
    Ok(writes)
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Steps> {
    let Some(bundle) = view.get::<BundleSpec>(key)? else { return Ok(Plan::idle()) };
    if bundle.meta.is_deleting() {
        return delivery::close_all(view, bundle);
    }
    if let Some(hold) = bundle.add_finalizer(FINALIZER) {
        return Ok(Plan::of([hold]));
    }
    if let Err(fault) = bundle.spec.check() {
        let message = format!("{fault}. The clusters keep what they have");
        return Ok(Plan::of(bundle.say(&Verdict::stalled("Invalid", "InvalidBundle", message), view.now)));
    }
    let (mut spread, mut lags) = (Spread::default(), Vec::new());
    for cluster in view.find::<ClusterSpec>(Term::All(Kind::Cluster)).filter(|cluster| bundle.selects(cluster)) {
        let sent = view.follow::<DeliverySpec>(bundle.delivery_key(&cluster.key))?;
        let lag = match sent.filter(|sent| sent.spec.revision == bundle.revision()) {
            Some(sent) => Lag::of(cluster, sent),
            None => Some(delivery::refused(view, key).unwrap_or(Lag::underway(cluster))),
        };
        spread.clusters += 1;
        spread.applied += u32::from(lag.is_none());
        lags.extend(lag);
    }
    let verdict = match Lag::worst(lags) {
        Some(lag) => lag.verdict("Pending"),
        None if spread.clusters == 0 => {
            Verdict::ready("Applied", "NoCluster", "no Cluster has the labels in spec.clusters")
        }
        None => Verdict::ready("Applied", "Applied", "every cluster that it selects holds it"),
    };
    Ok(Plan::of(bundle.report(&verdict, spread, view.now)))
}
