//! The differences between two states of one object, field by field. The object is a user's, and of any kind.

use std::collections::BTreeSet;

use berth_inspect::redact::{HIDDEN, each_secret_entry, strip_bookkeeping};
use serde::Serialize;
use serde_json::{Map, Value};

/// Put before each of a Secret's values while two objects are compared, so that they can be hidden afterwards.
const SECRET_MARKER: &str = "\0secret\0";

/// One field that would change.
#[derive(Debug, Serialize)]
pub struct FieldChange {
    /// Where it is, as in `spec.profiles[0].name`.
    pub path: String,
    /// Its value now; null if it would be added.
    pub old: Value,
    /// Its value afterwards; null if it would be removed.
    pub new: Value,
}

/// The part of an object that its author decides: no status, and none of the metadata that the API server sets.
pub(crate) fn authored(object: &Value) -> Value {
    let mut object = object.clone();
    strip_bookkeeping(&mut object);
    let Some(fields) = object.as_object_mut() else { return Map::new().into() };
    fields.remove("status");
    if let Some(metadata) = fields.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| ["labels", "annotations", "finalizers", "ownerReferences"].contains(&&**field));
    }
    object
}

/// The fields that differ. For a Secret's entry, it shows that the value changes, and hides both values.
pub(crate) fn between(old: &Value, new: &Value) -> Vec<FieldChange> {
    let [old, new] = [old, new].map(|object| {
        let mut object = object.clone();
        each_secret_entry(&mut object, &|entry| *entry = format!("{SECRET_MARKER}{entry}").into());
        if let Some(fields) = object.as_object_mut() {
            fields.retain(|field, _| !["apiVersion", "kind"].contains(&&**field));
        }
        object
    });
    let mut changes = Vec::new();
    compare(String::new(), &old, &new, &mut changes);
    changes
}

fn compare(path: String, old: &Value, new: &Value, changes: &mut Vec<FieldChange>) {
    if old == new {
        return;
    }
    if can_descend(old, new) {
        let found_before = changes.len();
        let names: BTreeSet<&String> =
            [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
        for name in names {
            let step = match name.contains(['.', '[']) {
                true => format!("[{name:?}]"),
                false => format!("{}{name}", if path.is_empty() { "" } else { "." }),
            };
            compare(format!("{path}{step}"), &old[name], &new[name], changes);
        }
        let length = [old, new].into_iter().filter_map(Value::as_array).map(Vec::len).max();
        for index in 0..length.unwrap_or(0) {
            compare(format!("{path}[{index}]"), &old[index], &new[index], changes);
        }
        // If no nested field differs, the change is that an empty map was added or removed. That can matter, as
        // `local: {}` selects a ProviderConfig's driver, so it is reported everywhere except in the metadata.
        if changes.len() > found_before || path.is_empty() || path.starts_with("metadata") {
            return;
        }
    }
    changes.push(FieldChange { path, old: hide_secrets(old), new: hide_secrets(new) });
}

/// Whether two values are compared part by part. A list of plain values is shown whole, which is easier to read.
fn can_descend(old: &Value, new: &Value) -> bool {
    let has_parts = |value: &Value| match value {
        Value::Array(items) => items.iter().any(Value::is_object),
        other => other.is_object() || other.is_null(),
    };
    let changes_type = old.is_object() && new.is_array() || old.is_array() && new.is_object();
    has_parts(old) && has_parts(new) && !changes_type
}

fn hide_secrets(value: &Value) -> Value {
    match value {
        Value::String(text) if text.starts_with(SECRET_MARKER) => HIDDEN.into(),
        Value::Array(items) => items.iter().map(hide_secrets).collect(),
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), hide_secrets(field))).collect(),
        other => other.clone(),
    }
}

/// The JSON merge patch that turns `old` into `new`.
pub(crate) fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old_fields), Value::Object(new_fields)) = (old, new) else { return new.clone() };
    let changed = old_fields.keys().chain(new_fields.keys()).filter(|name| old[*name] != new[*name]);
    changed.map(|name| (name.clone(), merge_patch(&old[name], &new[name]))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_changed_secret_is_shown_without_its_values() {
        let secret = |password: &str| json!({"kind": "Secret", "data": {"password": password, "user": "YQ=="}});
        let changes = between(&secret("b2xk"), &secret("bmV3"));
        assert_eq!(json!(changes), json!([{"path": "data.password", "old": HIDDEN, "new": HIDDEN}]));
    }

    #[test]
    fn an_empty_map_is_a_change_except_in_the_metadata() {
        let new = json!({"metadata": {"labels": {}}, "spec": {"local": {}}});
        let changes = between(&json!({"metadata": {}, "spec": {}}), &new);
        assert_eq!(json!(changes), json!([{"path": "spec.local", "old": null, "new": {}}]));
    }
}
