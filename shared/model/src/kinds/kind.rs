//! Each kind's name, API group and scope.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

const OPENMCP: &str = "clusters.openmcp.cloud";
const BERTH: &str = "berth.dev";
/// The API group of kiosk's stored kinds.
pub const KIOSK: &str = "config.kiosk.sh";
/// The aggregated API group that the views service serves.
pub const VIEWS: &str = "tenancy.kiosk.sh";
/// The API group of roles and bindings.
pub const RBAC: &str = "rbac.authorization.k8s.io";
/// The one version in which every kind is served, except Kubernetes' own.
pub const VERSION: &str = "v1alpha1";
/// The name of the RoleBinding for a space's members, and the key of the label that it carries.
pub(super) const MEMBER_BINDING: &str = "berth-space-members";

/// Which planes store a kind's objects.
#[derive(PartialEq)]
enum StoredIn {
    /// The platform plane and each tenant plane.
    EveryPlane,
    Platform,
    /// Its objects exist only on the bus and in caches.
    NoPlane,
}

macro_rules! define_kind {
    ($($kind:ident $(as $alias:ident)? ($spec:ty, $detail:ty) {
        group: $group:expr, plural: $plural:literal, namespaced: $namespaced:literal, stored_in: $stored_in:ident,
        $($rest:tt)*
    })*) => {
        /// A kind of object.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Kind {
            $(#[doc = concat!("See [`super::", stringify!($spec), "`].")] $kind,)*
        }

        impl Kind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// The name, as in a manifest.
            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => stringify!($kind),)* }
            }

            /// The API group.
            pub fn group(self) -> &'static str {
                match self { $(Self::$kind => $group,)* }
            }

            /// The name in URLs and RBAC rules.
            pub fn plural(self) -> &'static str {
                match self { $(Self::$kind => $plural,)* }
            }

            /// Whether its objects live in a namespace.
            pub fn is_namespaced(self) -> bool {
                match self { $(Self::$kind => $namespaced,)* }
            }

            fn storage(self) -> StoredIn {
                match self { $(Self::$kind => StoredIn::$stored_in,)* }
            }
        }
    };
}

with_all_kinds!(define_kind);

impl Kind {
    /// The kinds that a plane stores.
    pub fn stored_in(plane: &crate::DnsLabel) -> &'static [Self] {
        fn kinds(places: &[StoredIn]) -> Vec<Kind> {
            Kind::ALL.iter().copied().filter(|kind| places.contains(&kind.storage())).collect()
        }
        static IN_PLATFORM: LazyLock<Vec<Kind>> = LazyLock::new(|| kinds(&[StoredIn::EveryPlane, StoredIn::Platform]));
        static IN_TENANT_PLANE: LazyLock<Vec<Kind>> = LazyLock::new(|| kinds(&[StoredIn::EveryPlane]));
        if plane.is_platform() { &IN_PLATFORM } else { &IN_TENANT_PLANE }
    }

    /// The `apiVersion` of its manifests.
    pub fn api_version(self) -> String {
        match self.group() {
            "" => "v1".into(),
            RBAC => format!("{RBAC}/v1"),
            group => format!("{group}/{VERSION}"),
        }
    }

    /// The label selector that matches the objects of this kind that Berth manages; empty if no selector is needed.
    pub fn selector(self) -> &'static str {
        if self == Self::RoleBinding { MEMBER_BINDING } else { "" }
    }

    /// Finds a kind by its name, ignoring case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }
}
