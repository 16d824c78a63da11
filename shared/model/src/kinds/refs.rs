//! Small types that many kinds' fields share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Key, Kind};

/// No further fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Nothing {}

/// Names an object in a namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Ref {
    /// The object's name.
    pub name: String,
    /// Its namespace.
    pub namespace: String,
}

impl Ref {
    /// Whether `typed`, which a user has given as `NAME` or `NAMESPACE/NAME`, matches this reference.
    pub fn is_called(&self, typed: &str) -> bool {
        typed.split_once('/').map_or(typed == self.name, |typed| typed == (&self.namespace, &self.name))
    }

    /// The key of the Cluster that this refers to; `None` if the name is not valid.
    pub fn cluster(&self) -> Option<Key> {
        Key::platform(Kind::Cluster, &self.namespace, &self.name).ok()
    }
}

impl std::fmt::Display for Ref {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl From<&Key> for Ref {
    fn from(key: &Key) -> Self {
        Self { name: key.name().into(), namespace: key.namespace().into() }
    }
}

/// Names an object in the same namespace, or a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LocalRef {
    /// The object's name.
    #[serde(default)]
    pub name: String,
}
