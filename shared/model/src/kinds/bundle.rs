use std::collections::HashSet;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Bundle, Cluster, DeliverySpec, Helm};
use crate::{
    DnsLabel, Key, Kind, Selector,
    manifest::{self, Manifest},
    names,
};

/// Applies objects to every cluster that matches a label selector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BundleSpec {
    /// Selects the Clusters by their labels. An empty selector matches all.
    pub clusters: Selector,
    /// The objects, or Lists of them.
    pub manifests: Vec<Map<String, Value>>,
    /// Additional objects, which the command berth bundle has stored in Secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    /// A Helm chart. Its objects come after those of manifests and content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helm: Option<Helm>,
    /// The namespace for the Helm release and for objects that name none; default if absent. Created if missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The Bundles that must be healthy on a cluster before this Bundle is applied or updated there.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// Sends a change to a few clusters at a time. If absent, all get it at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

/// Objects stored compressed in Secrets of the platform plane. Workers fetch them, so no NATS stream stores them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Content {
    /// A digest of what is stored.
    pub digest: String,
    /// How many Secrets hold it.
    pub parts: u32,
    /// How many objects it has.
    pub objects: u32,
}

impl Content {
    /// The key under which each of the Secrets holds its part of the content.
    pub const KEY: &str = "part";

    /// The name of the Secret, in the system namespace, with one part of a Bundle's content.
    pub fn secret_name(&self, bundle: &str, part: u32) -> String {
        format!("bundle-{}-{part}", names::long_hash(&[bundle, &self.digest]))
    }
}

/// How a change is rolled out to the clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rollout {
    /// The clusters in each stage: a number, or a percentage such as 25%, which is rounded up.
    #[schemars(schema_with = "int_or_string")]
    pub batch: Value,
}

fn int_or_string(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true})
}

impl Rollout {
    /// The number of clusters in each stage, given the total number of clusters.
    pub fn size(&self, clusters: usize) -> Result<usize, String> {
        let text = self.batch.as_str().map_or_else(|| self.batch.to_string(), String::from);
        let size = match text.strip_suffix('%') {
            Some(percent) => percent
                .parse()
                .ok()
                .filter(|percent| (1..=100).contains(percent))
                .map(|percent: usize| (clusters * percent).div_ceil(100).max(1)),
            None => text.parse().ok().filter(|count| *count > 0),
        };
        size.ok_or_else(|| format!("{text:?} is neither a number from 1 on, nor a percentage from 1% to 100%"))
    }
}

/// A Bundle's progress across its clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BundleStatus {
    /// How many clusters it selects.
    pub clusters: u32,
    /// How many of those clusters have its current version applied.
    pub applied: u32,
    /// On how many of those its objects are healthy.
    pub healthy: u32,
    /// How many of the remaining clusters are asleep. They get the Bundle when they wake.
    pub asleep: u32,
    /// While a roll-out is under way: its stage, such as 2 of 3.
    pub stage: Option<String>,
}

impl BundleSpec {
    /// Its manifests, with each List replaced by its items.
    pub fn objects(&self) -> impl Iterator<Item = Value> {
        self.manifests
            .iter()
            .flat_map(|entry| manifest::flatten(entry.clone().into()).unwrap_or_default())
            .map(|manifest| manifest.object)
    }

    /// Validates what the CRD's schema cannot. An invalid Bundle is not delivered.
    pub fn check(&self) -> Result<(), String> {
        self.clusters.check().map_err(|error| format!("spec.clusters: {error}"))?;
        self.helm.as_ref().map(Helm::check).transpose().map_err(|error| format!("spec.helm.{error}"))?;
        self.namespace
            .as_deref()
            .map(str::parse::<DnsLabel>)
            .transpose()
            .map_err(|error| format!("spec.namespace: {error}"))?;
        self.rollout
            .as_ref()
            .map(|rollout| rollout.size(1))
            .transpose()
            .map_err(|error| format!("spec.rollout.batch: {error}"))?;
        let mut seen = HashSet::new();
        self.manifests.iter().enumerate().try_for_each(|(index, entry)| {
            let checked = manifest::flatten(entry.clone().into())
                .and_then(|all| all.iter().try_for_each(|manifest| self.check_object(manifest, &mut seen)));
            checked.map_err(|error| format!("spec.manifests[{index}]: {error}"))
        })
    }

    /// Validates one of its objects and adds it to `seen`. Fails if the object is already in `seen`.
    pub fn check_object(&self, manifest: &Manifest, seen: &mut HashSet<[String; 4]>) -> Result<(), String> {
        manifest.check()?;
        let namespace = manifest.namespace().or(self.namespace.as_deref()).unwrap_or("default");
        let is_new = seen.insert([manifest.group(), manifest.kind(), namespace, manifest.name()].map(String::from));
        is_new.then_some(()).ok_or_else(|| format!("{} {} is there twice", manifest.kind(), manifest.name()))
    }
}

impl Bundle {
    /// The key of the Bundle with this name; `None` if the name is not valid.
    pub fn named(name: &str) -> Option<Key> {
        Key::platform(Kind::Bundle, "", name).ok()
    }

    /// Whether the Bundle's objects should be applied to this cluster.
    pub fn selects(&self, cluster: &Cluster) -> bool {
        !self.meta.is_deleting() && cluster.has_worker() && self.spec.clusters.matches(&cluster.meta.labels)
    }

    /// The selected clusters, grouped into roll-out stages. They are sorted by namespace and name, so every replica
    /// computes the same stages, even after a restart.
    pub fn stages<'a>(&self, clusters: impl Iterator<Item = &'a Cluster>) -> Vec<Vec<&'a Cluster>> {
        let mut clusters: Vec<&Cluster> = clusters.filter(|cluster| self.selects(cluster)).collect();
        clusters.sort_by_key(|cluster| &cluster.key);
        let size = self.spec.rollout.as_ref().and_then(|rollout| rollout.size(clusters.len()).ok());
        clusters.chunks(size.unwrap_or(usize::MAX)).map(<[_]>::to_vec).collect()
    }

    /// The key of its Delivery to a cluster.
    pub fn delivery_key(&self, cluster: &Key) -> Option<Key> {
        DeliverySpec::key(cluster, "bundle", &[self.key.name()])
    }

    /// The `spec.revision` that its Deliveries have when they are up to date.
    pub fn revision(&self) -> String {
        format!("{}/{}", self.meta.uid, self.meta.generation)
    }

    /// A Delivery spec with only the fields that decide which objects a cluster gets. The other fields have their
    /// default values.
    pub fn payload(&self) -> DeliverySpec {
        let mut helm = self.spec.helm.clone();
        helm.iter_mut()
            .filter(|helm| helm.release_name.is_empty())
            .for_each(|helm| helm.release_name = self.key.name().into());
        let objects = self.spec.objects().filter_map(|object| serde_json::from_value(object).ok()).collect();
        DeliverySpec {
            objects,
            helm,
            content: self.spec.content.clone(),
            namespace: self.spec.namespace.clone(),
            ..DeliverySpec::default()
        }
        .with_placeholder()
    }
}

impl DeliverySpec {
    /// Whether two Deliveries apply the same objects to a cluster.
    pub fn has_payload_of(&self, other: &Self) -> bool {
        (&self.content, &self.helm, &self.namespace, &self.objects)
            == (&other.content, &other.helm, &other.namespace, &other.objects)
    }
}
