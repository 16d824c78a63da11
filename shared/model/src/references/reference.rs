//! A reference from one object to another.

use crate::{DnsLabel, Key, kinds::Tenant};

/// How an object depends on the one that it refers to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dependency {
    /// The target owns the object. If the target is missing, the object is kept and reported as an orphan.
    Owner,
    /// The object does not work without the target.
    Needs,
    /// The object keeps working without the target.
    Mentions,
}

/// What a reference points to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Whichever object has this name.
    Named(Key),
    /// The object with this name and uid. A later object with the same name does not match.
    Exactly(Key, String),
    /// A ClusterRequest, identified by plane and uid as in a Cluster's finalizer.
    Tenant(Tenant),
}

/// A reference from one object to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// The field, label or annotation that holds it.
    pub field: &'static str,
    /// How the referring object depends on the target.
    pub tie: Dependency,
    /// What it points to.
    pub target: Target,
}

impl Target {
    /// The plane in which the target is looked up.
    pub fn plane(&self) -> &DnsLabel {
        match self {
            Self::Named(key) | Self::Exactly(key, _) => key.plane(),
            Self::Tenant(tenant) => &tenant.plane,
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Named(key) | Self::Exactly(key, _) => write!(f, "{key}")?,
            Self::Tenant(tenant) => write!(f, "ClusterRequest with uid {}", tenant.uid)?,
        }
        if self.plane().is_platform() { Ok(()) } else { write!(f, " in plane {}", self.plane()) }
    }
}
