//! Creates and deletes a tenant's own namespace on a Shared cluster.
//!
//! The namespace belongs to the ClusterRequest and not to an AccessRequest, so that the tenant's data outlives any one
//! token. In the platform plane, the namespace is represented by an Access with no token. The ClusterRequest gets a
//! finalizer. Without that, it could be deleted while this service is down, and its namespace would stay for ever.
//!
//! The namespace of a request that is made for an Account is a space of that account, and so gets its quota and its
//! mandatory templates from the tenancy service.

use berth_model::{
    Key, Known, Op, Plan, Readiness, Reason, Unknown, Write, json::to_value, kinds::*, names, well_known,
};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::json;

use crate::{
    access,
    index::{Term, View},
    space,
};

/// The namespace's name. It includes a hash of the plane and the uid, so that a later request of the same name cannot
/// get an earlier tenant's data.
pub(crate) fn name(holder: &ClusterRequest) -> String {
    format!("{}-{}", names::slug(holder.key.name(), 30), holder.tenant().namespace_suffix())
}

/// The writes that create the Access for the holder's namespace, or its space if it is made for an account; none if
/// that object exists.
pub(crate) fn ensure(view: &View, cluster: &Cluster, holder: &ClusterRequest) -> Known<Vec<Write>> {
    if let Some(account) = holder.account() {
        return ensure_space(view, cluster, holder, account);
    }
    let spec = AccessSpec { home_namespace: Some(name(holder)), ..access::empty_spec(cluster, holder) };
    let key = access::key(cluster, &spec)?;
    if view.get::<AccessSpec>(&key)?.is_some() {
        return Ok(vec![]);
    }
    Ok(vec![
        holder.add_finalizer(well_known::NAMESPACE_FINALIZER).unwrap_or_else(|| holder.confirm()),
        access::create(&key, &spec),
    ])
}

fn space_key(holder: &ClusterRequest) -> Option<Key> {
    SpaceSpec::key(&name(holder)).filter(|_| holder.account().is_some())
}

/// The writes that create the space of a request that is made for an account; none if the space exists.
fn ensure_space(view: &View, cluster: &Cluster, holder: &ClusterRequest, account: &str) -> Known<Vec<Write>> {
    let key = space_key(holder).ok_or(Unknown)?;
    if view.get::<SpaceSpec>(&key)?.is_some() {
        return Ok(vec![]);
    }
    let annotations = [
        (well_known::FOR_REQUEST.into(), format!("{}/{}", Ref::from(&holder.key), holder.meta.uid)),
        (well_known::SPACE_CLUSTER.into(), Ref::from(&cluster.key).to_string()),
    ];
    let metadata = ObjectMeta {
        labels: Some([(well_known::ACCOUNT.into(), account.into())].into()),
        annotations: Some(annotations.into()),
        ..ObjectMeta::default()
    };
    Ok(vec![
        holder.add_finalizer(well_known::NAMESPACE_FINALIZER).unwrap_or_else(|| holder.confirm()),
        Write::create(&key, to_value(Namespace { metadata, ..Namespace::default() })),
    ])
}

/// The status for an AccessRequest that must wait until the account's quota and templates are in force in the holder's
/// namespace; `None` if they are, or if the holder has no account.
pub(crate) fn not_open(view: &View, holder: &ClusterRequest) -> Known<Option<Readiness>> {
    let Some(key) = space_key(holder) else { return Ok(None) };
    let missing = || Some(Readiness::reconciling(phase::PENDING, Reason::SpaceNotOpen, "its namespace is being made"));
    Ok(view.get::<SpaceSpec>(&key)?.map_or_else(missing, |own| space::not_open(own)))
}

/// Finalizes a deleted ClusterRequest: deletes the Access or the space for its namespace, and waits until that is gone.
pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(holder) = view.get::<ClusterRequestSpec>(key)?.filter(|holder| holder.meta.is_deleting()) else {
        return Ok(Plan::idle());
    };
    let accesses: Vec<_> = view.find::<AccessSpec>(Term::accesses_for(key, &holder.meta.uid)).collect();
    let space = view.follow::<SpaceSpec>(space_key(holder))?;
    let revocations = accesses
        .iter()
        .filter(|access| !access.meta.is_deleting())
        .map(|access| access.delete().audited("revoked", "its ClusterRequest was deleted"));
    let deletions =
        Plan::of(revocations.chain(space.filter(|space| !space.meta.is_deleting()).map(|space| space.delete())));
    let Some(remove_finalizer) =
        holder.remove_finalizer(well_known::NAMESPACE_FINALIZER).filter(|_| deletions.is_idle())
    else {
        return Ok(deletions);
    };
    let space_readiness = space
        .filter(|space| space.meta.has_finalizer(well_known::TENANCY_FINALIZER))
        .map(|space| space.status.readiness());
    let Some(namespace_readiness) = accesses.first().map(|access| access.status.readiness()).or(space_readiness) else {
        return Ok(Plan::of([remove_finalizer]));
    };
    // If the cluster is not ready or is being deleted, remove the request's finalizer without waiting for the namespace
    // to go. The namespace's deletion has been requested already, and continues without the request.
    let cluster = view.follow::<ClusterSpec>(holder.assigned_cluster())?;
    if !cluster.is_some_and(|cluster| cluster.is_ready() && !cluster.meta.is_deleting() && !cluster.meta.is_ignored()) {
        return Ok(Plan::of([remove_finalizer]));
    }
    // Report a blocked deletion only after the scheduler has removed its finalizer. Until then the scheduler writes the
    // request's status, and the two services would overwrite each other.
    let blocked = namespace_readiness.filter(|ready| {
        *ready.reason == *Reason::DeletionBlocked.as_str() && !holder.meta.has_finalizer(well_known::REQUEST_FINALIZER)
    });
    let mut write = blocked.and_then(|ready| {
        holder.set_conditions(&Readiness::stalled(phase::GRANTED, Reason::DeletionBlocked, &ready.message), view.now)
    });
    if let Some(Write { op: Op::Status(_, status), .. }) = &mut write {
        *status = json!({"conditions": status["conditions"]});
    }
    Ok(Plan::of(write))
}
