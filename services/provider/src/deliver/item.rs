//! One object of a Delivery: where it goes, which owner labels it gets, and when it counts as changed. It does no I/O.

use berth_kube::{ObjectExt, ObjectMutExt, Path, Resource};
use berth_model::{
    Kind,
    kinds::{DeliveredObject, Delivery, RBAC, SpaceRef, share_in},
    manifest::Manifest,
    names, well_known,
};
use serde_json::Value;
use std::{
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use crate::target::apply_cache::ObjectId;

/// Label: the identity (the real cluster's name) of the Cluster that an object was delivered to. Several Clusters may
/// share one API server.
pub(crate) const DELIVERED_TO_LABEL: &str = "berth.dev/delivered-to";
/// Label on a delivered object: its Delivery's `spec.owner`.
pub(crate) const OWNER_LABEL: &str = "berth.dev/owner";
/// Annotation on a delivered object: its Delivery's name.
pub(super) const DELIVERY_ANNOTATION: &str = "berth.dev/delivery";

pub(super) fn id_of(reference: &DeliveredObject) -> ObjectId {
    let group = reference.api_version.split_once('/').map_or("", |(group, _)| group);
    [group, &reference.kind, &reference.namespace, &reference.name].map(String::from)
}

pub(super) fn describe(DeliveredObject { kind, namespace, name, .. }: &DeliveredObject) -> String {
    format!("{kind} {namespace}{}{name}", if namespace.is_empty() { "" } else { "/" })
}

/// The order in which objects are applied, lowest first, since later ones may need earlier ones. They are removed in
/// the opposite order.
pub(super) fn stage(reference: &DeliveredObject) -> u8 {
    let [group, kind, ..] = &id_of(reference);
    match (&**group, &**kind) {
        ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition") => 0,
        ("", "ServiceAccount" | "ConfigMap" | "Secret" | "LimitRange" | "ResourceQuota")
        | (RBAC, "Role" | "ClusterRole") => 1,
        (RBAC, _) => 2,
        _ => 3,
    }
}

pub(super) fn is_binding(reference: &DeliveredObject) -> bool {
    stage(reference) == 2
}

/// The order in which Helm removes a chart's objects. Other kinds come last.
const HELM_REMOVAL: &str = "ValidatingWebhookConfiguration MutatingWebhookConfiguration APIService Ingress IngressClass Service CronJob Job \
    StatefulSet HorizontalPodAutoscaler Deployment ReplicaSet ReplicationController Pod DaemonSet RoleBinding Role \
    ClusterRoleBinding ClusterRole CustomResourceDefinition PersistentVolumeClaim PersistentVolume StorageClass ConfigMap \
    Secret ServiceAccount PodDisruptionBudget LimitRange ResourceQuota NetworkPolicy Namespace PriorityClass";

/// Objects with a lower number are removed first.
pub(super) fn removal_rank(reference: &DeliveredObject, is_of_chart: bool) -> usize {
    if is_of_chart {
        HELM_REMOVAL.split(' ').position(|kind| kind == reference.kind).unwrap_or(usize::MAX)
    } else {
        (3 - stage(reference)).into()
    }
}

/// Whether a Delivery lists this object. A chart's objects are not in the Delivery's spec, so they are looked up in its
/// status.
pub(super) fn lists(delivery: &Delivery, id @ [group, kind, namespace, name]: &ObjectId) -> bool {
    delivery.spec.helm.is_some() && delivery.status.detail.objects.iter().any(|reference| id_of(reference) == *id)
        || delivery.spec.objects.iter().filter(|object| object.get("kind").is_some_and(|own| own == kind)).any(
            |object| {
                let manifest = Manifest::new(object.clone().into());
                (manifest.group(), manifest.name()) == (group, name)
                    && (namespace.is_empty() || manifest.namespace().unwrap_or("default") == namespace)
            },
        )
}

/// Whether an object in the cluster was delivered to this Cluster for this owner.
pub(super) fn has_owner_labels(live: &Value, identity: &str, owner: &str) -> bool {
    live.label(DELIVERED_TO_LABEL) == Some(identity) && live.label(OWNER_LABEL) == Some(owner)
}

pub(super) fn has_owner(live: &Value) -> bool {
    live.label(OWNER_LABEL).is_some()
}

/// Whether part of an object's status is copied into its Delivery's status. That applies to a quota object that holds a
/// share of an AccountQuota, and to an Account in a child plane.
pub(super) fn is_status_reported(live: &Value) -> bool {
    share_in(live).is_some() || live.kind() == Kind::Account.name()
}

/// A hash of an object without its status, for detecting drift. A controller's status updates do not change it.
pub(super) fn fingerprint(live: &Value) -> String {
    fn without<'a>(fields: &'a Value, left_out: &[&str]) -> Vec<(&'a String, &'a Value)> {
        fields.as_object().into_iter().flatten().filter(|(name, _)| !left_out.contains(&name.as_str())).collect()
    }
    let parts =
        (without(live, &["status", "metadata"]), without(&live["metadata"], &["resourceVersion", "managedFields"]));
    quick_hash(&serde_json::to_vec(&parts).unwrap_or_default())
}

