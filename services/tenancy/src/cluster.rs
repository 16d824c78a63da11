//! Reconciles one Cluster: a finalizer keeps it while it has spaces, and it gets its Bundles and, if it is a child
//! plane, its accounts.

use berth_model::{Key, Kind, Known, Plan, kinds::*, well_known};

use crate::{
    bundle,
    index::{Term, View},
    job::TenancyPlan,
    replication,
};

pub(crate) fn plan(view: &View, key: &Key) -> Known<TenancyPlan> {
    let Some(cluster) = view.get::<ClusterSpec>(key)? else { return Ok(Plan::idle()) };
    // Deliveries count as well as spaces. After a restore of the plane, a space may be missing while its Delivery still
    // stands for a namespace with someone's data. And an Account that was copied to a child plane may have spaces
    // there.
    let deliveries = [Kind::Namespace, Kind::Account].map(|kind| view.count(Term::DeliveriesTo(key.clone(), kind)));
    let finalizer = match view.count(Term::SpacesOn(key.clone())) + deliveries[0] + deliveries[1] {
        0 => cluster.remove_finalizer(well_known::SPACES_FINALIZER),
        _ => cluster.add_finalizer(well_known::SPACES_FINALIZER).filter(|_| !cluster.meta.is_deleting()),
    };
    let writes =
        bundle::reconcile_cluster(view, cluster)?.into_iter().chain(replication::reconcile_cluster(view, cluster)?);
    Ok(writes.fold(Plan::of(finalizer), |plan, write| plan.and([write])))
}
