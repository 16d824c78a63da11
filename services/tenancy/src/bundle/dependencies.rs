//! Checks a Bundle's `spec.dependsOn`: whether its dependencies are healthy, and whether they form a cycle.

use std::collections::BTreeSet;

use berth_model::{Explanation, Known, Reason, kinds::*};

use crate::{blocker::Blocker, index::View};

/// Which dependency keeps a cluster from getting a Bundle's current revision; `None` if none does.
pub(super) fn blocker(view: &View, bundle: &Bundle, cluster: &Cluster) -> Known<Option<Blocker>> {
    for name in &bundle.spec.depends_on {
        let other = Bundle::named(name).map(|key| view.spec_of::<BundleSpec>(&key)).transpose()?.flatten();
        let Some(other) = other.filter(|other| other.selects(cluster)) else {
            let cause =
                format!("it depends on the Bundle {name:?}, which does not exist or does not select {}", cluster.key);
            return Ok(Some(Blocker::stalled(
                Reason::WaitingForDependency,
                Explanation::new(cause, "Publish that, or correct spec.dependsOn"),
            )));
        };
        let delivery = view.follow::<DeliverySpec>(other.delivery_key(&cluster.key))?;
        if !delivery.is_some_and(|delivery| delivery.spec.revision == other.revision() && delivery.is_healthy()) {
            return Ok(Some(Blocker::reconciling(
                Reason::WaitingForDependency,
                format!("waiting until the Bundle {name} is healthy on {}", cluster.key),
            )));
        }
    }
    Ok(None)
}

/// Whether a Bundle depends on itself, directly or through others.
pub(super) fn is_circular(view: &View, bundle: &Bundle) -> Known<bool> {
    let (mut to_visit, mut seen) = (Vec::from_iter(&bundle.spec.depends_on), BTreeSet::new());
    while let Some(name) = to_visit.pop() {
        if let Some(key) = Bundle::named(name).filter(|_| seen.insert(&**name)) {
            to_visit.extend(view.spec_of::<BundleSpec>(&key)?.into_iter().flat_map(|other| &other.spec.depends_on));
        }
    }
    Ok(seen.contains(bundle.key.name()))
}
