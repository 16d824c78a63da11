//! Finds the child planes that an account may use, or still uses.

use std::collections::BTreeMap;

use berth_model::{Key, Known, kinds::*};

use crate::index::{Term, View};

/// Whether a cluster is a child plane that should have a copy of this account.
pub(crate) fn should_host(cluster: &Cluster, account: &Account) -> bool {
    cluster.is_child_plane() && cluster.has_worker() && !cluster.meta.is_deleting() && account.spec.may_use(cluster)
}

/// The child planes that should have a copy of an account, and those that still have one. Each of them gets a share of
/// the account's quotas.
pub(crate) fn of_account<'a>(view: &View<'a>, key: &Key) -> Known<Vec<&'a Cluster>> {
    let account = view.spec_of::<AccountSpec>(key)?;
    let hosting = view
        .find::<ClusterSpec>(Term::ChildPlanes)
        .filter(|cluster| account.is_some_and(|account| should_host(cluster, account)));
    let mut planes: BTreeMap<&Key, &Cluster> = hosting.map(|cluster| (&cluster.key, &**cluster)).collect();
    for delivery in view.find::<DeliverySpec>(Term::DeliveriesFor(key.clone())) {
        planes.extend(view.follow::<ClusterSpec>(delivery.cluster_key())?.map(|cluster| (&cluster.key, &**cluster)));
    }
    Ok(planes.into_values().collect())
}
