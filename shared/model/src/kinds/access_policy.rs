use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Requester, RoleRef, Rule};
use crate::{Selector, Time, duration};

/// Allows access beyond the default policy. One policy must allow all that a request asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AccessPolicySpec {
    /// The planes whose requests it applies to, or "*"; only the platform plane if absent.
    pub planes: Option<Vec<String>>,
    /// The namespaces whose requests it applies to; all if absent.
    pub namespaces: Option<Vec<String>>,
    /// The users whose requests it applies to, by the annotation berth.dev/requester; anyone if this and groups are absent.
    pub users: Option<Vec<String>>,
    /// The groups whose members' requests it applies to, beside users, by the annotation berth.dev/groups.
    pub groups: Option<Vec<String>>,
    /// The Clusters that it applies to; all if absent.
    pub clusters: Selector,
    /// The roles that may be bound. The name "*" is any. Without a namespace, anywhere.
    pub role_refs: Vec<RoleRef>,
    /// The rules that a request's own roles may have.
    pub permissions: Vec<Allowance>,
    /// The URLs of the OpenID Connect issuers that may be trusted.
    pub issuers: Vec<String>,
    /// The longest that such a request lives, such as 8h.
    #[serde(rename = "maxTTL")]
    #[schemars(pattern(r"^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$"))]
    pub max_ttl: Option<String>,
    /// How many users other than the requester must approve.
    pub approvals: u32,
    /// The users whose decisions count; anyone who may write an AccessApproval if this and approverGroups are absent.
    pub approvers: Option<Vec<String>>,
    /// The groups whose members' decisions count, beside approvers.
    pub approver_groups: Option<Vec<String>>,
    /// Takes the default policy away from the requests and clusters that this one applies to, whoever the user is.
    pub replaces_default: bool,
}

/// Rules that may be asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Allowance {
    /// The rules.
    pub rules: Vec<Rule>,
    /// Where they may hold; anywhere if absent.
    pub namespace: Option<String>,
}

impl AccessPolicySpec {
    /// Validates what the CRD's schema cannot. An invalid policy allows nothing.
    pub fn check(&self) -> Result<(), String> {
        self.clusters.check().map_err(|error| format!("clusters: {error}"))?;
        self.max_ttl.as_deref().map(duration::parse).transpose().map(drop).map_err(|error| format!("maxTTL: {error}"))
    }
}

/// One user's decision on one AccessRequest. The plane lets nobody write it in another's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AccessApprovalSpec {
    /// The AccessRequest.
    pub request: Requester,
    /// The digest of the request as the approver saw it. Approve and Deny stop counting if the request changes.
    #[serde(default)]
    pub digest: String,
    /// The name of the user who writes this.
    pub approver: String,
    /// Approve, Deny or Revoke.
    pub decision: Ruling,
    /// Why, for the audit log.
    #[serde(default)]
    #[schemars(length(max = 1000))]
    pub reason: String,
}

/// What the access-granter has recorded of an approval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessApprovalStatus {
    /// When the present decision was recorded. A grant's time counts from the approval that completes it.
    pub decided_at: Option<Time>,
}

/// An approver's decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Ruling {
    /// It counts towards a policy's approvals.
    Approve,
    /// It outweighs any number of approvals.
    #[default]
    Deny,
    /// The grant ends and the request is deleted, whatever allowed it.
    Revoke,
}
