//! Creates, updates and deletes Deliveries. Every other planner here writes its Deliveries through these functions.

use std::collections::BTreeMap;

use berth_model::{
    Key, Known, Object, Op, Plan, Reason, Spec, Write,
    json::{to_text, to_value},
    kinds::*,
    names,
    well_known::{self, TENANCY_FINALIZER},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    blocker::Blocker,
    index::{Term, View},
};

/// A digest of a value's JSON, with its keys sorted. Digests are stored in Deliveries, so a change to this form would
/// make every cluster apply everything again.
pub(crate) fn digest(value: impl Serialize) -> String {
    names::digest(&to_text(value))
}

/// The manifest of an Account, AccountQuota or Template for a child plane. `fields` are its top-level fields other than
/// `apiVersion`, `kind` and `metadata`.
pub(crate) fn manifest_of(key: &Key, annotations: BTreeMap<String, String>, fields: impl Serialize) -> Value {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Manifest<Fields> {
        api_version: String,
        kind: &'static str,
        metadata: ObjectMeta,
        #[serde(flatten)]
        fields: Fields,
    }
    let annotations = (!annotations.is_empty()).then_some(annotations);
    let metadata = ObjectMeta { name: Some(key.name().into()), annotations, ..ObjectMeta::default() };
    to_value(Manifest { api_version: key.kind().api_version(), kind: key.kind().name(), metadata, fields })
}

/// The `fields` of a manifest that has a spec and nothing else.
#[derive(Serialize)]
pub(crate) struct WithSpec<S> {
    pub spec: S,
}

/// The spec of a Delivery of these objects to a cluster. In the cluster they are labelled as owned by `source`.
pub(crate) fn new_spec(cluster: &Cluster, source: &Key, objects: impl IntoIterator<Item = Value>) -> DeliverySpec {
    let objects: Vec<Map<String, Value>> =
        objects.into_iter().filter_map(|object| serde_json::from_value(object).ok()).collect();
    DeliverySpec {
        cluster: cluster.key.name().into(),
        cluster_uid: cluster.meta.uid.clone(),
        source: source.into(),
        owner: names::long_hash(&[source.kind().name(), source.namespace(), source.name()]),
        revision: digest(&objects),
        objects,
        ..DeliverySpec::default()
    }
}

/// The write that gives a Delivery this spec; `None` if the Delivery has that spec already, is being deleted, or was
/// made for an earlier Cluster of the same name.
///
/// The objects are compared by their revision. The API server may store them in another form than they were sent in, so
/// comparing them directly could find a difference every time, and write for ever.
pub(crate) fn create_or_update(key: &Key, old: Option<&Delivery>, spec: &DeliverySpec) -> Option<Write> {
    let without_objects = |spec: &DeliverySpec| DeliverySpec { objects: vec![], ..spec.clone() };
    let write = match old {
        None => {
            let finalizers = Some(vec![well_known::DELIVERY_FINALIZER.into()]);
            Write::create_with_spec(key, ObjectMeta { finalizers, ..ObjectMeta::default() }, spec)
        }
        Some(old) if old.meta.is_deleting() || old.spec.cluster_uid != spec.cluster_uid => return None,
        Some(old) if without_objects(&old.spec) == without_objects(spec) => return None,
        Some(old) => old.replace_spec(spec),
    };
    Some(write.on_behalf_of(spec.source.key()))
}

/// Reads a Delivery and returns the write that gives it this spec, with the reason why its objects are not applied in
/// the cluster yet. Both are `None` once they are.
pub(crate) fn reconcile(
    view: &View,
    cluster: &Cluster,
    key: &Key,
    spec: &DeliverySpec,
) -> Known<(Option<Write>, Option<Blocker>)> {
    let old = view.get::<DeliverySpec>(key)?;
    let write = create_or_update(key, old.map(|old| &**old), spec);
    let blocker = match old.filter(|old| write.is_none() && old.spec.cluster_uid == cluster.meta.uid) {
        Some(old) => Blocker::of(cluster, old),
        None => Some(
            spec.source
                .key()
                .and_then(|source| Blocker::write_refused(view, &source))
                .unwrap_or(Blocker::in_progress(cluster)),
        ),
    };
    Ok((write, blocker))
}

/// The write that deletes a Delivery; `None` if it is being deleted already.
pub(crate) fn delete(delivery: &Delivery) -> Option<Write> {
    (!delivery.meta.is_deleting()).then(|| delivery.delete())
}

/// Finalizes an object that is being deleted. It deletes these Deliveries, and removes the object's finalizer only when
/// they are gone, which means that their clusters have removed their objects.
pub(crate) fn finalize<'a, S: Spec>(
    view: &View<'a>,
    object: &Object<S>,
    deliveries: impl IntoIterator<Item = &'a Key>,
) -> Known<Plan> {
    let (mut plan, mut blockers) = (Plan::idle(), Vec::new());
    for key in deliveries {
        let Some(delivery) = view.get::<DeliverySpec>(key)? else { continue };
        plan = plan.and(delete(delivery));
        let blocker =
            view.follow::<ClusterSpec>(delivery.cluster_key())?.and_then(|cluster| Blocker::of(cluster, delivery));
        blockers
            .push(blocker.unwrap_or(Blocker::reconciling(Reason::Removing, format!("waiting until {key} is gone"))));
    }
    Ok(match Blocker::worst(blockers) {
        _ if !plan.is_idle() => plan,
        None => Plan::of(object.remove_finalizer(TENANCY_FINALIZER)),
        Some(blocker) => Plan::of(object.set_conditions(&blocker.in_phase("Terminating"), view.now)),
    })
}

/// Like [`finalize`], for all the Deliveries whose source is this object.
pub(crate) fn finalize_all<S: Spec>(view: &View, object: &Object<S>) -> Known<Plan> {
    finalize(view, object, view.keys(Term::DeliveriesFor(object.key.clone())))
}

/// Removes a Delivery whose Cluster is gone. No worker would ever remove its finalizer.
///
/// The cache may be behind, so a live read must confirm that the Cluster is gone before the write is made.
pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(delivery) = view.get::<DeliverySpec>(key)? else { return Ok(Plan::idle()) };
    let (cluster, uid) = (delivery.cluster_key(), &delivery.spec.cluster_uid);
    let cached = cluster.as_ref().map(|cluster| view.spec_of::<ClusterSpec>(cluster)).transpose()?.flatten();
    if cached.is_some_and(|cluster| cluster.meta.uid == *uid) {
        return Ok(Plan::idle());
    }
    let Some(next) = delete(delivery).or_else(|| delivery.remove_finalizer(well_known::DELIVERY_FINALIZER)) else {
        return Ok(Plan::idle());
    };
    let confirm_gone = cluster.map(|cluster| Write::new(&cluster, Op::ConfirmGone(Some(uid.clone()))));
    Ok(Plan::of(confirm_gone.into_iter().chain([next])))
}
