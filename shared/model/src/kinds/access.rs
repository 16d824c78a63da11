use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Rights};
use crate::{Key, Kind, Time};

/// A grant that was authorized. The access-granter writes it, and the cluster's worker carries it out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessSpec {
    /// The name of the Cluster, in this namespace.
    pub cluster: String,
    /// The Cluster's uid. A later Cluster of the same name inherits nothing.
    pub cluster_uid: String,
    /// The AccessRequest that the token is for or, without a token, the ClusterRequest that the namespace is for.
    pub request: Requester,
    /// The rights of the token to issue.
    pub token: Option<Rights>,
    /// The tenant's own namespace on a Shared cluster. An Access without a token makes it, and removes it when deleted.
    pub home_namespace: Option<String>,
    /// When the worker revokes the grant, whatever else is down.
    pub expires_at: Option<Time>,
}

/// A request in any plane.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Requester {
    /// Its plane.
    pub plane: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its uid.
    pub uid: String,
}

/// What the worker has issued.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Issued {
    /// The Secret beside the request.
    pub secret_name: Option<String>,
    /// The uid of the service account that the token belongs to.
    pub account_uid: Option<String>,
    /// When the token was issued.
    pub issued_at: Option<Time>,
    /// When the token ends, as the cluster decided.
    pub token_expires_at: Option<Time>,
}

impl Access {
    /// The key of the Cluster.
    pub fn cluster_key(&self) -> Option<Key> {
        Key::platform(Kind::Cluster, self.key.namespace(), &self.spec.cluster).ok()
    }

    /// The key of the request that the grant is for.
    pub fn request_key(&self) -> Option<Key> {
        let Requester { plane, namespace, name, .. } = &self.spec.request;
        let kind = if self.spec.token.is_some() { Kind::AccessRequest } else { Kind::ClusterRequest };
        Key::new(&plane.parse().ok()?, kind, namespace, name).ok()
    }
}
