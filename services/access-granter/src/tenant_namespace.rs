//! Creates and deletes a tenant's own namespace on a Shared cluster.
//!
//! The namespace belongs to the ClusterRequest and not to an AccessRequest, so that the tenant's data outlives any one
//! token. An Access with no token stands for it. The ClusterRequest gets a finalizer, or it could be deleted while this
//! service is down, and its namespace would stay for ever.

use berth_model::{Key, Known, Plan, Write, kinds::*, names, well_known};

use crate::{
    access,
    index::{Term, View},
};

/// The namespace's name. It includes a hash of the plane and the uid, so that a later request of the same name cannot
/// get an earlier tenant's data.
pub(crate) fn name(holder: &ClusterRequest) -> String {
    format!("{}-{}", names::slug(holder.key.name(), 30), holder.tenant().namespace_suffix())
}

/// The writes that create the Access for the holder's namespace; none if that exists.
pub(crate) fn ensure(view: &View, cluster: &Cluster, holder: &ClusterRequest) -> Known<Vec<Write>> {
    let spec = AccessSpec { home_namespace: Some(name(holder)), ..access::empty_spec(cluster, holder) };
    let key = access::key(cluster, &spec)?;
    if view.get::<AccessSpec>(&key)?.is_some() {
        return Ok(vec![]);
    }
    Ok(vec![
        holder.add_finalizer(well_known::HOME_FINALIZER).unwrap_or_else(|| holder.confirm()),
        access::create(&key, &spec),
    ])
}

/// Finalizes a deleted ClusterRequest, by deleting the Access for its namespace.
pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(holder) = view.get::<ClusterRequestSpec>(key)?.filter(|holder| holder.meta.is_deleting()) else {
        return Ok(Plan::idle());
    };
    let accesses =
        view.find::<AccessSpec>(Term::accesses_for(key, &holder.meta.uid)).filter(|access| !access.meta.is_deleting());
    Ok(Plan::of(
        accesses
            .map(|access| access.delete().audited("revoked", "its ClusterRequest was deleted"))
            .chain(holder.remove_finalizer(well_known::HOME_FINALIZER)),
    ))
}
