//! Fuzzes the parser of events. Whatever it accepts must be within the limits, and must parse to the same values in
//! every encoding and format.

#![cfg_attr(fuzzing, no_main)]

use berth_model::manifest::{self, MAX_BYTES, MAX_DEPTH, MAX_NODES, MAX_OBJECTS};
use serde_json::Value;

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

pub(crate) fn check(bytes: &[u8]) {
    let read = manifest::documents(bytes);
    if let Ok(text) = str::from_utf8(bytes) {
        saving_changes_nothing(text, read.as_ref().ok());
        json_is_read_as_json(text, &read);
    }
    let Ok(documents) = read else { return };
    assert!(documents.iter().map(nodes).sum::<usize>() <= MAX_NODES);
    for document in &documents {
        assert!(depth(document) <= MAX_DEPTH);
    }
    documents.iter().filter(|document| document.is_object()).for_each(survives_writing);
    objects_are_fit_to_send(bytes);
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|fields| fields.values()))
}

fn nodes(value: &Value) -> usize {
    1 + children(value).map(nodes).sum::<usize>()
}

fn depth(value: &Value) -> usize {
    usize::from(value.is_array() || value.is_object()) + children(value).map(depth).max().unwrap_or(0)
}

/// Checks that the text parses to the same documents when it is saved as an editor on Windows would: as UTF-16 with a
/// byte order mark, and with CRLF.
fn saving_changes_nothing(text: &str, documents: Option<&Vec<Value>>) {
    // With a NUL, the bytes may be UTF-16 already.
    if !text.contains(['\0', '\r']) {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let saved: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(manifest::documents(&saved).ok().as_ref(), documents);
    }
}

/// Berth parses JSON with its YAML parser. Checks that the result equals serde_json's, except that a duplicate key may
/// be refused.
fn json_is_read_as_json(text: &str, read: &Result<Vec<Value>, String>) {
    let Some(json) = serde_json::from_str(text).ok().filter(|json| (1..=MAX_DEPTH).contains(&depth(json))) else {
        return;
    };
    match read {
        Ok(documents) => assert!(matches!(&documents[..], [document] if is_same(document, &json)), "{documents:?}"),
        Err(refusal) => assert!(refusal.contains("duplicate"), "{refusal}"),
    }
}

/// Compares two values with a small tolerance for numbers, because serde_json does not round a number's last digit
/// exactly.
fn is_same(a: &Value, b: &Value) -> bool {
    let has_same_children = || children(a).zip(children(b)).all(|(a, b)| is_same(a, b));
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && has_same_children(),
        (Value::Object(a), Value::Object(b)) => a.keys().eq(b.keys()) && has_same_children(),
        _ => a == b || a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 1e-12 * a.abs().max(1e-300)),
    }
}

/// Checks that a document parses back unchanged after it is printed as JSON or YAML, so that the output of `berth get`
/// can be published again.
fn survives_writing(document: &Value) {
    for text in [document.to_string(), manifest::to_yaml(document)] {
        // Aliases may have made it too large for an event.
        if text.len() <= MAX_BYTES {
            assert_eq!(manifest::documents(text.as_bytes()), Ok(vec![document.clone()]), "written as {text:?}");
        }
    }
}

fn objects_are_fit_to_send(bytes: &[u8]) {
    let Ok(manifests) = manifest::parse(bytes) else { return };
    assert!((1..=MAX_OBJECTS).contains(&manifests.len()));
    let (locate, lines) = (manifest::locate(bytes), manifest::decode(bytes).unwrap().split('\n').count() as u64);
    for manifest in &manifests {
        let (object, (document, path)) = (&manifest.object, &manifest.place);
        assert!(object.is_object() && object.get("status").is_none(), "{object}");
        for field in ["uid", "resourceVersion", "managedFields"] {
            assert!(object["metadata"].get(field).is_none(), "{object}");
        }
        if manifest.check().is_ok() {
            assert!(![manifest.api_version(), manifest.kind(), manifest.name()].contains(&""), "{object}");
        }
        if let Some((line, column)) = locate(*document, &format!("{path}.kind")) {
            assert!((1..=lines).contains(&line) && column > 0, "line {line}, column {column}");
        }
    }
}
