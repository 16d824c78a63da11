//! Secrets, whose entries are base64 on the wire.

use berth_model::Secret;
use data_encoding::BASE64;
use serde_json::{Map, Value, json};

/// A Secret with this metadata and these entries.
pub fn secret_object(metadata: Value, entries: &Secret) -> Value {
    let data: Map<String, Value> =
        entries.0.iter().map(|(key, text)| (key.clone(), BASE64.encode(text.as_bytes()).into())).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "type": "Opaque", "metadata": metadata, "data": data})
}

/// The entries of a Secret that are text, in UTF-8 or UTF-16.
pub fn secret_entries(object: &Value) -> Secret {
    let text = |value: &Value| berth_model::manifest::decode(&BASE64.decode(value.as_str()?.as_bytes()).ok()?).ok();
    Secret(
        object["data"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(key, value)| Some((key.clone(), text(value)?)))
            .collect(),
    )
}
