//! Entries of the audit log.

use serde::{Deserialize, Serialize};

use crate::{
    Any, Key, Time,
    kinds::{Ref, Requester},
};

/// Who did what, when and why.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// When.
    pub time: Time,
    /// The service's role.
    pub actor: String,
    /// What it did, as one word.
    pub action: String,
    /// The plane of the object that it wrote.
    pub plane: String,
    /// That object's kind.
    pub kind: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Why.
    pub cause: String,
    /// The cluster that it concerns.
    pub cluster: Option<Ref>,
    /// The request that it concerns, with its user if that is known.
    pub request: Option<Requester>,
}

impl Entry {
    /// The entry for a write, with what the object, as it was before, says about its cluster and request.
    pub fn new(time: Time, actor: String, key: &Key, audit: &crate::Audit, object: Option<&Any>) -> Self {
        let (cluster, request) = match object {
            Some(Any::Cluster(cluster)) => (Some((&cluster.key).into()), None),
            Some(Any::ClusterRequest(request)) => (request.status.detail.cluster.clone(), Some(Requester::of(request))),
            Some(Any::AccessRequest(request)) => (request.spec.cluster_ref.clone(), Some(request.requester())),
            Some(Any::Access(access)) => {
                (access.cluster_key().as_ref().map(Ref::from), Some(access.spec.request.clone()))
            }
            Some(Any::AccessApproval(approval)) => (None, Some(approval.spec.request.clone())),
            _ => (None, None),
        };
        Self {
            time,
            actor,
            action: audit.action.into(),
            plane: key.plane().to_string(),
            kind: key.kind().name().into(),
            namespace: key.namespace().into(),
            name: key.name().into(),
            cause: audit.cause.clone(),
            cluster: audit.cluster.clone().or(cluster),
            request,
        }
    }
}
