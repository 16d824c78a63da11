//! Objects as kiosk's `status.templateManifests` shows them, but without the values of Secrets.

use data_encoding::BASE64;
use serde_json::Value;

use super::{packed, to_yaml};

/// The maximum size of the encoded objects. It is kept small because a status is written and published often.
const MAX_ENCODED_BYTES: usize = 128 << 10;

/// Encodes objects as YAML documents, compressed with gzip, in base64; `None` if the result is too long for a status.
pub fn for_status(objects: impl IntoIterator<Item = Value>) -> Option<String> {
    let document = |mut object: Value| {
        if object["kind"] == "Secret" {
            object
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|name, _| !["data", "stringData"].contains(&&**name)));
        }
        to_yaml(&object)
    };
    let yaml = objects.into_iter().map(document).collect::<Vec<_>>().join("---\n");
    Some(BASE64.encode(&packed::gzip(yaml.as_bytes()))).filter(|text| text.len() <= MAX_ENCODED_BYTES)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_values_of_a_secret_do_not_show() {
        let secret = |value: &str| {
            super::for_status([json!({"kind": "Secret", "data": {"a": value}, "stringData": {"b": value}})])
        };
        assert!(secret("one").is_some() && secret("one") == secret("two"));
    }

    #[test]
    fn a_value_that_is_not_text_is_refused_without_being_quoted() {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"pin": 4711}});
        let error = crate::manifest::Manifest::new(secret).check().unwrap_err();
        assert!(error.contains("pin") && !error.contains("4711"), "{error}");
    }
}
