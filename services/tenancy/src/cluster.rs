//! Reconciles one Cluster: adds a finalizer that blocks its deletion while it has spaces, delivers its Bundles and, if
//! it is a child plane, delivers its accounts.

use berth_model::{Key, Kind, Known, Plan, kinds::*, well_known};

use crate::{
    bundle,
    index::{Term, View},
    replication,
};

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(cluster) = view.get::<ClusterSpec>(key)? else { return Ok(Plan::idle()) };
    // Deliveries count as well as spaces. After a restore of the plane, a space may be missing while its Delivery still
    // stands for a namespace with someone's data. And an Account that was copied to a child plane may have spaces
    // there.
    //
    // A space that was created for a ClusterRequest does not count. It is deleted with its request, and must not keep
    // the cluster from being deleted with that request too.
    let blocks_deletion = |delivery: &Key| {
        let space = view
            .last_seen::<DeliverySpec>(delivery)
            .and_then(|delivery| view.last_seen::<SpaceSpec>(&delivery.source_key()?));
        space.is_none_or(|space| space.request().is_none())
    };
    let is_used = view.count(Term::SpacesOn(key.clone())) + view.count(Term::DeliveriesTo(key.clone(), Kind::Account))
        > 0
        || view.keys(Term::DeliveriesTo(key.clone(), Kind::Namespace)).any(blocks_deletion);
    let finalizer = match is_used {
        false => cluster.remove_finalizer(well_known::SPACES_FINALIZER),
        true => cluster.add_finalizer(well_known::SPACES_FINALIZER).filter(|_| !cluster.meta.is_deleting()),
    };
    let writes =
        bundle::reconcile_cluster(view, cluster)?.into_iter().chain(replication::reconcile_cluster(view, cluster)?);
    Ok(writes.fold(Plan::of(finalizer), |plan, write| plan.and([write])))
}
