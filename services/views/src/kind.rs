//! The kinds that this API serves.

use berth_kube::Resource;
use berth_model::{
    Kind,
    kinds::{VERSION, VIEWS},
};

/// The `apiVersion` of every kind that this API serves.
pub(crate) fn api_version() -> String {
    format!("{VIEWS}/{VERSION}")
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ViewKind {
    Spaces,
    Accounts,
    Clusters,
    Quotas,
    Purposes,
}

impl ViewKind {
    pub const ALL: [Self; 5] = [Self::Spaces, Self::Accounts, Self::Clusters, Self::Quotas, Self::Purposes];

    /// The name, as in a manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::Spaces => "Space",
            Self::Accounts => "Account",
            Self::Clusters => "ClusterView",
            Self::Quotas => "QuotaView",
            Self::Purposes => "PurposeView",
        }
    }

    /// The name in URLs and RBAC rules.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Spaces => "spaces",
            Self::Accounts => "accounts",
            Self::Clusters => "clusterviews",
            Self::Quotas => "quotaviews",
            Self::Purposes => "purposeviews",
        }
    }

    /// The kind in the platform plane that it is a view of.
    pub fn stored(self) -> Kind {
        match self {
            Self::Spaces => Kind::Namespace,
            Self::Accounts => Kind::Account,
            Self::Clusters => Kind::Cluster,
            Self::Quotas => Kind::AccountQuota,
            Self::Purposes => Kind::SchedulerConfig,
        }
    }

    /// The API resource of the stored kind, [`Self::stored`].
    pub fn resource(self) -> Resource {
        self.stored().into()
    }
}
