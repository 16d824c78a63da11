//! For code that handles objects of any kind, such as users' manifests, and so has them as JSON.
//!
//! A test checks these field names against `k8s-openapi`'s.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::to_value;
use crate::Time;

/// A condition of an object of any kind. A field that is absent, or is not text, is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct AnyCondition<'a> {
    /// Its type. It is empty if the object has no such condition.
    pub r#type: &'a str,
    /// `True`, `False` or `Unknown`.
    pub status: &'a str,
    /// The machine-readable reason.
    pub reason: &'a str,
    /// The human-readable message.
    pub message: &'a str,
}

impl AnyCondition<'_> {
    /// Whether its status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// Reads the fields that every Kubernetes object has, without copying the object. A field that is absent, or of the
/// wrong type, reads as `None` or as empty.
pub trait ObjectExt {
    /// Its `apiVersion`.
    fn api_version(&self) -> &str;
    /// Its `kind`. It is empty for an item of a list of a built-in kind, where the API server omits the field.
    fn kind(&self) -> &str;
    /// Its name.
    fn name(&self) -> &str;
    /// Its namespace; empty for a cluster-scoped object.
    fn namespace(&self) -> &str;
    /// Its uid.
    fn uid(&self) -> Option<&str>;
    /// Its resourceVersion.
    fn resource_version(&self) -> Option<&str>;
    /// Its generation.
    fn generation(&self) -> Option<i64>;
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
    fn created(&self) -> Option<Time>;
    /// Its spec as a type. A type that declares only some of the fields is a cheap way to read those.
    fn spec_as<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T>;
    /// Its status as a type.
    fn status_as<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T>;
    /// The condition of one type.
    fn condition(&self, r#type: &str) -> AnyCondition<'_>;
}

impl ObjectExt for Value {
    fn api_version(&self) -> &str {
        self["apiVersion"].as_str().unwrap_or_default()
    }

    fn generation(&self) -> Option<i64> {
        self["metadata"]["generation"].as_i64()
    }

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

    fn spec_as<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        T::deserialize(&self["spec"])
    }

