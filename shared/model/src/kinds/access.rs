use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Oidc, Requester, Rights};
use crate::{Key, Kind, Time, names};

/// An authorized grant of access to a cluster. The access-granter creates it, and the cluster's worker issues it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessSpec {
    /// The name of the Cluster, in this namespace.
    pub cluster: String,
    /// The Cluster's uid, so that the grant does not apply to a later Cluster with the same name.
    pub cluster_uid: String,
    /// The AccessRequest that this grant is for. If neither token nor oidc is set, it is a ClusterRequest instead.
    pub request: Requester,
    /// The rights of the token to issue.
    pub token: Option<Rights>,
    /// If true, the token is valid until expiresAt, but for at most a day. Otherwise it is valid for up to an hour.
    #[serde(default)]
    pub lasting_token: bool,
    /// The issuer to trust, and the rights of its users.
    pub oidc: Option<Oidc>,
    /// That issuer's certificate authority, as PEM.
    pub issuer_ca: Option<String>,
    /// The AccessPolicy that allows it; absent for the default policy.
    pub policy: Option<String>,
    /// The tenant's namespace on a Shared cluster. An Access with neither token nor oidc creates and deletes it.
    pub home_namespace: Option<String>,
    /// The space that the grant is confined to.
    pub space: Option<String>,
    /// How many times members had been removed from the Account (its status.removals) when access was granted. Set only
    /// if the grant is in a space and its request names no user. The token is replaced when that count changes, because
    /// a member who was removed may still hold it.
    pub removals: Option<u32>,
    /// If true, only the requester may read the kubeconfig, so its Secret is not stored in the request's namespace.
    #[serde(default)]
    pub is_private: bool,
    /// When the worker revokes the grant, even if the plane or the bus is down.
    pub expires_at: Option<Time>,
}

/// The namespace in a target cluster that holds the grants' service accounts. OpenControlPlane uses the same name.
pub const ACCOUNTS_NAMESPACE: &str = "accessrequests";

impl AccessSpec {
    /// The roles that the worker creates and binds for this grant.
    pub fn rights(&self) -> Rights {
        self.token.clone().or_else(|| self.oidc.as_ref().map(Oidc::rights)).unwrap_or_default()
    }

    /// The namespace that the grant is confined to, if it is.
    pub fn namespace(&self) -> Option<&str> {
        self.home_namespace.as_deref().or(self.space.as_deref())
    }

    /// Whether this Access only creates a tenant's own ("home") namespace on a Shared cluster. Such an Access has
    /// neither `token` nor `oidc`, and issues no credential.
    pub fn is_namespace_only(&self) -> bool {
        self.token.is_none() && self.oidc.is_none()
    }
}

/// What the worker has issued.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessStatus {
    /// The kubeconfig Secret's name. It is in the request's namespace, or in berth-credentials for a private grant.
    pub secret_name: Option<String>,
    /// The uid of the service account that the token belongs to.
    pub account_uid: Option<String>,
    /// When the token was issued.
    pub issued_at: Option<Time>,
    /// When the token expires, as reported by the cluster that issued it.
    pub token_expires_at: Option<Time>,
    /// Whether the cluster has been configured to trust the OpenID Connect issuer.
    #[serde(default)]
    pub is_trusted: bool,
}

impl Access {
    /// The name of the grant's service account in its cluster. The hash includes the Access's uid, so a later grant for
    /// the same request uses a different service account. Otherwise the later grant's bindings would give a revoked
    /// token its rights back.
    pub fn service_account(&self) -> String {
        names::long_hash(&[&self.spec.request.plane, &self.spec.request.uid, &self.meta.uid])
    }

    /// The key of the Cluster.
    pub fn cluster_key(&self) -> Option<Key> {
        Key::platform(Kind::Cluster, self.key.namespace(), &self.spec.cluster).ok()
    }

    /// The key of the request that the grant is for.
    pub fn request_key(&self) -> Option<Key> {
        self.spec.request.key(if self.spec.is_namespace_only() { Kind::ClusterRequest } else { Kind::AccessRequest })
    }
}
