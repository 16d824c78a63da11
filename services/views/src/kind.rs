//! The three kinds that this API serves.

use berth_kube::Resource;
use berth_model::{
    Kind,
    kinds::{VERSION, VIEWS},
};

/// The `apiVersion` of all three.
pub(crate) fn api_version() -> String {
    format!("{VIEWS}/{VERSION}")
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ViewKind {
    Spaces,
    Accounts,
    Clusters,
}

impl ViewKind {
    pub const ALL: [Self; 3] = [Self::Spaces, Self::Accounts, Self::Clusters];

    /// The name, as in a manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::Spaces => "Space",
            Self::Accounts => "Account",
            Self::Clusters => "ClusterView",
        }
    }

    /// The name in URLs and RBAC rules.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Spaces => "spaces",
            Self::Accounts => "accounts",
            Self::Clusters => "clusterviews",
        }
    }

    /// The kind in the platform plane that it is a view of.
    pub fn stored(self) -> Kind {
        match self {
            Self::Spaces => Kind::Namespace,
            Self::Accounts => Kind::Account,
            Self::Clusters => Kind::Cluster,
        }
    }

    /// The resource of that stored kind.
    pub fn resource(self) -> Resource {
        self.stored().into()
    }
}
