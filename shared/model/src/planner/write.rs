//! The operations that a service may ask of a plane's watcher, and their results.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Key, Version,
    json::{Document, ObjectMutExt, to_value},
    kinds::Ref,
};

/// The text entries of a Secret, which pass between services unchanged. `Debug` prints only their keys.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub BTreeMap<String, String>);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// An operation on one object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    /// Creates the object, unless the name is taken.
    Create(Value),
    /// Applies a JSON merge patch.
    Patch(Version, Value),
    /// Merges these fields into the status.
    Status(Version, Value),
    /// Deletes the object.
    Delete(Version),
    /// Writes nothing, and fails unless a live read shows this version.
    Confirm(Version),
    /// Writes nothing, and fails if a live read shows the object with this uid (or, for `None`, at all).
    ConfirmGone(Option<String>),
    /// Writes the kubeconfig Secret of the AccessRequest with this uid, in that request's namespace.
    Deliver(String, Secret),
    /// Like `Deliver`, into a Secret that only the user in the second field can read.
    DeliverPrivately(String, String, Secret),
    /// Checks whether the Secret of the AccessRequest with this uid exists, without returning its data.
    FindDelivered(String),
    /// Removes the Secret of the AccessRequest with this uid.
    Withdraw(String),
    /// Reads the Secret that a Cluster or ProviderConfig names in its spec, or the credentials for a Delivery's Helm
    /// repository.
    ReadSource,
    /// Reads one part of a Delivery's `spec.content`.
    ReadContent(u32),
    /// Reads the admin credential kept for the Cluster with this uid.
    ReadCredential(String),
    /// Keeps the admin credential for the Cluster with this uid.
    StoreCredential(String, Secret),
    /// Removes the admin credential of the Cluster with this uid.
    DropCredential(String),
}

impl Op {
    /// What it does, as one word for a span's name.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create(_) => "create",
            Self::Patch(..) => "patch",
            Self::Status(..) => "report",
            Self::Delete(_) => "delete",
            Self::Confirm(_) | Self::ConfirmGone(_) => "confirm",
            Self::Deliver(..) | Self::DeliverPrivately(..) => "deliver",
            Self::FindDelivered(_) => "find-secret",
            Self::Withdraw(_) => "withdraw",
            Self::ReadSource | Self::ReadCredential(_) => "read-credential",
            Self::ReadContent(_) => "read-content",
            Self::StoreCredential(..) => "store-credential",
            Self::DropCredential(_) => "drop-credential",
        }
    }

    /// Whether it writes the object itself, as opposed to only checking it or handling a Secret.
    pub fn changes_object(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Patch(..) | Self::Status(..) | Self::Delete(_))
    }
}

/// What to record in the audit log about a write.
#[derive(Clone, Debug, PartialEq)]
pub struct Audit {
    /// What happened, as one lower-case word.
    pub action: &'static str,
    /// The cause.
    pub cause: String,
    /// The cluster that the write concerns, if that cannot be read from the written object.
    pub cluster: Option<Ref>,
}

/// A conditional write.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    /// The object to write.
    pub key: Key,
    /// What to do to it.
    pub op: Op,
    /// What to record in the audit log once the write has succeeded.
    pub audit: Option<Audit>,
    /// The objects whose planners are told, through [`crate::View::refusal`], if the plane rejects this write.
    pub on_behalf_of: Vec<Key>,
}

impl Write {
    /// A write that is not recorded in the audit log.
    pub fn new(key: &Key, op: Op) -> Self {
        Self { key: key.clone(), op, audit: None, on_behalf_of: Vec::new() }
    }

    /// Creates an object from `body`, which need not hold its type or name.
    pub fn create(key: &Key, mut body: Value) -> Self {
        body.set_api_version(&key.kind().api_version());
        body.set_kind(key.kind().name());
        body.set_name(key.name());
        if key.kind().is_namespaced() {
            body.set_namespace(key.namespace());
        }
        Self::new(key, Op::Create(body))
    }

    /// Creates an object of one of Berth's kinds from its spec. The metadata need not hold the name.
    pub fn create_with_spec(key: &Key, metadata: ObjectMeta, spec: &impl Serialize) -> Self {
        Self::create(key, to_value(Document::new(key.kind().api_version(), key.kind().name(), metadata, spec)))
    }

    /// Records the write in the audit log once it has succeeded.
    pub fn audited(self, action: &'static str, cause: impl Into<String>) -> Self {
        Self { audit: Some(Audit { action, cause: cause.into(), cluster: None }), ..self }
    }

    /// Names the cluster in the write's audit entry. It has no effect unless [`Self::audited`] was called first.
    pub fn concerning(mut self, cluster: impl Into<Option<Ref>>) -> Self {
        if let Some(audit) = &mut self.audit {
            audit.cluster = cluster.into();
        }
        self
    }

    /// Tells the planners of these objects if the plane refuses the write.
    pub fn on_behalf_of(self, keys: impl IntoIterator<Item = Key>) -> Self {
        Self { on_behalf_of: keys.into_iter().collect(), ..self }
    }
}

/// The answer to an operation that succeeded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Written {
    /// The object's version after the operation, for the operations that return one.
    pub version: Option<Version>,
    /// The Secret that was read, if it exists.
    pub secret: Option<Secret>,
    /// The name under which a Secret was delivered or found.
    pub name: Option<String>,
}

/// Why an operation failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    /// A precondition failed, because the caller's cache is stale. The newer state will arrive and cause a new plan, so
    /// there is no need to back off.
    #[error("the object has changed")]
    Conflict,
    /// The plane or its watcher rejected the operation. Repeating it unchanged will not help.
    #[error("{0}")]
    Refused(String),
    /// The plane or its watcher was unavailable: it was unreachable, timed out, or returned a transient error such as
    /// HTTP 429 or 5xx. The operation may or may not have been applied.
    #[error("{0}")]
    Away(String),
}
