//! Reads and writes the data of Secrets. A value is bytes, and nothing here trims it or changes its line endings.

use std::collections::BTreeMap;

use berth_model::{Secret, json::to_value};
use k8s_openapi::{ByteString, api::core::v1 as core, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use crate::deprecated;

/// An Opaque Secret with these entries.
pub fn opaque_secret(namespace: &str, name: &str, entries: &Secret) -> core::Secret {
    core::Secret {
        metadata: ObjectMeta { namespace: Some(namespace.into()), name: Some(name.into()), ..ObjectMeta::default() },
        type_: Some("Opaque".into()),
        data: Some(entries.0.iter().map(|(key, text)| (key.clone(), ByteString(text.clone().into()))).collect()),
        ..core::Secret::default()
    }
}

/// Like [`opaque_secret`], as a manifest with this metadata.
pub fn secret_object(metadata: Value, entries: &Secret) -> Value {
    let mut manifest = to_value(opaque_secret("", "", entries));
    manifest["metadata"] = metadata;
    manifest
}

/// The entries of a Secret's `data` that are valid base64. One bad field does not hide the others.
fn data(object: &Value) -> BTreeMap<String, ByteString> {
    #[derive(Deserialize)]
    struct Entries {
        data: BTreeMap<String, Value>,
    }
    let entries = Entries::deserialize(object).map(|entries| entries.data).unwrap_or_default();
    entries.into_iter().filter_map(|(key, text)| Some((key, Option::deserialize(text).ok()??))).collect()
}

/// The exact bytes that a Secret holds under one key. Use this for a password.
pub fn secret_value(object: &Value, key: &str) -> Option<Vec<u8>> {
    Some(data(object).remove(key)?.0)
}

/// The entries of a Secret that are text. A value in UTF-8 is returned byte for byte. A file that was saved as UTF-16,
/// such as a kubeconfig from PowerShell, is converted. Any other value is left out.
pub fn secret_entries(object: &Value) -> Secret {
    let entry = |(key, ByteString(bytes))| {
        Some((key, String::from_utf8(bytes).map_or_else(|error| deprecated::utf16_file(error.as_bytes()), Some)?))
    };
    Secret(data(object).into_iter().filter_map(entry).collect())
}

#[cfg(test)]
mod tests {
    use data_encoding::BASE64;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_not_normalized_as_if_it_were_a_manifest() {
        for password in ["pa\rss", "pass\r\n", "\u{feff}pass", "pa\n\u{feff}ss", "pass\u{1a}", "p\0a\0", " größe "] {
            let entries = Secret([("password".into(), password.into())].into());
            let object = secret_object(json!({}), &entries);
            assert_eq!(secret_value(&object, "password").unwrap(), password.as_bytes());
            assert_eq!(secret_entries(&object).0["password"], password);
        }
    }

    #[test]
    fn binary_values_stay_whole_and_a_utf16_kubeconfig_still_loads() {
        let utf16: Vec<u8> = "\u{feff}kind: Config\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let object = json!({"data": {"binary": BASE64.encode(b"\xc3\x28\r"), "kubeconfig": BASE64.encode(&utf16)}});
        assert_eq!(secret_value(&object, "binary").unwrap(), b"\xc3\x28\r");
        assert_eq!(secret_value(&object, "kubeconfig").unwrap(), utf16);
        assert_eq!(secret_value(&object, "absent"), None);
        assert_eq!(secret_entries(&object).0, [("kubeconfig".into(), "kind: Config\n".into())].into());
    }
}
