//! Namespaces in a target cluster that the platform plane has no record of. Restoring the plane from a backup leaves
//! these behind, if they were created after the backup.
//!
//! Only a worker can connect to a target. So the worker lists the namespaces in an annotation on the Cluster, and an
//! admin answers with another annotation that says whether to keep or delete each one.

use serde::{Deserialize, Serialize};

use super::{Cluster, Tenant};
use crate::{Time, names};

/// A space's or a tenant's namespace that has Berth's labels, but no Delivery or Access that manages it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StrayNamespace {
    /// Its name.
    pub name: String,
    /// Its uid in its cluster.
    pub uid: String,
    /// When it was made.
    pub created: Option<Time>,
    /// The space that it was made for; `None` for a request's namespace on a Shared cluster.
    pub space: Option<ForgottenSpace>,
}

/// The space that a stray namespace was created for, as far as the namespace's own metadata records it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ForgottenSpace {
    /// The name of its Account; empty if it had none.
    pub account: String,
    /// Its owner label: see [`SpaceRef::owner`](super::SpaceRef::owner).
    pub owner: String,
    /// The space's id, which a new space needs in order to adopt the namespace. Some releases did not record it.
    pub id: Option<String>,
}

impl StrayNamespace {
    /// Annotation on a Cluster: its stray namespaces, as JSON.
    pub const LIST: &str = "berth.dev/stray-namespaces";
    /// Prefix of the annotation on a Cluster, ending in a namespace's name, that holds a decision about it.
    pub const DECISION: &str = "namespace.berth.dev/";
    /// The annotation value that asks to keep a namespace in its cluster, and to remove Berth's labels from it.
    pub const KEEP: &str = "keep";

    /// The annotation value that asks to delete this namespace. It includes the uid, so that it cannot apply to a later
    /// namespace with the same name.
    pub fn deletion_annotation(&self) -> String {
        format!("destroy {}", self.uid)
    }
}

impl Cluster {
    /// The stray namespaces that its worker has found.
    pub fn stray_namespaces(&self) -> Vec<StrayNamespace> {
        serde_json::from_str(self.meta.annotation(StrayNamespace::LIST).unwrap_or_default()).unwrap_or_default()
    }

    /// The decisions that its worker has yet to carry out, as pairs of namespace name and decision.
    pub fn namespace_decisions(&self) -> impl Iterator<Item = (&str, &str)> {
        let annotations = self.meta.annotations.iter();
        annotations.filter_map(|(key, decision)| Some((key.strip_prefix(StrayNamespace::DECISION)?, &**decision)))
    }
}

impl Tenant {
    /// The suffix of the name of its namespace on a Shared cluster. It is a hash of the plane and the uid, so a later
    /// request gets a different one.
    pub fn namespace_suffix(&self) -> String {
        names::long_hash(&[&self.plane, &self.uid])
    }
}
