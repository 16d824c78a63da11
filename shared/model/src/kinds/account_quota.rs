use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Ref;
use crate::{Amounts, Quantity, Selector, Time, json::ObjectExt, well_known};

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
    /// Selects the clusters that the quota applies to; all clusters if absent.
    #[serde(default)]
    pub clusters: Selector,
}

/// A ResourceQuota's spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    /// The hard limit for each resource.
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
    /// A regular expression for the quota keys that limit an amount, such as CPU, memory or storage. The other keys
    /// limit a count, such as the number of pods.
    pub const MEASURED: &str =
        r"^((requests|limits)\.)?(cpu|memory|ephemeral-storage|hugepages-.+)$|(^|/)requests\.storage$";

    /// Finds a key in `hard` that a ResourceQuota accepts but never enforces. Returns it with the key that was probably
    /// meant.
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

/// Reads the serial number and the hard limits of a share from the ResourceQuota, or the AccountQuota in a child plane,
/// that enforces it. A share is the part of an account's quota that one space or child plane has.
pub fn share_in(object: &Value) -> Option<(i64, Amounts)> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct QuotaSpec {
        /// A ResourceQuota's limits.
        hard: Amounts,
        /// An AccountQuota's `spec.quota`, which holds its limits in the same form.
        quota: Option<Box<QuotaSpec>>,
    }
    let serial = object.annotation(well_known::SHARE_SERIAL)?.parse().ok()?;
    let spec: QuotaSpec = object.spec_as().unwrap_or_default();
    Some((serial, spec.quota.map_or(spec.hard, |quota| quota.hard)))
}

/// How a quota is split, and how much of it is used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AccountQuotaStatus {
    /// The whole quota.
    pub total: Usage,
    /// The sums for each cluster.
    pub clusters: Vec<ClusterUsage>,
    /// The part of the quota (share) that each space or child plane has, in the order in which scarce quota is offered.
    /// A share is recorded here before it is sent to its cluster, so that no cluster enforces one that is not counted.
    pub namespaces: Vec<Share>,
    /// While quota is scarce, spaces take turns at the front of that order. This is when the current turn ends.
    pub turn_ends_at: Option<Time>,
    /// When the spaces stop taking turns, unless usage changes before then.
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
    /// An upper bound on usage. It includes reductions that are not confirmed yet, and usage above the limit.
    pub held: Amounts,
    /// How much more than the current usage has been requested.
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
    /// Increases with each change to the share. A cluster confirms the share by reporting this same number.
    pub serial: i64,
    /// The smallest increase in usage seen so far. It is the estimate of how much the next object will need.
    pub step: Amounts,
    /// Confirmed (enforced), Moving (being changed), Unreachable (still counted) or Released (given up by an admin).
    pub state: ShareState,
}

/// Whether a share's cluster is known to enforce it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ShareState {
    /// Its cluster enforces it, and no change to it is pending.
    Confirmed,
    /// It is being changed.
    #[default]
    Moving,
    /// Its cluster is unreachable, or rejects the share. The share still counts against the quota.
    Unreachable,
    /// Its cluster is unreachable, and an admin has released the share so that other spaces can use that quota.
    Released,
}
