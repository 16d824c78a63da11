//! Turns the model's types into the manifests that are sent to a plane.

use std::collections::BTreeMap;

use berth_model::{Key, Kind, json::Document, kinds::AccessApprovalSpec, names};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::Value;

/// The manifest of the object with this key. The metadata need not hold its name and namespace.
pub fn manifest(key: &Key, metadata: ObjectMeta, spec: impl Serialize) -> anyhow::Result<Value> {
    let (kind, name) = (key.kind(), Some(key.name().into()));
    let metadata = ObjectMeta { name, namespace: kind.is_namespaced().then(|| key.namespace().into()), ..metadata };
    let mut manifest = serde_json::to_value(Document::new(kind.api_version(), kind.name(), metadata, spec))?;
    remove_unset_fields(&mut manifest);
    Ok(manifest)
}

/// A manifest that only names an object, which is enough to delete it.
pub fn name_only(key: &Key) -> anyhow::Result<Value> {
    manifest(key, ObjectMeta::default(), ())
}

/// Metadata with these annotations and nothing else.
pub fn annotated<const N: usize>(annotations: [(&str, &str); N]) -> ObjectMeta {
    let annotations = annotations.map(|(key, value)| (key.to_owned(), value.to_owned()));
    ObjectMeta { annotations: Some(BTreeMap::from(annotations)), ..ObjectMeta::default() }
}

/// The key and manifest of an AccessApproval. Its name is derived from the approver, the request and the digest, so
/// that a user's second decision replaces their first, and is not counted beside it.
pub fn approval(spec: &AccessApprovalSpec, metadata: ObjectMeta) -> anyhow::Result<(Key, Value)> {
    let hash = names::long_hash(&[&spec.request.plane, &spec.request.uid, &spec.digest, &spec.approver]);
    let key = Key::platform(Kind::AccessApproval, "", &format!("{}-{hash}", names::slug(&spec.request.name, 40)))?;
    let manifest = manifest(&key, metadata, spec)?;
    Ok((key, manifest))
}

/// The model's types write an unset field as `null` or `[]`. Server-side apply refuses `null`, and for `[]` it would
/// make this client the field's manager.
fn remove_unset_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty));
            fields.values_mut().for_each(remove_unset_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_unset_fields),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use berth_model::kinds::{AccessRequestSpec, Requester, Rights, Ruling};
    use serde_json::json;

    use super::*;

    #[test]
    fn unset_fields_are_left_out_and_an_empty_token_stays() {
        let key = Key::platform(Kind::AccessRequest, "shop", "a").unwrap();
        let spec = AccessRequestSpec { token: Some(Rights::default()), ..AccessRequestSpec::default() };
        let expected = json!({
            "apiVersion": "clusters.openmcp.cloud/v1alpha1", "kind": "AccessRequest",
            "metadata": {"name": "a", "namespace": "shop", "annotations": {"b": "c"}}, "spec": {"token": {}},
        });
        assert_eq!(manifest(&key, annotated([("b", "c")]), spec).unwrap(), expected);
        assert_eq!(name_only(&key).unwrap().get("spec"), None);
    }

    #[test]
    fn a_second_decision_replaces_only_the_same_users_first() {
        let key = |approver: &str, decision| {
            let request = Requester { name: "debug".into(), uid: "1".into(), ..Requester::default() };
            let spec = AccessApprovalSpec { request, approver: approver.into(), decision, ..Default::default() };
            approval(&spec, ObjectMeta::default()).unwrap().0
        };
        assert_eq!(key("ann", Ruling::Approve), key("ann", Ruling::Deny));
        assert_ne!(key("ann", Ruling::Approve), key("bob", Ruling::Approve));
    }
}
