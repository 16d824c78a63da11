//! Namespaces in a target that the platform plane has forgotten, as a restore leaves those made after the backup.
//!
//! Only a worker reaches a target. So it lists them on the Cluster, and an admin's decision goes back the same way.

use serde::{Deserialize, Serialize};

use super::{Cluster, Tenant};
use crate::{Time, names};

/// A space's or a tenant's namespace that carries Berth's labels, and that no Delivery or Access stands for.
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

/// What a namespace says about the space that it was made for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ForgottenSpace {
    /// The name of its Account; empty if it had none.
    pub account: String,
    /// Its owner label: see [`SpaceRef::owner`](super::SpaceRef::owner).
    pub owner: String,
    /// The space's id, without which no space can own it again. Not every release has recorded that.
    pub id: Option<String>,
}

impl StrayNamespace {
    /// Annotation on a Cluster: its stray namespaces, as JSON.
    pub const LIST: &str = "berth.dev/stray-namespaces";
    /// Prefix of the annotation on a Cluster, ending in a namespace's name, that holds a decision about it.
    pub const DECISION: &str = "namespace.berth.dev/";
    /// The decision to leave a namespace in its cluster, without Berth's labels.
    pub const KEEP: &str = "keep";

    /// The decision to delete this namespace, and no later one of its name.
    pub fn destruction(&self) -> String {
        format!("destroy {}", self.uid)
    }
}

impl Cluster {
    /// The stray namespaces that its worker has found.
    pub fn stray_namespaces(&self) -> Vec<StrayNamespace> {
        serde_json::from_str(self.meta.annotation(StrayNamespace::LIST).unwrap_or_default()).unwrap_or_default()
    }

    /// The decisions that its worker has yet to carry out, each after its namespace's name.
    pub fn namespace_decisions(&self) -> impl Iterator<Item = (&str, &str)> {
        let annotations = self.meta.annotations.iter();
        annotations.filter_map(|(key, decision)| Some((key.strip_prefix(StrayNamespace::DECISION)?, &**decision)))
    }
}

impl Tenant {
    /// How the name of its namespace on a Shared cluster ends. No later request has the same.
    pub fn namespace_suffix(&self) -> String {
        names::long_hash(&[&self.plane, &self.uid])
    }
}
