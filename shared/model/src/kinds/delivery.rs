use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Bundle, Cluster, Delivery, Usage};
use crate::{Key, Kind, Selector, manifest::Manifest, names};

/// Puts objects on every cluster that has some labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BundleSpec {
    /// The Clusters; all if empty.
    pub clusters: Selector,
    /// The objects. One that needs a namespace and names none goes into default.
    pub manifests: Vec<Map<String, Value>>,
}

/// A Bundle's progress across its clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BundleStatus {
    /// How many clusters it selects.
    pub clusters: u32,
    /// How many of them hold it as it is now.
    pub applied: u32,
}

impl BundleSpec {
    /// Validates what the CRD's schema cannot. An invalid Bundle is not delivered.
    pub fn check(&self) -> Result<(), String> {
        self.clusters.check().map_err(|error| format!("spec.clusters: {error}"))?;
        let mut seen = HashSet::new();
        self.manifests.iter().enumerate().try_for_each(|(index, object)| {
            let manifest = Manifest::new(object.clone().into());
            let identity =
                [manifest.group(), manifest.kind(), manifest.namespace().unwrap_or("default"), manifest.name()];
            let twice = || format!("{} {} is there twice", manifest.kind(), manifest.name());
            let checked =
                manifest.check().and_then(|()| seen.insert(identity.map(String::from)).then_some(()).ok_or_else(twice));
            checked.map_err(|error| format!("spec.manifests[{index}]: {error}"))
        })
    }
}

impl Bundle {
    /// Whether a cluster should hold it.
    pub fn selects(&self, cluster: &Cluster) -> bool {
        !self.meta.is_deleting() && cluster.has_worker() && self.spec.clusters.matches(&cluster.meta.labels)
    }

    /// The key of its Delivery to a cluster.
    pub fn delivery_key(&self, cluster: &Key) -> Option<Key> {
        DeliverySpec::key(cluster, "bundle", &[self.key.name()])
    }

    /// What its Deliveries' revision is when they are up to date.
    pub fn revision(&self) -> String {
        format!("{}/{}", self.meta.uid, self.meta.generation)
    }
}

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
    /// `<cluster>.<sort>-<hash>`, so that one subject filter selects one cluster's Deliveries.
    pub fn key(cluster: &Key, sort: &str, parts: &[&str]) -> Option<Key> {
        let name = format!("{}.{sort}-{}", names::shorten(cluster.name(), 220), names::long_hash(parts));
        Key::platform(Kind::Delivery, cluster.namespace(), &name).ok()
    }
}

impl Delivery {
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
