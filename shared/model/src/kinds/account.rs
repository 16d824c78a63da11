use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1 as rbac;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Account, Cluster, Ref, TemplateInstanceSpec, Tenancy};
use crate::{Key, Kind, Meta, Selector, Time, json::to_value, well_known};

/// The role that also lets an account's members delete their spaces.
pub const SPACE_ADMIN: &str = "kiosk-space-admin";

/// A team: its members, the clusters on which it may have spaces, and what each new space starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AccountSpec {
    /// Its members.
    #[schemars(length(max = 1000))]
    pub subjects: Vec<Member>,
    /// The settings for its spaces.
    pub space: SpaceSettings,
    /// The clusters that it may use; every Cluster labelled berth.dev/spaces: "true" if absent.
    pub clusters: Option<Vec<ClusterAllowance>>,
    /// The maximum number of concurrent ClusterRequests for this account; no limit if absent. Further requests wait.
    pub request_limit: Option<u32>,
}

/// A user, group or service account of the platform plane.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.kind != 'ServiceAccount' || has(self.__namespace__) && self.__namespace__ != ''", "message": "a ServiceAccount needs a namespace"},
    {"rule": "self.kind != 'ServiceAccount' || self.name.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')", "message": "this is not a ServiceAccount's name"},
    {"rule": "!has(self.apiGroup) || self.apiGroup == (self.kind == 'ServiceAccount' ? '' : 'rbac.authorization.k8s.io')", "message": "apiGroup must be rbac.authorization.k8s.io for a User or Group, and empty for a ServiceAccount"},
]))]
pub struct Member {
    /// User, Group or ServiceAccount.
    #[schemars(extend("enum" = ["User", "Group", "ServiceAccount"]))]
    pub kind: String,
    /// Its name.
    #[schemars(length(min = 1, max = 512))]
    pub name: String,
    /// The API group of its kind.
    #[schemars(length(max = 63))]
    pub api_group: Option<String>,
    /// A service account's namespace.
    #[schemars(length(max = 63))]
    pub namespace: Option<String>,
}

/// The settings for an account's spaces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SpaceSettings {
    /// The members' ClusterRole in each space; admin if absent, and none if empty.
    #[schemars(length(max = 253), pattern(r"^[^/%]*$"))]
    pub cluster_role: Option<String>,
    /// The maximum number of spaces, including terminating ones; no limit if absent.
    pub limit: Option<u32>,
    /// Labels and annotations for each space's namespace.
    pub space_template: SpaceTemplate,
    /// The templates that each space must have before its members get access.
    pub template_instances: Vec<MandatoryInstance>,
}

/// The template for each space's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.?metadata.?labels[?'kiosk.sh/account'].orValue('') == ''",
    "message": "the label kiosk.sh/account records a space's owner, and cannot be set here",
}]))]
pub struct SpaceTemplate {
    /// Its labels and annotations.
    pub metadata: MetadataTemplate,
}

/// The name, labels and annotations for an object that Berth creates: a subset of ObjectMeta.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MetadataTemplate {
    /// For a TemplateInstance: its name, which is generated if absent.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The prefix of a generated name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub generate_name: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
}

/// A TemplateInstance that each space must have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MandatoryInstance {
    /// Its metadata.
    pub metadata: MetadataTemplate,
    /// The TemplateInstance's spec. An entry that names no template is ignored.
    pub spec: TemplateInstanceSpec,
}

/// Clusters that an account may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterAllowance {
    /// Selects the Clusters by their labels.
    pub selector: Selector,
    /// The maximum number of spaces on each of these clusters. If several entries match one, the lowest applies.
    pub space_limit: Option<u32>,
}

/// The spaces, members and requests that Berth has recorded for an account.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AccountStatus {
    /// The spaces that count against its limits. Each is reserved here before it is created, so that concurrent
    /// creations cannot exceed a limit.
    pub namespaces: Vec<SpaceReservation>,
    /// The members at the last reconcile. Berth compares them with the spec to detect that one was removed.
    pub members: Vec<String>,
    /// How many times members were removed. Each time, grants whose requests name no user get new tokens.
    pub removals: u32,
    /// The uids of the ClusterRequests that count against requestLimit. The scheduler records each here before it
    /// assigns a cluster, so that concurrent requests cannot exceed the limit.
    pub requests: Vec<String>,
}

