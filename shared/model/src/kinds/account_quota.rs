use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Ref;
use crate::{Amounts, Quantity, Selector, Time, well_known};

/// One hard limit on all of an account's spaces together, across clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccountQuotaSpec {
    /// The Account's name.
    #[schemars(length(min = 1, max = 253))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "account is immutable"}]))]
    pub account: String,
    /// The limits, as in a ResourceQuota.
    #[serde(default)]
    pub quota: Limits,
    /// The clusters that it spans; the whole fleet if absent.
    #[serde(default)]
    pub clusters: Selector,
}

/// A ResourceQuota's spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    /// The most of each resource.
    #[schemars(extend("additionalProperties" = {"x-kubernetes-preserve-unknown-fields": true}))]
    pub hard: BTreeMap<String, Value>,
    /// Only objects in all of these scopes count.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// Only objects that match count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope_selector: Option<ScopeSelector>,
}

/// Selects objects by their scopes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScopeSelector {
    /// Requirements, all of which must hold.
    pub match_expressions: Vec<ScopeRequirement>,
}

/// One requirement on a scope.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScopeRequirement {
    /// The scope, such as PriorityClass.
    pub scope_name: String,
    /// In, NotIn, Exists or DoesNotExist.
    #[schemars(extend("enum" = ["In", "NotIn", "Exists", "DoesNotExist"]))]
    pub operator: String,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl Limits {
    /// The resources that are measured, with or without `requests.` or `limits.` before them. The rest are counted.
    pub const MEASURED: &str =
        r"^((requests|limits)\.)?(cpu|memory|ephemeral-storage|hugepages-.+)$|(^|/)requests\.storage$";

    /// A key that a ResourceQuota accepts and never enforces, and the key that was probably meant.
    pub fn ignored_key(&self) -> Option<(&str, String)> {
        self.hard.keys().find_map(|key| {
            let is_class = [".storageclass.storage.k8s.io/", ".deviceclass.resource.k8s.io/"]
                .iter()
                .any(|infix| key.contains(infix));
            let is_extended =
                key.contains('/') && !is_class && !["count/", "requests."].iter().any(|prefix| key.starts_with(prefix));
            (is_extended || key.starts_with("limits.hugepages-"))
                .then(|| (&**key, format!("requests.{}", key.trim_start_matches("limits."))))
        })
    }

    /// The limits as exact amounts.
    pub fn amounts(&self) -> Result<Amounts, String> {
        let amount = |(resource, value): (&String, &Value)| {
            Ok((resource.clone(), Quantity::of(value).map_err(|error| format!("spec.quota.hard.{resource}: {error}"))?))
        };
        self.hard.iter().map(amount).collect()
    }
}

/// The serial and the limits of the share that a delivered ResourceQuota or AccountQuota stands for.
pub fn share_in(object: &Value) -> Option<(i64, Amounts)> {
    let serial = object["metadata"]["annotations"][well_known::SHARE_SERIAL].as_str()?.parse().ok()?;
    let limits = object["spec"].get("quota").unwrap_or(&object["spec"]);
    Some((serial, Amounts::deserialize(&limits["hard"]).unwrap_or_default()))
}

/// How a quota is split, and how much of it is used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AccountQuotaStatus {
    /// The whole quota.
    pub total: Usage,
    /// The sums for each cluster.
    pub clusters: Vec<ClusterUsage>,
    /// The share of each space and child plane, in the order in which scarce quota is offered. A share is recorded here
    /// before it is sent to its cluster, so that it is always counted.
    pub namespaces: Vec<Share>,
    /// When that order may next change.
    pub turn_ends_at: Option<Time>,
    /// When that order stops rotating, unless usage changes first.
    pub rests_at: Option<Time>,
}

/// A limit and its use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Usage {
    /// The limit.
    pub hard: Amounts,
    /// What is used.
    pub used: Amounts,
    /// The most that may be in use: this includes cuts that are not confirmed, and use above the limit.
    pub held: Amounts,
    /// The room beyond what is used that has been asked for.
    pub wanted: Amounts,
}

/// The shares on one cluster together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClusterUsage {
    /// The Cluster.
    pub cluster: Ref,
    /// The sums.
    pub status: Usage,
}

/// The part of a quota that one space or child plane has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Share {
    /// The space; empty for a child plane.
    pub namespace: String,
    /// Its cluster.
    pub cluster: Ref,
    /// The share and its use.
    pub status: Usage,
    /// Rises with each change to the share. A cluster's report confirms the share only if it has this number.
    pub serial: i64,
    /// The smallest rise in use that was seen, which is taken for the size of the next object.
    pub step: Amounts,
    /// Confirmed, Moving, Unreachable or Released.
    pub state: ShareState,
}

/// How far a share is in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ShareState {
    /// Its cluster enforces it, and no more is on its way.
    Confirmed,
    /// It is being changed.
    #[default]
    Moving,
    /// Its cluster does not answer, or refuses it. It stays counted.
    Unreachable,
    /// Its cluster does not answer, and an admin has given it up.
    Released,
}
