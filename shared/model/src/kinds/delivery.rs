use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Content, Delivery, Helm, Usage};
use crate::{
    Key, Kind,
    json::{Document, named, to_value},
    names,
};

/// Objects to apply to one cluster. The tenancy service creates a Delivery, and the cluster's worker applies it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeliverySpec {
    /// The name of the Cluster, in this namespace.
    pub cluster: String,
    /// The Cluster's uid.
    pub cluster_uid: String,
    /// The object that it was created for, such as a space, a TemplateInstance or a Bundle.
    pub source: Source,
    /// The value of the owner label on its objects. A Delivery can take over an object from another Delivery only if
    /// both have the same owner.
    pub owner: String,
    /// If two Deliveries with the same owner list the same object, the one with the higher rank applies it.
    pub rank: i64,
    /// The space that it belongs to. Nothing is applied if another owner has a namespace with the space's name.
    pub space: Option<SpaceRef>,
    /// Its scope: Cluster (anywhere), Frame (a space's setup), Space (inside it) or Member (with members' rights).
    pub reach: Reach,
    /// If true, the objects stay in the cluster when the Delivery is deleted.
    pub keep: bool,
    /// Changes whenever the objects do.
    pub revision: String,
    /// For a TemplateInstance: a digest of the instance that the objects were rendered for.
    pub instance: Option<String>,
    /// For a TemplateInstance: the resourceVersion of the Template that was rendered.
    pub template_version: Option<String>,
    /// The manifests of the objects to apply.
    pub objects: Vec<Map<String, Value>>,
    /// Additional objects, which the worker reads from Secrets in the platform plane.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    /// A chart, which the worker renders for its cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helm: Option<Helm>,
    /// For a Template's chart: the Template's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// For a Bundle: the namespace of its chart's release, and of objects that name none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

/// An object in the platform plane.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Source {
    /// Its kind.
    pub kind: String,
    /// Its namespace, if it has one.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl Source {
    /// Its key; `None` if the kind or the name is not valid.
    pub fn key(&self) -> Option<Key> {
        Key::platform(Kind::named(&self.kind)?, &self.namespace, &self.name).ok()
    }
}

impl From<&Key> for Source {
    fn from(key: &Key) -> Self {
        Self { kind: key.kind().name().into(), namespace: key.namespace().into(), name: key.name().into() }
    }
}

/// A reference to a space.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SpaceRef {
    /// Its name.
    pub name: String,
    /// Distinguishes the space from an earlier one with the same name.
    pub id: String,
}

impl SpaceRef {
    /// The value of the owner label on the space's namespace in its cluster.
    pub fn owner(&self) -> String {
        names::long_hash(&["space", &self.name, &self.id])
    }

    /// The name of the user that the worker impersonates when it applies a template that a member chose. Otherwise the
    /// template would be applied with the worker's own admin rights.
    pub fn impersonated_user(&self) -> String {
        format!("berth:space:{}", self.name)
    }
}

/// The scope of a Delivery: where its objects may be created, and with whose rights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Reach {
    /// Anywhere in the cluster.
    #[default]
    Cluster,
    /// The objects with which Berth sets up a space: its namespace, its members' RoleBindings and its ResourceQuotas.
    /// Inside the namespace, they overwrite any existing object with the same name.
    Frame,
    /// Only inside the space's namespace. It is used for an Account's mandatory templates.
    Space,
    /// Only inside the space's namespace, and only with its members' rights, except that LimitRanges and ResourceQuotas
    /// are allowed too. It is used for templates that a member chose.
    Member,
}

/// What the worker has done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeliveryStatus {
    /// The objects that may exist in the cluster. Each is recorded here before it is created, so that it can still be
    /// pruned if the worker crashes in between.
    pub objects: Vec<DeliveredObject>,
    /// For a Delivery of a share of an AccountQuota: the limits that the cluster enforces, and their usage.
    pub quota: Option<QuotaReport>,
    /// For an Account that is copied to a child plane: whether the Account has spaces there.
    pub has_spaces: bool,
    /// For a Template's chart: the rendered objects, in the format of a TemplateInstance's status.templateManifests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<String>,
}

