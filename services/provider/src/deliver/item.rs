//! One object of a Delivery: where it goes, how it is marked, and when it counts as changed. Pure.

use berth_kube::{Path, Resource};
use berth_model::{
    Kind,
    kinds::{Delivery, Placed, RBAC, share_in},
    manifest::Manifest,
    marks, names,
};
use serde_json::{Value, json};

/// Label: the identity of the Cluster that an object was delivered to. Several may share one API server.
pub(super) const DELIVERED_TO: &str = "berth.dev/delivered-to";
/// Label: the owner of its Delivery.
const OWNER: &str = "berth.dev/owner";
/// Annotation: its Delivery's name.
pub(super) const DELIVERY: &str = "berth.dev/delivery";

/// What tells one object from another, whatever its version: group, kind, namespace and name.
pub(super) type Id = [String; 4];

pub(super) fn id_of(placed: &Placed) -> Id {
    let group = placed.api_version.split_once('/').map_or("", |(group, _)| group);
    [group, &placed.kind, &placed.namespace, &placed.name].map(String::from)
}

pub(super) fn describe(Placed { kind, namespace, name, .. }: &Placed) -> String {
    format!("{kind} {namespace}{}{name}", if namespace.is_empty() { "" } else { "/" })
}

/// What is made earlier, because later objects may need it. Removal goes the other way.
pub(super) fn stage(placed: &Placed) -> u8 {
    let [group, kind, ..] = &id_of(placed);
    match (&**group, &**kind) {
        ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition") => 0,
        ("", "ServiceAccount" | "ConfigMap" | "Secret" | "LimitRange" | "ResourceQuota")
        | (RBAC, "Role" | "ClusterRole") => 1,
        (RBAC, _) => 2,
        _ => 3,
    }
}

pub(super) fn is_binding(placed: &Placed) -> bool {
    stage(placed) == 2
}

/// Whether a Delivery lists this object.
pub(super) fn lists(delivery: &Delivery, [group, kind, namespace, name]: &Id) -> bool {
    delivery.spec.objects.iter().filter(|object| object.get("kind").is_some_and(|own| own == kind)).any(|object| {
        let manifest = Manifest::new(object.clone().into());
        (manifest.group(), manifest.name()) == (group, name)
            && (namespace.is_empty() || manifest.namespace().unwrap_or("default") == namespace)
    })
}

/// Whether an object in the cluster carries this owner's marks.
pub(super) fn is_marked(live: &Value, identity: &str, owner: &str) -> bool {
    let labels = &live["metadata"]["labels"];
    labels[DELIVERED_TO] == identity && labels[OWNER] == owner
}

pub(super) fn has_owner(live: &Value) -> bool {
    live["metadata"]["labels"][OWNER].is_string()
}

/// Whether an object's status goes into its Delivery's, as a share's and a child plane's Account's do.
pub(super) fn is_reported(live: &Value) -> bool {
    share_in(live).is_some() || live["kind"] == Kind::Account.name()
}

/// Differs when anything but the status does.
pub(super) fn fingerprint(live: &Value) -> String {
    let mut live = live.clone();
    live["status"] = Value::Null;
    for field in ["resourceVersion", "managedFields"] {
        live["metadata"][field] = Value::Null;
    }
    names::long_hash(&[&live.to_string()])
}

/// The resource of a kind that one of these CustomResourceDefinitions is about to make.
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
    pub placed: Placed,
    pub resource: Resource,
    pub body: Value,
}

impl Item {
    pub fn new(manifest: &Manifest, resource: Resource, delivery: &Delivery, identity: &str) -> Self {
        let namespace = resource.namespaced.then(|| manifest.namespace().unwrap_or("default"));
        let placed = Placed {
            api_version: manifest.api_version().into(),
            kind: manifest.kind().into(),
            namespace: namespace.unwrap_or_default().into(),
            name: manifest.name().into(),
            uid: None,
        };
        let mut body = manifest.object.clone();
        let meta = &mut body["metadata"];
        meta["namespace"] = json!(namespace);
        (meta["labels"][DELIVERED_TO], meta["labels"][OWNER]) = (json!(identity), json!(delivery.spec.owner));
        meta["annotations"][DELIVERY] = json!(delivery.key.name());
        meta.as_object_mut().into_iter().for_each(|meta| meta.retain(|_, value| !value.is_null()));
        Self { placed, resource, body }
    }

    pub fn path(&self) -> Path {
        self.resource.object(&self.placed.namespace, &self.placed.name)
    }

    pub fn digest(&self) -> String {
        names::long_hash(&[&self.body.to_string()])
    }

    pub fn is_if_missing(&self) -> bool {
        is_if_missing(&self.body)
    }

    /// Whether it can only limit what is in its namespace, so that a member's template may hold it.
    pub fn only_limits(&self) -> bool {
        self.placed.api_version == "v1" && ["LimitRange", "ResourceQuota"].contains(&&*self.placed.kind)
    }
}

pub(super) fn is_if_missing(object: &Value) -> bool {
    object["metadata"]["annotations"][marks::IF_MISSING] == "true"
}
