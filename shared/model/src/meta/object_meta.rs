//! An object's `metadata`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::well_known;

/// A point in time. Planners are given the time and never read a clock, so that tests can choose it.
pub type Time = chrono::DateTime<chrono::Utc>;

/// The uid and resourceVersion of an object: the precondition of a write, which fails if either has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    /// Distinguishes the object from an earlier one with the same name.
    pub uid: String,
    /// Changes with every write.
    pub resource_version: String,
}

/// The part of Kubernetes' metadata that Berth reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    /// Distinguishes the object from an earlier one with the same name.
    pub uid: String,
    /// Changes with every write.
    pub resource_version: String,
    /// Rises when the spec changes and when deletion starts.
    pub generation: i64,
    /// When the object was created, to the second.
    pub creation_timestamp: Time,
    /// When its deletion was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<Time>,
    /// Its labels.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Its finalizers.
    pub finalizers: Vec<String>,
}

impl Meta {
    /// One label's value.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// One annotation's value.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Whether a label or an annotation of this name is `"true"`.
    pub fn flag(&self, key: &str) -> bool {
        self.label(key) == Some("true") || self.annotation(key) == Some("true")
    }

    /// The user who created a request. The plane's admission policy has verified the name.
    pub fn requester(&self) -> Option<&str> {
        self.annotation(well_known::REQUESTER).filter(|user| !user.is_empty())
    }

    /// The person who owns a request. It is `None` for a request that the admin created, which belongs to its namespace
    /// and not to one person.
    pub fn owner(&self) -> Option<&str> {
        self.requester().map(well_known::person).filter(|owner| *owner != well_known::ADMIN_USER)
    }

    /// The groups of the user who wrote a request or an approval. The plane's admission policy has verified them.
    pub fn groups(&self) -> Vec<String> {
        self.annotation(well_known::GROUPS).unwrap_or_default().split_terminator('\n').map(Into::into).collect()
    }

    /// Whether the object carries a finalizer.
    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|own| own == finalizer)
    }

    /// Whether the object's deletion was asked for.
    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Whether the operation annotation says to leave the object alone.
    pub fn is_ignored(&self) -> bool {
        self.annotation(well_known::OPERATION) == Some("ignore")
    }

    /// The precondition for a write that is based on this metadata.
    pub fn version(&self) -> Version {
        Version { uid: self.uid.clone(), resource_version: self.resource_version.clone() }
    }

    /// A sort key from oldest to newest. `creationTimestamp` has only whole seconds, so the arrival annotation breaks
    /// ties.
    pub(crate) fn arrival(&self) -> (i64, i64) {
        let tie_breaker = self.annotation(well_known::ARRIVAL).and_then(|micros| micros.parse().ok());
        (self.creation_timestamp.timestamp(), tie_breaker.unwrap_or(i64::MAX))
    }
}