/// An object in a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeliveredObject {
    /// Its group and version.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace, if it has one.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its uid. It is set once the worker has confirmed that the object belongs to this Delivery.
    pub uid: Option<String>,
    /// For a Job: a digest of the manifest that it ran with. The Job is not recreated while the digest is the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ran: Option<String>,
}

/// What a cluster reports about one share of an AccountQuota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QuotaReport {
    /// The serial number of the share that the cluster enforces; 0 while a change is in progress.
    pub serial: i64,
    /// The share and its use.
    pub status: Usage,
}

impl DeliverySpec {
    /// The kind of a dummy entry that is added to `objects` when `content` or `helm` is set. A worker of an older
    /// release does not know those fields, and would prune all the objects that came from them. The unknown kind makes
    /// it fail the Delivery instead.
    const PLACEHOLDER: &str = "ObjectsForANewerWorker";

    /// Adds a dummy entry to `objects` if `content` or `helm` is set, so that a worker too old to know those fields
    /// fails the Delivery instead of pruning their objects.
    pub fn with_placeholder(mut self) -> Self {
        if self.content.is_some() || self.helm.is_some() {
            let entry = Document::metadata_only(Kind::Delivery.api_version(), Self::PLACEHOLDER, named("upgrade"));
            self.objects.extend(to_value(entry).as_object().cloned());
        }
        self
    }

    /// The entries of `objects`, without the dummy entry that [`Self::with_placeholder`] adds.
    pub fn inline_objects(&self) -> impl Iterator<Item = &Map<String, Value>> {
        self.objects.iter().filter(|object| object.get("kind").is_none_or(|kind| kind != Self::PLACEHOLDER))
    }

    /// The key of a Delivery to a cluster. Its name is `<cluster>.<category>-<hash of parts>`, so that one NATS subject
    /// filter selects all of a cluster's Deliveries. `category` says what the Delivery is for, such as `bundle` or
    /// `quota`.
    pub fn key(cluster: &Key, category: &str, parts: &[&str]) -> Option<Key> {
        let name = format!("{}.{category}-{}", names::shorten(cluster.name(), 220), names::long_hash(parts));
        Key::platform(Kind::Delivery, cluster.namespace(), &name).ok()
    }
}

impl Delivery {
    /// The type of the condition, on a Bundle and its Deliveries, that says whether the applied objects are healthy.
    pub const HEALTHY: &str = "Healthy";

    /// Whether its current generation is applied, and its objects are healthy.
    pub fn is_healthy(&self) -> bool {
        self.is_applied() && self.status.holds(Self::HEALTHY)
    }

    /// Whether it was made for a Bundle.
    pub fn is_of_bundle(&self) -> bool {
        self.spec.source.kind == Kind::Bundle.name()
    }

    /// The key of the Cluster.
    pub fn cluster_key(&self) -> Option<Key> {
        Key::platform(Kind::Cluster, self.key.namespace(), &self.spec.cluster).ok()
    }

    /// The key of the object in `spec.source`, which the Delivery was created for.
    pub fn source_key(&self) -> Option<Key> {
        self.spec.source.key()
    }

    /// Whether its current generation is applied in its cluster.
    pub fn is_applied(&self) -> bool {
        self.is_observed() && self.status.is_ready() && !self.meta.is_deleting()
    }

    /// Whether it has created RoleBindings for a space's members. If it has, a change to the Delivery may take access
    /// away.
    pub fn has_bound_members(&self) -> bool {
        self.spec.reach == Reach::Frame
            && self.status.detail.objects.iter().any(|placed| placed.kind == Kind::RoleBinding.name())
    }

    /// Whether applying its current generation has failed in a way that someone has to fix (the condition `Stalled`).
    pub fn is_refused(&self) -> bool {
        self.is_observed() && self.status.is_stalled()
    }
}
