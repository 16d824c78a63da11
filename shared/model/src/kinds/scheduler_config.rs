use std::{borrow::Cow, collections::BTreeMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterSpec, Ref, SchedulerConfig, Tenancy};
use crate::{DnsLabel, Key, Kind, Selector, Time, duration, meta::dns::check_subdomain};

/// Maps purposes to clusters. Only the SchedulerConfig named "default" is used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SchedulerConfigSpec {
    /// Where existing clusters are looked for: Cluster (the default) or Namespaced.
    pub scope: Scope,
    /// How a Shared cluster is picked: Balanced (the default), Random or Simple.
    pub strategy: Strategy,
    /// Label selectors that limit which Clusters and ClusterRequests the scheduler handles.
    pub selectors: Selectors,
    /// The purposes on offer.
    pub purpose_mappings: BTreeMap<String, Purpose>,
}

/// Where existing clusters are looked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Scope {
    /// In every namespace.
    #[default]
    Cluster,
    /// In the namespace where a new one would be made.
    Namespaced,
}

/// How one of several clusters with room is picked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    /// The one with the fewest tenants.
    #[default]
    Balanced,
    /// Any.
    Random,
    /// The first by namespace and name.
    Simple,
}

/// Label selectors that limit which Clusters and ClusterRequests the scheduler handles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Selectors {
    /// Requests are assigned only to Clusters that match this selector.
    pub clusters: Selector,
    /// The scheduler ignores ClusterRequests that do not match this selector.
    pub requests: Selector,
}

/// How one purpose is served.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Purpose {
    /// The Cluster to create when no existing one has room.
    pub template: Template,
    /// The maximum number of tenants on one Shared cluster; 0 for no limit.
    #[serde(default)]
    pub tenancy_count: u32,
    /// Requests for this purpose are assigned only to Clusters that match this selector.
    #[serde(default)]
    pub selector: Selector,
    /// The size of the warm pool: how many ready clusters to keep unassigned, so that requests need not wait.
    #[serde(default)]
    pub warm: u32,
    /// The maximum number of clusters, including warm and terminating ones. Further requests wait.
    pub max_clusters: Option<u32>,
    /// The maximum time to live of a request, such as 8h.
    #[serde(rename = "maxTTL")]
    pub max_ttl: Option<String>,
    /// The planes whose requests may use this purpose; all if absent.
    pub planes: Option<Vec<String>>,
    /// Who, besides the admin, may get its Exclusive clusters if they have nodes, which gives root on their Docker host. Each entry is a team's name, or PLANE/NAMESPACE for everyone with rights in that namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub teams: Vec<String>,
    /// If true, each request must name an Account, so that none bypasses account quotas and mandatory templates.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_account: bool,
    /// The ClusterSnapshot from which its clusters start, including those in its warm pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Ref>,
    /// How long a cluster must get no API calls before it is put to sleep, such as 30m. Affects only new clusters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sleep_after: Option<String>,
    /// If true, its warm clusters become Ready only when their Bundles are healthy, not just applied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub await_healthy_bundles: bool,
}

/// The Cluster to make.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    /// Its metadata.
    #[serde(default)]
    pub metadata: TemplateMeta,
    /// Its spec.
    pub spec: ClusterSpec,
}

/// The metadata of the Cluster to make.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TemplateMeta {
    /// The name of a Shared cluster with no tenancyCount.
    pub name: String,
    /// The prefix of the cluster's generated name.
    pub generate_name: String,
    /// Its namespace; the request's if absent.
    pub namespace: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
}

/// The state that the scheduler records about its configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SchedulerConfigStatus {
    /// The last valid spec, as JSON. The scheduler keeps using it while the current spec is invalid.
    pub accepted: String,
    /// One entry for each purpose with a limit or a failing pool.
    pub purposes: Vec<PurposeStatus>,
    /// The purposes whose Exclusive clusters have nodes, and which are open only to the admin and their teams.
    pub restricted: Vec<String>,
    /// The ClusterPurposes that are in effect, each with its last valid spec.
    pub published: Vec<PublishedPurpose>,
}

/// A ClusterPurpose that is in effect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PublishedPurpose {
    /// Its name.
    pub name: String,
    /// Its last valid spec, as JSON.
    pub accepted: String,
}

impl PublishedPurpose {
    /// Parses the last valid spec.
    pub fn purpose(&self) -> Option<Purpose> {
        serde_json::from_str(&self.accepted).ok()
    }
}

/// The scheduler's record of one purpose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PurposeStatus {
    /// The purpose.
    pub purpose: String,
    /// The clusters that count against maxClusters. Each is reserved here before it is created, so that concurrent
    /// creations cannot exceed the limit.
    pub reserved: Vec<Reservation>,
    /// How many broken warm clusters were replaced since the pool was last healthy.
    pub replacements: u32,
}

/// The reservation for one cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    /// The cluster.
    pub cluster: Ref,
    /// When it was reserved. The field is cleared once the scheduler has observed that the Cluster exists.
    pub pending_since: Option<Time>,
}

