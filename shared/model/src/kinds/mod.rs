//! The kinds that travel as state. Their doc comments become the descriptions in the CRDs.

mod access;
mod access_policy;
mod access_request;
mod account;
mod account_quota;
mod cluster;
mod cluster_request;
mod delivery;
mod presence;
mod provider_config;
mod scheduler_config;
mod space;
mod template;

use std::{fmt::Debug, sync::Arc};

pub use access::*;
pub use access_policy::*;
pub use access_request::*;
pub use account::*;
pub use account_quota::*;
pub use cluster::*;
pub use cluster_request::*;
pub use delivery::*;
pub use presence::*;
pub use provider_config::*;
pub use scheduler_config::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use space::*;
pub use template::*;

use crate::{Key, Meta, Object};

const OPENMCP: &str = "clusters.openmcp.cloud";
const BERTH: &str = "berth.dev";
/// The API group of kiosk's stored kinds.
pub const KIOSK: &str = "config.kiosk.sh";
/// The API group that the service views serves.
pub const VIEWS: &str = "tenancy.kiosk.sh";
/// The API group of roles and bindings.
pub const RBAC: &str = "rbac.authorization.k8s.io";
/// The one version in which every kind is served, except Kubernetes' own.
pub const VERSION: &str = "v1alpha1";

/// The spec of a kind, which stands for the kind in types.
pub trait Spec: Clone + Debug + Default + PartialEq + DeserializeOwned {
    /// The status fields of this kind alone.
    type Detail: Clone + Debug + Default + PartialEq + Serialize + DeserializeOwned;
    /// The kind.
    const KIND: Kind;
    /// The object, if it is of this kind.
    fn of(any: &Any) -> Option<&Arc<Object<Self>>>;
}

/// Names a kind's objects after the kind, unless another name is given.
macro_rules! alias {
    ($spec:ty, $kind:ident, $alias:ident) => {
        alias!($spec, $alias);
    };
    ($spec:ty, $alias:ident) => {
        #[doc = concat!("An object whose spec is a [`", stringify!($spec), "`].")]
        pub type $alias = Object<$spec>;
    };
}

macro_rules! kinds {
    ($($kind:ident $(as $alias:ident)? ($spec:ty, $detail:ty) = $group:expr, $plural:literal, namespaced: $namespaced:literal;)*) => {
        /// A kind of object.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Kind {
            $(#[doc = concat!("See [`", stringify!($spec), "`].")] $kind,)*
        }

        /// An object of any kind.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Any {
            $(#[doc = concat!("See [`", stringify!($spec), "`].")] $kind(Arc<Object<$spec>>),)*
        }

        $(
            alias!($spec, $kind $(, $alias)?);

            impl Spec for $spec {
                type Detail = $detail;
                const KIND: Kind = Kind::$kind;

                fn of(any: &Any) -> Option<&Arc<Object<Self>>> {
                    if let Any::$kind(object) = any { Some(object) } else { None }
                }
            }
        )*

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
        }

        impl Any {
            /// Reads an object of the key's kind from its JSON form.
            pub fn parse(key: Key, json: &[u8]) -> serde_json::Result<Self> {
                match key.kind() { $(Kind::$kind => Object::parse(key, json).map(Arc::new).map(Self::$kind),)* }
            }

            /// Where the object lives.
            pub fn key(&self) -> &Key {
                match self { $(Self::$kind(object) => &object.key,)* }
            }

            /// Its metadata.
            pub fn meta(&self) -> &Meta {
                match self { $(Self::$kind(object) => &object.meta,)* }
            }
        }
    };
}

kinds! {
    ClusterRequest(ClusterRequestSpec, Assignment) = OPENMCP, "clusterrequests", namespaced: true;
    AccessRequest(AccessRequestSpec, Delivered) = OPENMCP, "accessrequests", namespaced: true;
    Cluster(ClusterSpec, Endpoints) = OPENMCP, "clusters", namespaced: true;
    ClusterProfile(ClusterProfileSpec, Nothing) = OPENMCP, "clusterprofiles", namespaced: false;
    SchedulerConfig(SchedulerConfigSpec, Books) = BERTH, "schedulerconfigs", namespaced: false;
    ProviderConfig(ProviderConfigSpec, Nothing) = BERTH, "providerconfigs", namespaced: false;
    Access(AccessSpec, Issued) = BERTH, "accesses", namespaced: true;
    AccessPolicy(AccessPolicySpec, Nothing) = BERTH, "accesspolicies", namespaced: false;
    AccessApproval(AccessApprovalSpec, Nothing) = BERTH, "accessapprovals", namespaced: false;
    Account(AccountSpec, Holdings) = KIOSK, "accounts", namespaced: false;
    AccountQuota(AccountQuotaSpec, Split) = KIOSK, "accountquotas", namespaced: false;
    Template as ObjectTemplate(TemplateSpec, Nothing) = KIOSK, "templates", namespaced: false;
    TemplateInstance(TemplateInstanceSpec, Deployment) = KIOSK, "templateinstances", namespaced: true;
    Bundle(BundleSpec, Spread) = BERTH, "bundles", namespaced: false;
    Delivery(DeliverySpec, Receipt) = BERTH, "deliveries", namespaced: true;
    Namespace as Space(SpaceSpec, Opening) = "", "namespaces", namespaced: false;
    RoleBinding as MemberBinding(MemberBindingSpec, Nothing) = RBAC, "rolebindings", namespaced: true;
    Plane(PlaneSpec, Nothing) = BERTH, "planes", namespaced: false;
    Worker(WorkerSpec, Nothing) = BERTH, "workers", namespaced: false;
}

impl Kind {
    /// The kinds that a plane stores.
    pub fn stored_in(plane: &crate::Label) -> &'static [Self] {
        use Kind::*;
        if plane.is_platform() {
            &[
                ClusterRequest,
                AccessRequest,
                Cluster,
                ClusterProfile,
                SchedulerConfig,
                ProviderConfig,
                Access,
                AccessPolicy,
                AccessApproval,
                Account,
                AccountQuota,
                Template,
                TemplateInstance,
                Bundle,
                Delivery,
                Namespace,
                RoleBinding,
            ]
        } else {
            &[ClusterRequest, AccessRequest]
        }
    }

    /// The `apiVersion` of its manifests.
    pub fn api_version(self) -> String {
        match self.group() {
            "" => "v1".into(),
            RBAC => format!("{RBAC}/v1"),
            group => format!("{group}/{VERSION}"),
        }
    }

    /// The label selector for those of its objects that Berth manages; empty if it needs none.
    pub fn selector(self) -> &'static str {
        if self == Self::RoleBinding { MemberBindingSpec::NAME } else { "" }
    }

    /// Finds a kind by its name, in any case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }
}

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
    /// Whether a user who typed `NAME` or `NAMESPACE/NAME` means this.
    pub fn is_called(&self, typed: &str) -> bool {
        typed.split_once('/').map_or(typed == self.name, |typed| typed == (&self.namespace, &self.name))
    }

    /// The Cluster that this names; `None` if no object can have that name.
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

/// The phases of both kinds of request.
pub mod phase {
    /// Not decided, or not served yet.
    pub const PENDING: &str = "Pending";
    /// A ClusterRequest is assigned; an AccessRequest's kubeconfig works.
    pub const GRANTED: &str = "Granted";
    /// Not allowed.
    pub const DENIED: &str = "Denied";
}
