//! Converts between typed objects and JSON.
//!
//! Berth builds and reads objects as Rust types, in which a misspelt field does not compile. An object is JSON only
//! while it passes through code that handles every kind alike, or when it is a user's own manifest or a patch.

mod any_kind;

pub use any_kind::{AnyCondition, ObjectExt, ObjectMutExt};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A typed value as JSON.
///
/// # Panics
///
/// If it has a map whose keys cannot be written as strings. No type of Berth's or of `k8s-openapi`'s has one.
pub fn to_value(typed: impl Serialize) -> Value {
    serde_json::to_value(typed).expect("a map's keys are strings")
}

/// A typed value as JSON text, with its keys sorted.
///
/// Digests of this text are stored, so its form must not change. It does not depend on the order of a type's fields,
/// unlike the text from `serde_json::to_string`.
pub fn to_text(typed: impl Serialize) -> String {
    to_value(typed).to_string()
}

/// A whole object of a kind for which `k8s-openapi` has no type.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Document<Spec, Status = ()> {
    /// Its group and version.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its metadata.
    pub metadata: ObjectMeta,
    /// The desired state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<Spec>,
    /// The observed state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

impl<Spec> Document<Spec> {
    /// An object with no status.
    pub fn new(api_version: impl Into<String>, kind: &str, metadata: ObjectMeta, spec: Spec) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), metadata, spec: Some(spec), status: None }
    }

    /// Adds a status.
    pub fn with_status<Status>(self, status: Status) -> Document<Spec, Status> {
        let Self { api_version, kind, metadata, spec, .. } = self;
        Document { api_version, kind, metadata, spec, status: Some(status) }
    }
}

impl Document<()> {
    /// An object with neither a spec nor a status.
    pub fn metadata_only(api_version: impl Into<String>, kind: &str, metadata: ObjectMeta) -> Self {
        Self { spec: None, ..Self::new(api_version, kind, metadata, ()) }
    }
}

/// Metadata with a name and nothing else.
pub fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }
}

/// Converts a time to the type that `ObjectMeta` uses, in whole seconds; `None` if it is out of that type's range.
pub fn api_time(time: crate::Time) -> Option<Time> {
    Timestamp::from_second(time.timestamp()).ok().map(Time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_that_digests_are_made_of_has_sorted_keys() {
        let document = Document::new("v1", "Kind", named("a"), crate::kinds::Ref::default()).with_status(1);
        let text =
            r#"{"apiVersion":"v1","kind":"Kind","metadata":{"name":"a"},"spec":{"name":"","namespace":""},"status":1}"#;
        assert_eq!(to_text(document), text);
        #[derive(Serialize)]
        struct Unsorted {
            b: u8,
            a: u8,
        }
        assert_eq!(to_text(Unsorted { b: 1, a: 2 }), r#"{"a":2,"b":1}"#);
    }
}