    fn status_as<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        T::deserialize(&self["status"])
    }

    fn condition(&self, r#type: &str) -> AnyCondition<'_> {
        let mut all = self["status"]["conditions"].as_array().into_iter().flatten();
        let found = all.find(|condition| condition["type"] == r#type).unwrap_or(&Value::Null);
        let text = |field| found[field].as_str().unwrap_or_default();
        AnyCondition { r#type: text("type"), status: text("status"), reason: text("reason"), message: text("message") }
    }
}

/// Sets one field of an object of any kind, and leaves all else as it is.
pub trait ObjectMutExt {
    /// Sets its `apiVersion`.
    fn set_api_version(&mut self, value: &str);
    /// Sets its `kind`.
    fn set_kind(&mut self, value: &str);
    /// Sets its name.
    fn set_name(&mut self, value: &str);
    /// Sets its namespace.
    fn set_namespace(&mut self, value: &str);
    /// Sets its uid.
    fn set_uid(&mut self, value: &str);
    /// Sets its resourceVersion.
    fn set_resource_version(&mut self, value: &str);
    /// Sets its generation.
    fn set_generation(&mut self, value: i64);
    /// Sets its creation timestamp.
    fn set_created(&mut self, value: Time);
    /// Sets its deletion timestamp.
    fn set_deleted(&mut self, value: Time);

    /// Adds or replaces a label.
    fn set_label(&mut self, key: &str, value: &str);
    /// Adds or replaces an annotation.
    fn set_annotation(&mut self, key: &str, value: &str);
}

impl ObjectMutExt for Value {
    fn set_api_version(&mut self, value: &str) {
        self["apiVersion"] = value.into();
    }

    fn set_kind(&mut self, value: &str) {
        self["kind"] = value.into();
    }

    fn set_name(&mut self, value: &str) {
        self["metadata"]["name"] = value.into();
    }

    fn set_namespace(&mut self, value: &str) {
        self["metadata"]["namespace"] = value.into();
    }

    fn set_uid(&mut self, value: &str) {
        self["metadata"]["uid"] = value.into();
    }

    fn set_resource_version(&mut self, value: &str) {
        self["metadata"]["resourceVersion"] = value.into();
    }

    fn set_generation(&mut self, value: i64) {
        self["metadata"]["generation"] = value.into();
    }

    fn set_created(&mut self, value: Time) {
        self["metadata"]["creationTimestamp"] = to_value(value);
    }

    fn set_deleted(&mut self, value: Time) {
        self["metadata"]["deletionTimestamp"] = to_value(value);
    }

    fn set_label(&mut self, key: &str, value: &str) {
        self["metadata"]["labels"][key] = value.into();
    }

    fn set_annotation(&mut self, key: &str, value: &str) {
        self["metadata"]["annotations"][key] = value.into();
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::{Deployment, DeploymentCondition, DeploymentSpec, DeploymentStatus};

    use super::*;

    const CREATED: &str = "2026-01-01T00:00:00Z";
    const DELETED: &str = "2026-01-02T00:00:00Z";

    fn metadata() -> ObjectMeta {
        let one = |key: &str, value: &str| Some([(key.into(), value.into())].into());
        ObjectMeta {
            name: Some("a".into()),
            namespace: Some("b".into()),
            uid: Some("c".into()),
            resource_version: Some("d".into()),
            labels: one("label", "e"),
            annotations: one("annotation", "f"),
            generation: Some(7),
            creation_timestamp: serde_json::from_value(CREATED.into()).unwrap(),
            deletion_timestamp: serde_json::from_value(DELETED.into()).unwrap(),
            ..ObjectMeta::default()
        }
    }

    #[test]
    fn no_accessor_reads_a_misspelt_field() {
        let metadata = ObjectMeta { finalizers: Some(vec!["g".into()]), ..metadata() };
        let condition = DeploymentCondition {
            type_: "Available".into(),
            status: "True".into(),
            reason: Some("h".into()),
            message: Some("i".into()),
            ..Default::default()
        };
        let spec = Some(DeploymentSpec { replicas: Some(3), ..Default::default() });
        let status = Some(DeploymentStatus { conditions: Some(vec![condition]), ..Default::default() });
        let typed = Deployment { metadata, spec, status };
        let object = to_value(&typed);
        assert_eq!(
            [object.api_version(), object.kind(), object.name(), object.namespace()],
            ["apps/v1", "Deployment", "a", "b"]
        );
        let optional =
            [object.uid(), object.resource_version(), object.label("label"), object.annotation("annotation")];
        assert_eq!(optional, ["c", "d", "e", "f"].map(Some));
        assert_eq!((object.generation(), object.created()), (Some(7), CREATED.parse().ok()));
        assert!(object.is_deleting() && object.has_finalizers() && object.object_meta() == typed.metadata);
        assert_eq!((object.spec_as().ok(), object.status_as().ok()), (typed.spec, typed.status));
        let available = AnyCondition { r#type: "Available", status: "True", reason: "h", message: "i" };
        assert_eq!((object.condition("Available"), object.condition("Ready")), (available, AnyCondition::default()));
        assert!(!Value::Null.is_deleting() && !Value::Null.has_finalizers());
    }

    #[test]
    fn no_accessor_writes_a_misspelt_field() {
        let mut object = Value::Null;
        object.set_api_version("apps/v1");
        object.set_kind("Deployment");
        object.set_name("a");
        object.set_namespace("b");
        object.set_uid("c");
        object.set_resource_version("d");
        object.set_label("label", "e");
        object.set_annotation("annotation", "f");
        object.set_generation(7);
        object.set_created(CREATED.parse().unwrap());
        object.set_deleted(DELETED.parse().unwrap());
        assert_eq!(object, to_value(Deployment { metadata: metadata(), ..Default::default() }));
    }
}
