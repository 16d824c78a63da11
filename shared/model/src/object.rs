//! An object as services cache it, and the writes that can be made from it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Key, Op, Spec, Status, Time, Verdict, Version, Write, marks};

/// The part of Kubernetes' metadata that Berth reads.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    /// Tells the object from an earlier one of the same name.
    pub uid: String,
    /// Changes with every write.
    pub resource_version: String,
    /// Rises when the spec changes and when deletion starts.
    pub generation: i64,
    /// When the object was created, to the second.
    pub creation_timestamp: Time,
    /// When its deletion was asked for.
    pub deletion_timestamp: Option<Time>,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
    /// What its deletion waits for.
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
        self.annotation(marks::OPERATION) == Some("ignore")
    }

    /// The state that this metadata describes.
    pub fn version(&self) -> Version {
        Version { uid: self.uid.clone(), resource_version: self.resource_version.clone() }
    }

    /// Sorts objects from the oldest to the newest.
    pub(crate) fn arrival(&self) -> (i64, i64) {
        let within = self.annotation(marks::ARRIVAL).and_then(|micros| micros.parse().ok());
        (self.creation_timestamp.timestamp(), within.unwrap_or(i64::MAX))
    }
}

/// An object of the kind that `S` is the spec of.
#[derive(Clone, Debug, PartialEq)]
pub struct Object<S: Spec> {
    /// Where it lives.
    pub key: Key,
    /// Its metadata.
    pub meta: Meta,
    /// What is wanted; the default if the object has no spec.
    pub spec: S,
    /// What was observed; the default if the object has no status.
    pub status: Status<S::Detail>,
}

#[derive(Deserialize)]
#[serde(bound = "S: Spec")]
struct Stored<S: Spec> {
    metadata: Meta,
    spec: Option<S>,
    status: Option<Status<S::Detail>>,
}

impl<S: Spec> Object<S> {
    /// Reads an object from its JSON form.
    pub fn parse(key: Key, json: &[u8]) -> serde_json::Result<Self> {
        let Stored::<S> { metadata: mut meta, spec, status } = serde_json::from_slice(json)?;
        // Uids enter finalizers and names, and a tenant plane may send anything.
        if meta.uid.parse::<crate::Label>().is_err() {
            return Err(serde::de::Error::custom("metadata.uid is missing or malformed"));
        }
        meta.annotations.remove(crate::manifest::LAST_APPLIED);
        Ok(Self { key, meta, spec: spec.unwrap_or_default(), status: status.unwrap_or_default() })
    }

    /// An object that exists in one process only.
    pub fn local(key: Key, spec: S) -> Self {
        Self { key, meta: Meta::default(), spec, status: Status::default() }
    }

    /// Whether the status describes the present spec.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation == self.meta.generation
    }

    /// A merge patch. Lists are replaced whole, which is safe because the write is conditional.
    pub fn patch(&self, patch: Value) -> Write {
        Write::new(&self.key, Op::Patch(self.meta.version(), patch))
    }

    /// Deletes the object if it is still as it was read.
    pub fn delete(&self) -> Write {
        Write::new(&self.key, Op::Delete(self.meta.version()))
    }

    /// Lets the writes after it happen only if the object is still as it was read.
    pub fn confirm(&self) -> Write {
        Write::new(&self.key, Op::Confirm(self.meta.version()))
    }

    /// The finalizers, with one more unless it is there.
    pub fn finalizers_with(&self, finalizer: &str) -> Vec<String> {
        let added = (!self.meta.has_finalizer(finalizer)).then(|| finalizer.to_owned());
        self.meta.finalizers.iter().cloned().chain(added).collect()
    }

    /// Adds a finalizer; `None` if it is there.
    pub fn add_finalizer(&self, finalizer: &str) -> Option<Write> {
        (!self.meta.has_finalizer(finalizer))
            .then(|| self.patch(json!({"metadata": {"finalizers": self.finalizers_with(finalizer)}})))
    }

    /// Removes a finalizer; `None` if it is not there.
    pub fn remove_finalizer(&self, finalizer: &str) -> Option<Write> {
        let kept: Vec<&String> = self.meta.finalizers.iter().filter(|own| *own != finalizer).collect();
        self.meta.has_finalizer(finalizer).then(|| self.patch(json!({"metadata": {"finalizers": kept}})))
    }

    /// Removes the operation annotation if it asks for one pass, which this is.
    pub fn answer_reconcile(&self) -> Option<Write> {
        (self.meta.annotation(marks::OPERATION) == Some("reconcile"))
            .then(|| self.patch(json!({"metadata": {"annotations": {marks::OPERATION: null}}})))
    }

    /// Writes a verdict and the kind's own status fields; `None` if the status already says that.
    pub fn report(&self, verdict: &Verdict, detail: S::Detail, now: Time) -> Option<Write> {
        let status = self.status.after(verdict, detail, self.meta.generation, now);
        (status != self.status).then(|| Write::new(&self.key, Op::Status(self.meta.version(), json!(status))))
    }

    /// Like [`Self::report`], keeping the kind's own status fields.
    pub fn say(&self, verdict: &Verdict, now: Time) -> Option<Write> {
        self.report(verdict, self.status.detail.clone(), now)
    }
}
