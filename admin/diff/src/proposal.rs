//! What would become of one manifest in its plane.

use berth_model::{Key, manifest::Manifest};
use serde::Serialize;
use serde_json::Value;

use crate::fields::{self, FieldChange};

/// What the plane would do with a manifest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Create the object.
    Create,
    /// Change some of its fields.
    Change,
    /// Delete it.
    Delete,
    /// Nothing: it is as the manifest says, or is already gone.
    Unchanged,
    /// Refuse the manifest.
    Refused,
}

/// The change to its own object that one manifest would make.
#[derive(Serialize)]
pub struct Proposal {
    /// The object's kind.
    pub kind: String,
    /// Its namespace; empty if it has none.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// What the plane would do.
    pub action: Action,
    /// The fields that would change.
    pub fields: Vec<FieldChange>,
    /// Why it would be refused; empty if it would not.
    pub message: String,
    /// Where the object is stored, if it is of a kind that the services read.
    #[serde(skip)]
    pub(crate) key: Option<Key>,
    /// The new object, or the merge patch for the existing one.
    #[serde(skip)]
    pub(crate) body: Value,
}

impl Proposal {
    pub(crate) fn unchanged(manifest: &Manifest) -> Self {
        Self {
            kind: manifest.kind().into(),
            namespace: manifest.namespace().unwrap_or_default().into(),
            name: manifest.name().into(),
            action: Action::Unchanged,
            fields: Vec::new(),
            message: String::new(),
            key: None,
            body: Value::Null,
        }
    }

    /// Records the difference between the live object, if there is one, and what the plane would store.
    pub(crate) fn compare(&mut self, live: Option<&Value>, stored: &Value) {
        let (old, new) = (live.map(fields::authored), fields::authored(stored));
        self.fields = fields::between(old.as_ref().unwrap_or(&Value::Null), &new);
        (self.action, self.body) = match old {
            None => (Action::Create, new),
            Some(_) if self.fields.is_empty() => (Action::Unchanged, Value::Null),
            Some(old) => (Action::Change, fields::merge_patch(&old, &new)),
        };
    }

    pub(crate) fn refuse(&mut self, cause: impl ToString) {
        (self.action, self.message, self.fields) = (Action::Refused, cause.to_string(), Vec::new());
    }
}
