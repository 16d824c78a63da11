//! For code that handles objects of any kind, such as users' manifests, and so has them as JSON.

use berth_model::Time;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Preconditions};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Api, Error, Path};

/// Reads the fields that every Kubernetes object has, without copying the object. A field that is absent, or of the
/// wrong type, reads as `None` or as empty.
pub trait ObjectExt {
    /// Its `kind`. The items of a list of one of Kubernetes' own kinds have none.
    fn kind(&self) -> &str;
    /// Its name.
    fn name(&self) -> &str;
    /// Its namespace; empty for a cluster-scoped object.
    fn namespace(&self) -> &str;
    /// Its uid.
    fn uid(&self) -> Option<&str>;
    /// Its resourceVersion.
    fn resource_version(&self) -> Option<&str>;
    /// One label's value.
    fn label(&self, key: &str) -> Option<&str>;
    /// One annotation's value.
    fn annotation(&self, key: &str) -> Option<&str>;
    /// Whether it has a deletion timestamp.
    fn is_deleting(&self) -> bool;
    /// Whether it has any finalizer.
    fn has_finalizers(&self) -> bool;
    /// A copy of all its metadata.
    fn object_meta(&self) -> ObjectMeta;
    /// When it was created.
    fn created(&self) -> Option<Time> {
        Time::from_timestamp(self.object_meta().creation_timestamp?.0.as_second(), 0)
    }
}

impl ObjectExt for Value {
    fn kind(&self) -> &str {
        self["kind"].as_str().unwrap_or_default()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].as_str().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].as_str().unwrap_or_default()
    }

    fn uid(&self) -> Option<&str> {
        self["metadata"]["uid"].as_str()
    }

    fn resource_version(&self) -> Option<&str> {
        self["metadata"]["resourceVersion"].as_str()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn is_deleting(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    fn has_finalizers(&self) -> bool {
        !self["metadata"]["finalizers"][0].is_null()
    }

    fn object_meta(&self) -> ObjectMeta {
        ObjectMeta::deserialize(&self["metadata"]).unwrap_or_default()
    }

    fn created(&self) -> Option<Time> {
        Time::deserialize(&self["metadata"]["creationTimestamp"]).ok()
    }
}

/// Sets one label or annotation of an object of any kind, and leaves all else as it is.
pub trait ObjectMutExt {
    /// Adds or replaces a label.
    fn set_label(&mut self, key: &str, value: &str);
    /// Adds or replaces an annotation.
    fn set_annotation(&mut self, key: &str, value: &str);
}

impl ObjectMutExt for Value {
    fn set_label(&mut self, key: &str, value: &str) {
        self["metadata"]["labels"][key] = value.into();
    }

    fn set_annotation(&mut self, key: &str, value: &str) {
        self["metadata"]["annotations"][key] = value.into();
    }
}

impl Api {
    /// Deletes an object if it meets the preconditions. Returns whether there was one.
    pub async fn delete_if(&self, path: &Path, preconditions: Preconditions) -> Result<bool, Error> {
        self.delete(path, json!(preconditions)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_accessor_reads_a_misspelt_field() {
        let one = |key: &str, value: &str| Some([(key.into(), value.into())].into());
        let metadata = ObjectMeta {
            name: Some("a".into()),
            namespace: Some("b".into()),
            uid: Some("c".into()),
            resource_version: Some("d".into()),
            labels: one("label", "e"),
            annotations: one("annotation", "f"),
            finalizers: Some(vec!["g".into()]),
            deletion_timestamp: Some(serde_json::from_str(r#""2026-01-01T00:00:00Z""#).unwrap()),
            ..ObjectMeta::default()
        };
        let object = json!(k8s_openapi::api::core::v1::Secret { metadata: metadata.clone(), ..Default::default() });
        assert_eq!([object.kind(), object.name(), object.namespace()], ["Secret", "a", "b"]);
        let optional =
            [object.uid(), object.resource_version(), object.label("label"), object.annotation("annotation")];
        assert_eq!(optional, ["c", "d", "e", "f"].map(Some));
        assert!(object.is_deleting() && object.has_finalizers() && object.object_meta() == metadata);
        assert!(!Value::Null.is_deleting() && !Value::Null.has_finalizers());
        let mut bare = Value::Null;
        bare.set_label("label", "e");
        bare.set_annotation("annotation", "f");
        assert_eq!(
            (bare.object_meta().labels, bare.object_meta().annotations),
            (metadata.labels, metadata.annotations)
        );
    }
}