impl SchedulerConfig {
    /// The effective configuration: [`Self::accepted`], plus the ClusterPurposes in `status.published`.
    pub fn in_force(&self) -> Cow<'_, SchedulerConfigSpec> {
        let mut settings = self.accepted();
        for published in &self.status.detail.published {
            if let Some(purpose) = published.purpose() {
                settings.to_mut().purpose_mappings.entry(published.name.clone()).or_insert(purpose);
            }
        }
        settings
    }

    /// Whether the purpose of this name is defined by a ClusterPurpose, and not in `spec.purposeMappings`.
    pub fn is_from_cluster_purpose(&self, name: &str) -> bool {
        !self.spec.purpose_mappings.contains_key(name)
            && self.status.detail.published.iter().any(|published| published.name == name)
    }

    /// The spec if it is valid, or else the last one that was.
    pub fn accepted(&self) -> Cow<'_, SchedulerConfigSpec> {
        match self.spec.check() {
            Ok(()) => Cow::Borrowed(&self.spec),
            Err(_) => Cow::Owned(serde_json::from_str(&self.status.detail.accepted).unwrap_or_default()),
        }
    }
}

impl SchedulerConfigSpec {
    /// The key of the SchedulerConfig named `default`, which is the only one that is used.
    pub fn key() -> Key {
        Key::local(&DnsLabel::platform(), Kind::SchedulerConfig, &DnsLabel::fixed("default"))
    }

    /// Validates what the CRD's schema cannot.
    pub fn check(&self) -> Result<(), String> {
        self.selectors.clusters.check().map_err(|error| format!("selectors.clusters: {error}"))?;
        self.selectors.requests.check().map_err(|error| format!("selectors.requests: {error}"))?;
        self.purpose_mappings.iter().try_for_each(|(name, purpose)| {
            if name.is_empty() {
                return Err("purposeMappings: a purpose needs a name".into());
            }
            purpose.check(&self.selectors.clusters).map_err(|error| format!("purposeMappings.{name}.{error}"))
        })
    }
}

impl Purpose {
    /// Whether its clusters are Shared, so that each can serve several requests.
    pub fn is_shared(&self) -> bool {
        self.template.spec.tenancy == Tenancy::Shared
    }

    /// The maximum number of tenants on one of its clusters.
    pub fn capacity(&self) -> usize {
        match (self.is_shared(), self.tenancy_count) {
            (false, _) => 1,
            (true, 0) => usize::MAX,
            (true, count) => count as usize,
        }
    }

    /// Whether requests from this plane may ask for it.
    pub fn admits(&self, plane: &DnsLabel) -> bool {
        self.planes.as_ref().is_none_or(|planes| planes.iter().any(|listed| **listed == **plane))
    }

    /// Validates what the CRD's schema cannot. `global` is the SchedulerConfig's selector for clusters.
    pub fn check(&self, global: &Selector) -> Result<(), String> {
        let in_field = |field: &'static str| move |error: String| format!("{field}: {error}");
        let meta = &self.template.metadata;
        if !self.is_shared() && self.tenancy_count != 0 {
            return Err("tenancyCount: must be 0 for Exclusive clusters".into());
        }
        if self.max_clusters.is_some_and(|most| self.warm > most) {
            return Err("warm: must not be more than maxClusters".into());
        }
        self.max_ttl.as_deref().map(duration::parse).transpose().map_err(in_field("maxTTL"))?;
        self.selector.check().map_err(in_field("selector"))?;
        let sleep_after =
            self.sleep_after.as_deref().map(duration::parse).transpose().map_err(in_field("sleepAfter"))?;
        if sleep_after.is_some_and(|after| after.num_seconds() < 1) {
            return Err("sleepAfter: must be a second or more".into());
        }
        if let Some(Ref { namespace, name }) = &self.snapshot {
            Key::platform(Kind::ClusterSnapshot, namespace, name).map_err(|error| format!("snapshot: {error}"))?;
        }
        for plane in self.planes.iter().flatten() {
            plane.parse::<DnsLabel>().map_err(|error| format!("planes: {error}"))?;
        }
        if self.is_shared() && !self.teams.is_empty() {
            return Err("teams: only for Exclusive clusters; a Shared purpose is open to every team. Remove it".into());
        }
        for name in self.teams.iter().flat_map(|entry| entry.splitn(2, '/')) {
            name.parse::<DnsLabel>()
                .map_err(|error| format!("teams: {error}. Write a team's name, or PLANE/NAMESPACE"))?;
        }
        check_subdomain(&self.template.spec.profile).map_err(|error| format!("template.spec.profile: {error}"))?;
        if !meta.namespace.is_empty() {
            meta.namespace.parse::<DnsLabel>().map_err(|error| format!("template.metadata.namespace: {error}"))?;
        }
        if !meta.name.is_empty() {
            check_subdomain(&meta.name).map_err(|error| format!("template.metadata.name: {error}"))?;
        }
        if meta.generate_name.len() > 55 || check_subdomain(&format!("{}x", meta.generate_name)).is_err() {
            return Err("template.metadata.generateName: must be the start of a name, of at most 55 characters".into());
        }
        meta.labels
            .iter()
            .try_for_each(|(key, value)| Selector::check_label(key, value))
            .map_err(in_field("template.metadata.labels"))?;
        if !self.selector.and(global).matches(&meta.labels) {
            return Err("template.metadata.labels: must match selector and selectors.clusters, or the new clusters would be invisible".into());
        }
        Ok(())
    }
}