/// A fast hash that can be compared only within this process. Its key is random, so nobody can craft a change that
/// leaves the hash the same.
fn quick_hash(bytes: &[u8]) -> String {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(bytes).to_string()
}

/// The API resource of `wanted`, if its CustomResourceDefinition is among `manifests`. Discovery does not know such a
/// resource until that CRD has been applied.
pub(super) fn defined_by(manifests: &[Manifest], wanted: &Manifest) -> Option<Resource> {
    let definitions = manifests.iter().filter(|manifest| manifest.kind() == "CustomResourceDefinition");
    let spec = definitions
        .map(|definition| &definition.object["spec"])
        .find(|spec| spec["group"] == wanted.group() && spec["names"]["kind"] == wanted.kind())?;
    Some(Resource {
        api_version: wanted.api_version().to_owned().into(),
        plural: spec["names"]["plural"].as_str()?.to_owned().into(),
        namespaced: spec["scope"] == "Namespaced",
    })
}

/// An object, ready to apply.
pub(super) struct Item {
    pub reference: DeliveredObject,
    pub resource: Resource,
    pub body: Value,
}

impl Item {
    pub fn new(manifest: Manifest, resource: Resource, delivery: &Delivery, identity: &str) -> Self {
        let namespace = manifest.namespace().or(delivery.spec.namespace.as_deref()).unwrap_or("default");
        let namespace = resource.namespaced.then(|| namespace.to_owned());
        let reference = DeliveredObject {
            api_version: manifest.api_version().into(),
            kind: manifest.kind().into(),
            namespace: namespace.clone().unwrap_or_default(),
            name: manifest.name().into(),
            uid: None,
            ran: None,
        };
        let mut body = manifest.object;
        body["metadata"]["namespace"] = namespace.into();
        body.set_label(DELIVERED_TO_LABEL, identity);
        body.set_label(OWNER_LABEL, &delivery.spec.owner);
        body.set_annotation(DELIVERY_ANNOTATION, delivery.key.name());
        // Record the space's id on its namespace. If the plane loses the space, as after a restore, it can be recreated
        // with this id, and then owns its existing objects again.
        let is_its_namespace = |space: &&SpaceRef| reference.kind == "Namespace" && reference.name == space.name;
        if let Some(space) = delivery.spec.space.as_ref().filter(is_its_namespace) {
            body.set_annotation(well_known::SPACE_ID, &space.id);
        }
        body["metadata"].as_object_mut().into_iter().for_each(|meta| meta.retain(|_, value| !value.is_null()));
        Self { reference, resource, body }
    }

    pub fn path(&self) -> Path {
        self.resource.object(&self.reference.namespace, &self.reference.name)
    }

    /// A hash of the body. It is valid only within this process, so it must not be stored.
    pub fn digest(&self) -> String {
        quick_hash(&serde_json::to_vec(&self.body).unwrap_or_default())
    }

    /// For a Job, a hash of its spec. Unlike [`Self::digest`], it is the same in every process, so the status can store
    /// it.
    pub fn job_version(&self) -> Option<String> {
        self.is_job().then(|| names::long_hash(&[&self.body["spec"].to_string()]))
    }

    pub fn is_job(&self) -> bool {
        self.reference.api_version == "batch/v1" && self.reference.kind == "Job"
    }

    pub fn is_if_missing(&self) -> bool {
        is_if_missing(&self.body)
    }

    /// Whether it is a LimitRange or a ResourceQuota. A space's members have no right to create those kinds. A member's
    /// template may still contain them, because such objects can only restrict a namespace.
    pub fn is_limit(&self) -> bool {
        self.reference.api_version == "v1" && ["LimitRange", "ResourceQuota"].contains(&&*self.reference.kind)
    }
}

/// Whether an object is only created if it is missing, and never updated or removed.
pub(super) fn is_if_missing(object: &Value) -> bool {
    object.annotation(well_known::IF_MISSING) == Some("true")
}
