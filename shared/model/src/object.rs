//! An object as services cache it, and the writes that can be made from it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Key, Kind, Op, Spec, Status, Time, Verdict, Version, Write, marks};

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

impl<S: Spec> Stored<S> {
    fn parse(json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Bare {
            metadata: Meta,
        }
        if ![Kind::Template, Kind::RoleBinding, Kind::Namespace].contains(&S::KIND) {
            return serde_json::from_slice(json);
        }
        // These have their fields at the top, and no status of Berth's.
        let Bare { mut metadata } = serde_json::from_slice(json)?;
        let status = metadata.annotations.remove(marks::SPACE_STATUS).and_then(|text| serde_json::from_str(&text).ok());
        Ok(Self { metadata, spec: Some(serde_json::from_slice(json)?), status })
    }
}

impl<S: Spec> Object<S> {
    /// Reads an object of the platform plane, as its API server gave it.
    pub fn from_platform(object: &Value) -> serde_json::Result<Self> {
        let text = |field| object["metadata"][field].as_str().unwrap_or_default();
        let key = Key::platform(S::KIND, text("namespace"), text("name")).map_err(serde::de::Error::custom)?;
        Self::parse(key, &serde_json::to_vec(object)?)
    }

    /// Reads an object from its JSON form.
    pub fn parse(key: Key, json: &[u8]) -> serde_json::Result<Self> {
        let Stored::<S> { metadata: mut meta, spec, status } = Stored::parse(json)?;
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
        (status != self.status).then(|| self.set_status(json!(status)))
    }

    /// A namespace has no room for Berth's status, so it is kept in an annotation.
    fn set_status(&self, mut status: Value) -> Write {
        if S::KIND == Kind::Namespace {
            return self.patch(json!({"metadata": {"annotations": {marks::SPACE_STATUS: status.to_string()}}}));
        }
        if [Kind::AccountQuota, Kind::Delivery].contains(&S::KIND) {
            unset_dropped(&mut status, &json!(self.status));
        }
        Write::new(&self.key, Op::Status(self.meta.version(), status))
    }

    /// Like [`Self::report`], keeping the kind's own status fields.
    pub fn say(&self, verdict: &Verdict, now: Time) -> Option<Write> {
        self.report(verdict, self.status.detail.clone(), now)
    }
}

/// Makes a merge patch remove the keys of a map that `old` has and `new` has not.
fn unset_dropped(new: &mut Value, old: &Value) {
    if let (Value::Object(new), Value::Object(old)) = (new, old) {
        old.iter().for_each(|(key, old)| unset_dropped(new.entry(key).or_insert(Value::Null), old));
    }
}
