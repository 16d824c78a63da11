use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1 as rbac;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Account, Cluster, Ref, TemplateInstanceSpec, Tenancy};
use crate::{Key, Kind, Meta, Selector, Time, well_known};

/// The role that also lets an account's members delete their spaces.
pub const SPACE_ADMIN: &str = "kiosk-space-admin";

/// A team: who belongs to it, where it may have spaces, and what each of them starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AccountSpec {
    /// Its members.
    #[schemars(length(max = 1000))]
    pub subjects: Vec<Member>,
    /// What its spaces are like.
    pub space: SpaceSettings,
    /// The clusters that it may use; every Cluster labelled berth.dev/spaces: "true" if absent.
    pub clusters: Option<Vec<ClusterAllowance>>,
    /// The most ClusterRequests that may be made for it at once; no limit if absent. Further ones wait.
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

/// What an account's spaces are like.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SpaceSettings {
    /// The members' ClusterRole in each space; admin if absent, and none if empty.
    #[schemars(length(max = 253), pattern(r"^[^/%]*$"))]
    pub cluster_role: Option<String>,
    /// The most spaces, terminating ones included; no limit if absent.
    pub limit: Option<u32>,
    /// Labels and annotations for each space's namespace.
    pub space_template: SpaceTemplate,
    /// The templates that each space must have before its members get access.
    pub template_instances: Vec<MandatoryInstance>,
}

/// What each space's namespace gets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.?metadata.?labels[?'kiosk.sh/account'].orValue('') == ''",
    "message": "the label kiosk.sh/account records a space's owner, and cannot be set here",
}]))]
pub struct SpaceTemplate {
    /// Its labels and annotations.
    pub metadata: Markings,
}

/// Metadata for an object that Berth makes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Markings {
    /// A TemplateInstance's name; derived if absent.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The start of a derived name.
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
    pub metadata: Markings,
    /// Its spec. An entry without a template is passed over.
    pub spec: TemplateInstanceSpec,
}

/// Clusters that an account may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterAllowance {
    /// Their labels.
    pub selector: Selector,
    /// The most spaces on each of them. Where several entries match a cluster, the lowest counts.
    pub space_limit: Option<u32>,
}

/// What an account has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AccountStatus {
    /// The spaces that count against its limits. Each is reserved here before it is created, so that two created at
    /// once cannot pass a limit.
    pub namespaces: Vec<SpaceReservation>,
    /// The members at the last reconcile, to notice a removal.
    pub members: Vec<String>,
    /// How many times members were removed. Each time, the grants that name no member get new tokens.
    pub removals: u32,
    /// The uids of the ClusterRequests that count against requestLimit. The scheduler lists each here before it assigns a
    /// cluster, so that two made at once cannot pass the limit.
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
    /// When it was reserved. Absent once the space has been seen.
    pub pending_since: Option<Time>,
}

impl Member {
    /// The name under which an API server knows it.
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
        json!(rbac::Subject::from(self))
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
    /// The key of the Account of this name; `None` if no object can have it.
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
        let Markings { labels, annotations, .. } = &self.space.space_template.metadata;
        let labels = labels.iter().map(|(key, value)| Selector::check_label(key, value));
        let annotations = annotations.keys().map(|key| Selector::check_label(&key.to_ascii_lowercase(), ""));
        let checked: Result<(), String> = labels.chain(annotations).collect();
        checked.map_err(|error| format!("spec.space.spaceTemplate.metadata: {error}"))
    }
}

impl Account {
    /// Whether a request's user may act for this account.
    pub fn admits(&self, request: &Meta) -> bool {
        request
            .requester()
            .is_some_and(|user| request.owner().is_none() || self.spec.has_member(user, &request.groups()))
    }

    /// The reservation for a space.
    pub fn reservation(&self, space: &str) -> Option<&SpaceReservation> {
        self.status.detail.namespaces.iter().find(|reservation| reservation.name == space)
    }
}
