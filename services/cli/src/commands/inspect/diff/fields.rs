//! The differences between two states of one object.

use std::{collections::BTreeSet, fmt};

use berth_inspect::redact::{HIDDEN, each_secret_entry, strip_bookkeeping};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::ui;

/// Stands before a Secret's entry while two objects are compared, so that it can be told from any other text.
const SECRET: &str = "\0secret\0";

#[derive(Serialize)]
pub struct Field {
    path: String,
    old: Value,
    new: Value,
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: &Value| ui::cut(&value.to_string(), 160);
        match self {
            Self { path, old: Value::Null, new } => write!(f, "+ {path}: {}", show(new)),
            Self { path, old, new: Value::Null } => write!(f, "- {path}: {}", show(old)),
            Self { path, old, new } => write!(f, "~ {path}: {} → {}", show(old), show(new)),
        }
    }
}

/// The part of an object that its author decides.
pub fn authored(object: &Value) -> Value {
    let mut object = object.clone();
    strip_bookkeeping(&mut object);
    let Some(fields) = object.as_object_mut() else { return json!({}) };
    fields.remove("status");
    if let Some(metadata) = fields.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| ["labels", "annotations", "finalizers", "ownerReferences"].contains(&&**field));
    }
    object
}

/// That a Secret's entry changes is shown, and its value is not.
pub fn between(old: &Value, new: &Value) -> Vec<Field> {
    let [old, new] = [old, new].map(|object| {
        let mut object = object.clone();
        each_secret_entry(&mut object, &|entry| *entry = json!(format!("{SECRET}{entry}")));
        object
            .as_object_mut()
            .into_iter()
            .for_each(|all| all.retain(|field, _| !["apiVersion", "kind"].contains(&&**field)));
        object
    });
    let mut fields = Vec::new();
    compare(String::new(), &old, &new, &mut fields);
    fields
}

fn compare(path: String, old: &Value, new: &Value, into: &mut Vec<Field>) {
    let is_branch = |value: &Value| match value {
        Value::Array(items) => items.iter().any(Value::is_object),
        other => other.is_object() || other.is_null(),
    };
    let before = into.len();
    if old == new {
        return;
    } else if is_branch(old)
        && is_branch(new)
        && !(old.is_object() && new.is_array() || old.is_array() && new.is_object())
    {
        let names: BTreeSet<&String> =
            [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
        for name in names {
            let step = match name.contains(['.', '[']) {
                true => format!("[{name:?}]"),
                false => format!("{}{name}", if path.is_empty() { "" } else { "." }),
            };
            compare(format!("{path}{step}"), &old[name], &new[name], into);
        }
        let length = [old, new].into_iter().filter_map(Value::as_array).map(Vec::len).max();
        (0..length.unwrap_or(0)).for_each(|index| compare(format!("{path}[{index}]"), &old[index], &new[index], into));
        // An empty map can say something, as a ProviderConfig's `local: {}` does.
        if into.len() > before || path.is_empty() || path.starts_with("metadata") {
            return;
        }
    }
    into.push(Field { path, old: hidden(old), new: hidden(new) });
}

fn hidden(value: &Value) -> Value {
    match value {
        Value::String(text) if text.starts_with(SECRET) => json!(HIDDEN),
        Value::Array(items) => items.iter().map(hidden).collect(),
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), hidden(field))).collect(),
        other => other.clone(),
    }
}

/// The merge patch that makes one value of another.
pub fn patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(was), Value::Object(is)) = (old, new) else { return new.clone() };
    let changed = was.keys().chain(is.keys()).filter(|name| old[*name] != new[*name]);
    changed.map(|name| (name.clone(), patch(&old[name], &new[name]))).collect()
}
