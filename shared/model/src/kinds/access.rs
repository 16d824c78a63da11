use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Oidc, Requester, Rights};
use crate::{Key, Kind, Time, names};

/// A grant that was authorized. The access-granter writes it, and the cluster's worker carries it out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessSpec {
    /// The name of the Cluster, in this namespace.
    pub cluster: String,
    /// The Cluster's uid. A later Cluster of the same name inherits nothing.
    pub cluster_uid: String,
    /// The AccessRequest that it is for or, with neither token nor oidc, the ClusterRequest that the namespace is for.
    pub request: Requester,
    /// The rights of the token to issue.
    pub token: Option<Rights>,
    /// Whether the token lasts until expiresAt, up to a day, in place of an hour.
    #[serde(default)]
    pub lasting_token: bool,
    /// The issuer to trust, and the rights of its users.
    pub oidc: Option<Oidc>,
    /// That issuer's certificate authority, as PEM.
    pub issuer_ca: Option<String>,
    /// The AccessPolicy that allows it; absent for the default policy.
    pub policy: Option<String>,
    /// The tenant's own namespace on a Shared cluster. An Access with neither token nor oidc makes it, and removes it when deleted.
    pub home_namespace: Option<String>,
    /// The space that the grant is confined to.
    pub space: Option<String>,
    /// For a grant in a space that names no member: the Account's status.removals when it was granted. When that count
    /// changes, the token is replaced, since a removed member may hold it.
    pub removals: Option<u32>,
    /// Whether only the user who asked may read the kubeconfig, so that it is not stored beside the request.
    #[serde(default)]
    pub is_private: bool,
    /// When the worker revokes the grant, even if the plane or the bus is down.
    pub expires_at: Option<Time>,
}

/// The namespace, in a cluster, of the grants' service accounts, as in OpenControlPlane.
pub const ACCOUNTS_NAMESPACE: &str = "accessrequests";

impl AccessSpec {
    /// The roles that are made and bound for it.
    pub fn rights(&self) -> Rights {
        self.token.clone().or_else(|| self.oidc.as_ref().map(Oidc::rights)).unwrap_or_default()
    }

    /// The namespace that the grant is confined to, if it is.
    pub fn namespace(&self) -> Option<&str> {
        self.home_namespace.as_deref().or(self.space.as_deref())
    }

    /// Whether this Access only creates a tenant's namespace on a Shared cluster, and grants nothing.
    pub fn is_home(&self) -> bool {
        self.token.is_none() && self.oidc.is_none()
    }
}

/// What the worker has issued.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessStatus {
    /// The Secret beside the request or, for a private grant, in the namespace berth-credentials.
    pub secret_name: Option<String>,
    /// The uid of the service account that the token belongs to.
    pub account_uid: Option<String>,
    /// When the token was issued.
    pub issued_at: Option<Time>,
    /// When the token ends, as the cluster decided.
    pub token_expires_at: Option<Time>,
    /// Whether the cluster was told to trust the issuer.
    #[serde(default)]
    pub is_trusted: bool,
}

impl Access {
    /// The name of the grant's service account in its cluster. It is derived from the Access's uid too, so a later grant
    /// for the same request binds another account, and cannot give a revoked token its rights back.
    pub fn service_account(&self) -> String {
        names::long_hash(&[&self.spec.request.plane, &self.spec.request.uid, &self.meta.uid])
    }

    /// The key of the Cluster.
    pub fn cluster_key(&self) -> Option<Key> {
        Key::platform(Kind::Cluster, self.key.namespace(), &self.spec.cluster).ok()
    }

    /// The key of the request that the grant is for.
    pub fn request_key(&self) -> Option<Key> {
        self.spec.request.key(if self.spec.is_home() { Kind::ClusterRequest } else { Kind::AccessRequest })
    }
}
