//! Names and creates Access objects.

use berth_model::{Key, Kind, Known, Object, Spec, Unknown, Write, kinds::*, names, well_known};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// The spec of an Access on a cluster for a request, with no rights yet.
pub(crate) fn empty_spec<S: Spec>(cluster: &Cluster, request: &Object<S>) -> AccessSpec {
    AccessSpec {
        cluster: cluster.key.name().into(),
        cluster_uid: cluster.meta.uid.clone(),
        request: Requester::of(request),
        ..AccessSpec::default()
    }
}

/// The name is `<cluster>.<hash>`. Its dot separates tokens in the object's subject on the bus, so one subject filter
/// selects all of a cluster's Accesses.
pub(crate) fn key(cluster: &Cluster, spec: &AccessSpec) -> Known<Key> {
    let suffix = names::long_hash(&[&spec.request.plane, &spec.request.uid, &spec.cluster_uid]);
    Key::platform(Kind::Access, cluster.key.namespace(), &format!("{}.{suffix}", names::shorten(&spec.cluster, 236)))
        .map_err(|_| Unknown)
}

/// Creates an Access. Its finalizer blocks its deletion until the worker has revoked the grant in the cluster.
pub(crate) fn create(key: &Key, spec: &AccessSpec) -> Write {
    let finalizers = Some(vec![well_known::ACCESS_FINALIZER.into()]);
    Write::create_with_spec(key, ObjectMeta { finalizers, ..ObjectMeta::default() }, spec)
}
