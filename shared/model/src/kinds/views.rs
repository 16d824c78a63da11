//! The specs and statuses of the aggregated API `tenancy.kiosk.sh`. No plane stores these kinds: the views service
//! builds them for each caller, and `berth get` reads them.

use serde::{Deserialize, Serialize};

use super::{Ref, Tenancy};
use crate::{Amounts, Condition};

/// A Space's spec.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SpaceViewSpec {
    /// Its Account.
    pub account: String,
    /// The Cluster that holds it.
    pub cluster: Option<Ref>,
    /// Its namespace's `spec.finalizers`.
    pub finalizers: Option<Vec<String>>,
}

/// A Space's status.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SpaceViewStatus {
    /// The namespace's phase, as kiosk's clients expect it.
    pub phase: Option<String>,
    /// Berth's own phase.
    pub state: String,
    /// The space's conditions.
    pub conditions: Vec<Condition>,
}

/// A ClusterView's spec.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterViewSpec {
    /// The Cluster.
    pub cluster: Ref,
    /// The caller's accounts that may use it.
    pub accounts: Vec<String>,
}

/// A ClusterView's status.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterViewStatus {
    /// The Cluster's phase.
    pub phase: String,
    /// The version of Kubernetes that it runs.
    pub version: Option<String>,
    /// Its API server's URL.
    pub api_server: Option<String>,
    /// The only condition is `Ready`, which says whether new spaces can be created on the cluster.
    pub conditions: Vec<BriefCondition>,
}

/// A condition that is computed on each read, and so has no `lastTransitionTime` or `observedGeneration`.
#[derive(Debug, Serialize, Deserialize)]
pub struct BriefCondition {
    /// Its type.
    pub r#type: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// A human-readable message.
    pub message: String,
}

/// A QuotaView's spec.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QuotaViewSpec {
    /// The Account that the quota limits.
    pub account: String,
}

/// A QuotaView's status.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QuotaViewStatus {
    /// The limits on all of the account's spaces together.
    pub hard: Amounts,
    /// What those spaces use together.
    pub used: Amounts,
    /// The AccountQuota's phase.
    pub phase: String,
}

/// The PurposeView's spec.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PurposeViewSpec {
    /// The purposes that the caller may request.
    pub purposes: Vec<OpenPurpose>,
}

/// What a requester needs to know about a purpose.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OpenPurpose {
    /// Its name.
    pub name: String,
    /// Whether its clusters are shared.
    pub tenancy: Tenancy,
    /// The longest that a request may live.
    #[serde(rename = "maxTTL")]
    pub max_ttl: Option<String>,
    /// Whether a request must be made for an Account.
    pub require_account: bool,
    /// The namespaces that this purpose is limited to, if any.
    pub namespaces: Vec<String>,
}
