use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Requester, RoleRef, Rule};
use crate::{Selector, Time, duration};

/// Allows access beyond the default policy. A single policy must allow everything that a request asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AccessPolicySpec {
    /// The planes whose requests it applies to, or "*"; only the platform plane if absent.
    pub planes: Option<Vec<String>>,
    /// The namespaces whose requests it applies to; all if absent.
    pub namespaces: Option<Vec<String>>,
    /// The users it applies to, matched by the annotation berth.dev/requester; anyone if this and groups are absent.
    pub users: Option<Vec<String>>,
    /// The groups it applies to, in addition to users, matched by the request's annotation berth.dev/groups.
    pub groups: Option<Vec<String>>,
    /// The Clusters that it applies to; all if absent.
    pub clusters: Selector,
    /// The roles that may be bound. The name "*" matches any role. An entry with no namespace applies everywhere.
    pub role_refs: Vec<RoleRef>,
    /// The RBAC rules that a request may ask for in the roles that are created for it.
    pub permissions: Vec<Allowance>,
    /// The URLs of the OpenID Connect issuers that may be trusted.
    pub issuers: Vec<String>,
    /// The maximum time to live of a request that this policy allows, such as 8h.
    #[serde(rename = "maxTTL")]
    #[schemars(pattern(r"^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$"))]
    pub max_ttl: Option<String>,
    /// How many users other than the requester must approve.
    pub approvals: u32,
    /// The users whose decisions count; anyone who may write an AccessApproval if this and approverGroups are absent.
    pub approvers: Option<Vec<String>>,
    /// The groups whose members' decisions count, in addition to the users in approvers.
    pub approver_groups: Option<Vec<String>>,
    /// If true, the default policy is disabled for the requests and clusters that this one matches, for all users.
    pub replaces_default: bool,
}

/// RBAC rules that a request may ask for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Allowance {
    /// The rules.
    pub rules: Vec<Rule>,
    /// The namespace in which the rules may be granted; any namespace, or cluster-wide, if absent.
    pub namespace: Option<String>,
}

impl AccessPolicySpec {
    /// Validates what the CRD's schema cannot. An invalid policy allows nothing.
    pub fn check(&self) -> Result<(), String> {
        self.clusters.check().map_err(|error| format!("clusters: {error}"))?;
        self.max_ttl.as_deref().map(duration::parse).transpose().map(drop).map_err(|error| format!("maxTTL: {error}"))
    }
}

/// One user's decision on one AccessRequest. The API server rejects one that names another user as its approver.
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
    /// When the current decision was recorded. A grant's time to live starts at the last approval that it needed.
    pub decided_at: Option<Time>,
}

/// An approver's decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Ruling {
    /// It counts towards a policy's approvals.
    Approve,
    /// Denies the request, however many approvals it has.
    #[default]
    Deny,
    /// Revokes the grant and deletes the request, whichever policy allowed it.
    Revoke,
}
