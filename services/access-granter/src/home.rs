//! A tenant's own namespace on a Shared cluster.
//!
//! It belongs to the ClusterRequest, so the tenant's data outlives any one token. An Access without a token stands
//! for it, and a finalizer on the ClusterRequest makes sure that its deletion is seen.

use berth_model::{Key, Known, Plan, Write, kinds::*, marks, names};

use crate::{Term, View, decide};

/// The name covers plane and uid, so no other request ever has it.
pub(crate) fn namespace(holder: &ClusterRequest) -> String {
    format!("{}-{}", names::slug(holder.key.name(), 30), names::long_hash(&[holder.key.plane(), &holder.meta.uid]))
}

/// The writes that order the holder's namespace; none if it is ordered.
pub(crate) fn establish(view: &View, cluster: &Cluster, holder: &ClusterRequest) -> Known<Vec<Write>> {
    let spec = AccessSpec { home_namespace: Some(namespace(holder)), ..decide::blank_access(cluster, holder) };
    let key = decide::access_key(cluster, &spec)?;
    if view.get::<AccessSpec>(&key)?.is_some() {
        return Ok(vec![]);
    }
    Ok(vec![
        holder.add_finalizer(marks::HOME_FINALIZER).unwrap_or_else(|| holder.confirm()),
        decide::create_access(&key, &spec),
    ])
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(holder) = view.get::<ClusterRequestSpec>(key)?.filter(|holder| holder.meta.is_deleting()) else {
        return Ok(Plan::idle());
    };
    let homes = view.find::<AccessSpec>(Term::made_for(key, &holder.meta.uid)).filter(|home| !home.meta.is_deleting());
    Ok(Plan::of(
        homes
            .map(|home| home.delete().audited("revoked", "its ClusterRequest was deleted"))
            .chain(holder.remove_finalizer(marks::HOME_FINALIZER)),
    ))
}
