use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Content, Delivery, Helm, Usage};
use crate::{Key, Kind, names};

/// Plain objects that one cluster must hold. The tenancy service writes it, and the cluster's worker carries it out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeliverySpec {
    /// The name of the Cluster, in this namespace.
    pub cluster: String,
    /// The Cluster's uid.
    pub cluster_uid: String,
    /// What it was made for.
    pub source: Source,
    /// The value of the owner label on its objects. Only Deliveries with the same owner take objects over from one
    /// another.
    pub owner: String,
    /// Where two such Deliveries want one object, the higher rank has it.
    pub rank: i64,
    /// The space that it belongs to. Nothing is put into a namespace of that name that is not this space's.
    pub space: Option<SpaceRef>,
    /// How far its objects may reach.
    pub reach: Reach,
    /// Leaves the objects where they are when the Delivery is deleted.
    pub keep: bool,
    /// Changes whenever the objects do.
    pub revision: String,
    /// For a template: a digest of the instance that it was rendered for.
    pub instance: Option<String>,
    /// For a template: the Template's resourceVersion.
    pub template_version: Option<String>,
    /// The objects.
    pub objects: Vec<Map<String, Value>>,
    /// Further objects, which the worker reads from the platform plane.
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
    /// Its key; `None` if no object can have it.
    pub fn key(&self) -> Option<Key> {
        Key::platform(Kind::named(&self.kind)?, &self.namespace, &self.name).ok()
    }
}

impl From<&Key> for Source {
    fn from(key: &Key) -> Self {
        Self { kind: key.kind().name().into(), namespace: key.namespace().into(), name: key.name().into() }
    }
}

/// One space.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SpaceRef {
    /// Its name.
    pub name: String,
    /// Tells it from an earlier space of that name.
    pub id: String,
}

impl SpaceRef {
    /// The value of the owner label on the space's namespace in its cluster.
    pub fn owner(&self) -> String {
        names::long_hash(&["space", &self.name, &self.id])
    }

    /// The user whom the worker impersonates to apply a template that a member chose, so that it does not get the
    /// worker's admin rights.
    pub fn deputy(&self) -> String {
        format!("berth:space:{}", self.name)
    }
}

/// How far a Delivery's objects may reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Reach {
    /// Anywhere in the cluster.
    #[default]
    Cluster,
    /// Berth's own objects for a space. Within it, they replace whatever has their names.
    Frame,
    /// Only into the space.
    Space,
    /// Only into the space, and only with its members' rights. LimitRanges and ResourceQuotas are allowed too.
    Member,
}

/// What the worker has done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeliveryStatus {
    /// The objects that may be in the cluster. Each is recorded here before it is created, so that it can be pruned
    /// after a crash.
    pub objects: Vec<Placed>,
    /// For a share of a quota: what the cluster enforces.
    pub quota: Option<QuotaReport>,
    /// For an Account in a child plane: whether it has spaces there.
    pub has_spaces: bool,
    /// For a Template's chart: all objects, as the instance's status.templateManifests shows them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<String>,
}

/// An object in a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Placed {
    /// Its group and version.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace, if it has one.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its uid, once it is known to be this Delivery's.
    pub uid: Option<String>,
    /// For a Job: a digest of the manifest that it was made from. It is not made again while that stays the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ran: Option<String>,
}

/// What a cluster says of one share of a quota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QuotaReport {
    /// The serial of the share that it enforces; 0 while a change is under way.
    pub serial: i64,
    /// The share and its use.
    pub status: Usage,
}

impl DeliverySpec {
    /// The kind of an entry in `objects` that stands for `content` and `helm`. A worker that knows neither field refuses
    /// it, where it would otherwise prune all their objects.
    const PLACEHOLDER: &str = "ObjectsForANewerWorker";

    /// Adds that entry, if it is needed.
    pub fn with_placeholder(mut self) -> Self {
        if self.content.is_some() || self.helm.is_some() {
            let entry = serde_json::json!({"apiVersion": Kind::Delivery.api_version(), "kind": Self::PLACEHOLDER, "metadata": {"name": "upgrade"}});
            self.objects.extend(entry.as_object().cloned());
        }
        self
    }

    /// The objects that are written out in it.
    pub fn inline_objects(&self) -> impl Iterator<Item = &Map<String, Value>> {
        self.objects.iter().filter(|object| object.get("kind").is_none_or(|kind| kind != Self::PLACEHOLDER))
    }

    /// `<cluster>.<sort>-<hash>`, so that one subject filter selects one cluster's Deliveries.
    pub fn key(cluster: &Key, sort: &str, parts: &[&str]) -> Option<Key> {
        let name = format!("{}.{sort}-{}", names::shorten(cluster.name(), 220), names::long_hash(parts));
        Key::platform(Kind::Delivery, cluster.namespace(), &name).ok()
    }
}

impl Delivery {
    /// The type of the condition, on a Bundle and its Deliveries, that says whether the objects work.
    pub const HEALTHY: &str = "Healthy";

    /// Whether its current generation is applied, and its objects work.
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

    /// The key of what it was made for.
    pub fn source_key(&self) -> Option<Key> {
        self.spec.source.key()
    }

    /// Whether its current generation is applied in its cluster.
    pub fn is_applied(&self) -> bool {
        self.is_observed() && self.status.is_ready() && !self.meta.is_deleting()
    }

    /// Whether it has given a space's members their RoleBindings, so that a change to it may take access away.
    pub fn has_bound_members(&self) -> bool {
        self.spec.reach == Reach::Frame
            && self.status.detail.objects.iter().any(|placed| placed.kind == Kind::RoleBinding.name())
    }

    /// Whether its cluster has refused its current generation.
    pub fn is_refused(&self) -> bool {
        self.is_observed() && self.status.is_stalled()
    }
}
