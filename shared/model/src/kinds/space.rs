//! The Namespace and the RoleBinding that represent a space and its members' rights in the platform plane.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::rbac::v1::{AggregationRule, ClusterRole},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Account, LocalRef, MetadataTemplate, Ref, SPACE_ADMIN, Space, SpaceRef};
use crate::{InvalidName, Key, Kind, json::to_value, names, well_known};

/// A namespace of the platform plane. With the label `kiosk.sh/account`, it is a space.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpaceSpec {}

/// A space's own status. A Namespace's status cannot take more fields, so it is kept in an annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SpaceStatus {
    /// Whether its members may have access. It becomes true once its quotas and mandatory templates have been applied.
    pub is_open: bool,
}

/// The phases of a space.
pub mod space_phase {
    /// Its members have no access yet.
    pub const OPENING: &str = "Opening";
    /// All of its objects are applied in its cluster.
    pub const READY: &str = "Ready";
    /// Its members have access, but a change has not been applied in its cluster yet.
    pub const PENDING: &str = "Pending";
    /// Its Account no longer exists. The space is kept, and nobody has access to it.
    pub const ORPHANED: &str = "Orphaned";
    /// Being deleted.
    pub const TERMINATING: &str = "Terminating";
}

impl SpaceSpec {
    /// Label on a ClusterRole: `"true"` adds its rules to those of [`SPACE_ADMIN`].
    pub const ADMIN_LABEL: &str = "rbac.kiosk.sh/aggregate-to-space-admin";

    /// The key of the namespace with this name; `None` if the name is not valid.
    pub fn key(name: &str) -> Option<Key> {
        Key::platform(Kind::Namespace, "", name).ok()
    }

    /// The ClusterRole [`SPACE_ADMIN`]. It aggregates the same ClusterRoles as `admin`, and those that have the label
    /// [`Self::ADMIN_LABEL`].
    pub fn admin_role() -> Value {
        let selectors = ["rbac.authorization.k8s.io/aggregate-to-admin", Self::ADMIN_LABEL];
        let selectors = selectors.map(|label| LabelSelector {
            match_labels: Some([(label.into(), "true".into())].into()),
            match_expressions: None,
        });
        to_value(ClusterRole {
            metadata: ObjectMeta { name: Some(SPACE_ADMIN.into()), ..ObjectMeta::default() },
            aggregation_rule: Some(AggregationRule { cluster_role_selectors: Some(selectors.into()) }),
            rules: None,
        })
    }

    /// Whether a label or annotation is Berth's or Kubernetes' own, and so is not copied to the space's namespace in
    /// its cluster.
    pub fn is_bookkeeping(key: &str) -> bool {
        ["berth.dev/", "kiosk.sh/"].iter().any(|prefix| key.starts_with(prefix)) || key == "kubernetes.io/metadata.name"
    }
}

impl Space {
    /// Whether this namespace is a space, or was one.
    pub fn is_space(&self) -> bool {
        self.meta.labels.contains_key(well_known::ACCOUNT) || self.meta.has_finalizer(well_known::TENANCY_FINALIZER)
    }

    /// The key and uid of the ClusterRequest, if this space is that request's namespace on a Shared cluster. The
    /// account's quota and mandatory templates apply to such a space. But the account's members get no access to it,
    /// and it does not count against the account's space limit.
    pub fn request(&self) -> Option<(Key, &str)> {
        let mut parts = self.meta.annotation(well_known::FOR_REQUEST)?.splitn(3, '/');
        Some((Key::platform(Kind::ClusterRequest, parts.next()?, parts.next()?).ok()?, parts.next()?))
    }

    /// The name of its Account; empty if it has none.
    pub fn account(&self) -> &str {
        self.meta.label(well_known::ACCOUNT).unwrap_or_default()
    }

    /// Whether it belongs to this Account. The uid is compared too, so a later Account with the same name does not
    /// inherit the space.
    pub fn belongs_to(&self, account: &Account) -> bool {
        self.account() == account.key.name()
            && self.meta.annotation(well_known::ACCOUNT_UID).is_none_or(|uid| uid == account.meta.uid)
    }

    /// Its cluster, once it has one.
    pub fn cluster(&self) -> Option<Ref> {
        let (namespace, name) = self.meta.annotation(well_known::SPACE_CLUSTER)?.split_once('/')?;
        Some(Ref { name: name.into(), namespace: namespace.into() })
    }

    /// The key of its cluster, once it has one.
    pub fn cluster_key(&self) -> Option<Key> {
        self.cluster()?.cluster()
    }

    /// The name and id that identify it in its cluster. The id in the annotation takes precedence over the uid, so that
    /// a space restored with a new uid still owns its namespace there.
    pub fn reference(&self) -> SpaceRef {
        let id = self.meta.annotation(well_known::SPACE_ID).unwrap_or(&self.meta.uid);
        SpaceRef { name: self.key.name().into(), id: id.into() }
    }

    /// The labels and annotations that a member has set on the Space. They are never set on a real namespace, where
    /// policies could select by them.
    pub fn members_markings(&self) -> MetadataTemplate {
        serde_json::from_str(self.meta.annotation(well_known::MEMBERS_METADATA).unwrap_or_default()).unwrap_or_default()
    }

    /// The labels and annotations for its namespace in its cluster: those that an admin has set on this Namespace,
    /// overridden by those in its Account's `spaceTemplate`.
    pub fn markings(&self, account: Option<&Account>) -> MetadataTemplate {
        let template = account.map(|account| &account.spec.space.space_template.metadata);
        let merge = |own: &BTreeMap<String, String>, given: Option<&BTreeMap<String, String>>| {
            let all = own.iter().chain(given.into_iter().flatten()).filter(|(key, _)| !SpaceSpec::is_bookkeeping(key));
            all.map(|(key, value)| (key.clone(), value.clone())).collect()
        };
        let mut markings = MetadataTemplate {
            labels: merge(&self.meta.labels, template.map(|template| &template.labels)),
            annotations: merge(&self.meta.annotations, template.map(|template| &template.annotations)),
            ..MetadataTemplate::default()
        };
        markings.labels.insert(well_known::ACCOUNT.into(), self.account().into());
        markings
    }
}

/// A RoleBinding in the platform plane, such as the one that lets a space's members use its namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MemberBindingSpec {
    /// One of [`Self::ROLES`].
    pub role_ref: LocalRef,
    /// The members.
    pub subjects: Vec<Value>,
}

impl MemberBindingSpec {
    /// The name of a space's binding, and the label by which it is found.
    pub const NAME: &str = super::kind::MEMBER_BINDING;
    /// The ClusterRoles for members in the platform plane. The second also allows deleting the space. Neither allows
    /// running workloads.
    pub const ROLES: [&str; 2] = ["berth:space-member", "berth:space-admin"];

    /// The key of a RoleBinding. RBAC allows names that a key does not, such as `ci:deploy`; those get a derived name.
    pub fn key(namespace: &str, name: &str) -> Result<Key, InvalidName> {
        let derived = || format!("{}-{}", names::slug(name, 40), names::long_hash(&[name]));
        Key::platform(Kind::RoleBinding, namespace, name)
            .or_else(|_| Key::platform(Kind::RoleBinding, namespace, &derived()))
    }
}