/// The reservation for one space.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SpaceReservation {
    /// The space.
    pub name: String,
    /// Its cluster.
    pub cluster: Ref,
    /// When it was reserved. The field is cleared once Berth has observed that the space exists.
    pub pending_since: Option<Time>,
}

impl Member {
    /// The user or group name by which an API server identifies this member.
    pub fn principal(&self) -> String {
        match &self.namespace {
            Some(namespace) if self.kind == "ServiceAccount" => {
                format!("system:serviceaccount:{namespace}:{}", self.name)
            }
            _ => self.name.clone(),
        }
    }

    /// Whether it is a group.
    pub fn is_group(&self) -> bool {
        self.kind == "Group"
    }

    /// This member as an RBAC subject, in the form that an API server stores.
    pub fn subject(&self) -> Value {
        to_value(rbac::Subject::from(self))
    }
}

impl From<&Member> for rbac::Subject {
    fn from(member: &Member) -> Self {
        let is_service_account = member.kind == "ServiceAccount";
        Self {
            api_group: (!is_service_account).then(|| super::RBAC.into()),
            kind: member.kind.clone(),
            name: member.name.clone(),
            namespace: member.namespace.clone().filter(|_| is_service_account),
        }
    }
}

impl AccountSpec {
    /// The key of the Account with this name; `None` if the name is not valid.
    pub fn key(name: &str) -> Option<Key> {
        Key::platform(Kind::Account, "", name).ok()
    }

    /// Whether a user with these groups is a member.
    pub fn has_member(&self, user: &str, groups: &[String]) -> bool {
        self.subjects.iter().any(|member| {
            if member.is_group() {
                groups.contains(&member.name)
            } else {
                well_known::is_same_user(&member.principal(), user)
            }
        })
    }

    /// The members' ClusterRole, if they get one.
    pub fn role(&self) -> Option<&str> {
        Some(self.space.cluster_role.as_deref().unwrap_or("admin")).filter(|role| !role.is_empty())
    }

    /// The entries of `spec.clusters` that apply to a cluster.
    fn allowances(&self, cluster: &Cluster) -> impl Iterator<Item = &ClusterAllowance> {
        // A selector that also matches an unlabelled cluster, such as an empty one, must not put spaces into someone's
        // Exclusive cluster.
        let is_open = cluster.spec.tenancy == Tenancy::Shared || cluster.meta.label(well_known::SPACES) == Some("true");
        self.clusters.iter().flatten().filter(move |ClusterAllowance { selector, .. }| {
            selector.matches(&cluster.meta.labels) && (is_open || !selector.matches(&BTreeMap::new()))
        })
    }

    /// Whether the account may use a cluster.
    pub fn may_use(&self, cluster: &Cluster) -> bool {
        let is_listed = match self.clusters {
            None => cluster.meta.label(well_known::SPACES) == Some("true"),
            Some(_) => self.allowances(cluster).next().is_some(),
        };
        is_listed && !cluster.is_warm()
    }

    /// The most spaces that it may have on a cluster.
    pub fn limit_on(&self, cluster: &Cluster) -> Option<u32> {
        self.allowances(cluster).filter_map(|allowance| allowance.space_limit).min()
    }

    /// Validates what the CRD's schema cannot. An invalid account gets no new space.
    pub fn check(&self) -> Result<(), String> {
        for (index, allowance) in self.clusters.iter().flatten().enumerate() {
            allowance.selector.check().map_err(|error| format!("spec.clusters[{index}].selector: {error}"))?;
        }
        let MetadataTemplate { labels, annotations, .. } = &self.space.space_template.metadata;
        let labels = labels.iter().map(|(key, value)| Selector::check_label(key, value));
        let annotations = annotations.keys().map(|key| Selector::check_label(&key.to_ascii_lowercase(), ""));
        let checked: Result<(), String> = labels.chain(annotations).collect();
        checked.map_err(|error| format!("spec.space.spaceTemplate.metadata: {error}"))
    }
}

impl Account {
    /// Whether the user who created a request may act for this account: they must be a member, or the platform's admin.
    pub fn admits(&self, request: &Meta) -> bool {
        // A request that has a requester but no owner was created by the admin.
        request
            .requester()
            .is_some_and(|user| request.owner().is_none() || self.spec.has_member(user, &request.groups()))
    }

    /// The reservation for a space.
    pub fn reservation(&self, space: &str) -> Option<&SpaceReservation> {
        self.status.detail.namespaces.iter().find(|reservation| reservation.name == space)
    }
}
