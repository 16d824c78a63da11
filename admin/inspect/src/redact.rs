//! Removes from an object what must not be printed.
//!
//! Bundles, Templates, Deliveries and ProviderConfigs embed users' manifests, which may be Secrets, at any depth.

use berth_kube::ObjectExt;
use serde_json::Value;

/// Printed in place of a Secret's value.
pub const HIDDEN: &str = "(hidden)";
/// kubectl's annotation, which repeats the whole object, Secrets included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Removes `managedFields` and kubectl's last applied configuration.
pub fn strip_bookkeeping(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.remove(LAST_APPLIED);
        }
    }
}

/// Replaces each value of each embedded Secret with [`HIDDEN`].
pub(crate) fn hide_secrets(value: &mut Value) {
    each_secret_entry(value, &|entry| *entry = HIDDEN.into());
}

/// Calls `change` on each value of each embedded Secret, and strips that Secret's bookkeeping.
pub fn each_secret_entry(value: &mut Value, change: &impl Fn(&mut Value)) {
    if value.kind() == "Secret" {
        strip_bookkeeping(value);
        for field in ["data", "stringData"] {
            match value.get_mut(field) {
                Some(Value::Object(entries)) => entries.values_mut().for_each(change),
                // In a template, the whole field may be one string in place of a map. That is secret too.
                other => other.into_iter().for_each(change),
            }
        }
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| each_secret_entry(field, change)),
        Value::Array(items) => items.iter_mut().for_each(|item| each_secret_entry(item, change)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_embedded_secret_keeps_a_value() {
        let mut bundle = json!({"spec": {"manifests": [
            {"kind": "Secret", "metadata": {"annotations": {LAST_APPLIED: "hunter2"}}, "data": {"password": "hunter2"}},
            {"kind": "List", "items": [{"kind": "Secret", "stringData": "hunter2"}]},
            {"kind": "ConfigMap", "data": {"colour": "blue"}},
        ]}});
        hide_secrets(&mut bundle);
        let text = bundle.to_string();
        assert!(!text.contains("hunter2") && text.contains("password") && text.contains("blue"), "{text}");
    }
}
