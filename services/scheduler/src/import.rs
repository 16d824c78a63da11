//! Turns OpenControlPlane's operator configuration into a SchedulerConfig.

use berth_model::{
    Kind,
    json::{Document, named, to_value},
    kinds::SchedulerConfigSpec,
    manifest,
};
use serde_json::{Map, Value, json};

/// The result of [`convert`].
#[derive(Debug)]
pub struct Imported {
    /// The SchedulerConfig.
    pub config: Value,
    /// The paths of the settings that were left out, because a SchedulerConfig has no such field. OpenControlPlane
    /// ignores unknown keys; a plane refuses them.
    pub dropped: Vec<String>,
}

/// Converts configuration documents, or ConfigMaps in which each key holds such a document. Later documents override
/// earlier ones.
pub fn convert(documents: Vec<Value>) -> Result<Imported, String> {
    let mut merged = Value::Object(Map::new());
    documents.into_iter().try_for_each(|document| overlay(&mut merged, document))?;
    let mut scheduler = merged
        .as_object_mut()
        .and_then(|sections| sections.remove("scheduler"))
        .ok_or("there is no scheduler: section")?;
    let mut dropped: Vec<String> =
        merged.as_object().into_iter().flat_map(|sections| sections.keys().cloned()).collect();
    if let Some(fields) = scheduler.as_object_mut() {
        fields.retain(|_, value| value != "");
    }
    let spec: SchedulerConfigSpec =
        serde_path_to_error::deserialize(&scheduler).map_err(|error| format!("scheduler.{error}"))?;
    spec.check().map_err(|error| format!("scheduler.{error}"))?;
    keep_known(&mut scheduler, &to_value(spec), "scheduler", &mut dropped);
    let kind = Kind::SchedulerConfig;
    Ok(Imported {
        config: to_value(Document::new(kind.api_version(), kind.name(), named("default"), scheduler)),
        dropped,
    })
}

fn overlay(merged: &mut Value, mut document: Value) -> Result<(), String> {
    match document["kind"].as_str() {
        Some("List") => {
            document["items"].as_array().into_iter().flatten().try_for_each(|item| overlay(merged, item.clone()))
        }
        Some("ConfigMap") => document["data"].take().as_object().into_iter().flatten().try_for_each(|(key, text)| {
            let inner = manifest::documents(text.as_str().unwrap_or_default().as_bytes())
                .map_err(|error| format!("the ConfigMap's key {key}: {error}"))?;
            inner.into_iter().filter(Value::is_object).try_for_each(|document| overlay(merged, document))
        }),
        _ if !document.is_object() => Err("expected a map with a scheduler: section".into()),
        _ => {
            // A later file replaces a purpose whole, and merges into everything else.
            for (purpose, mapping) in document["scheduler"]["purposeMappings"].as_object().into_iter().flatten() {
                if mapping.is_null() {
                    return Err(format!("scheduler.purposeMappings.{purpose}: it needs a template"));
                }
                json_patch::merge(merged, &json!({"scheduler": {"purposeMappings": {purpose: null}}}));
            }
            json_patch::merge(merged, &document);
            Ok(())
        }
    }
}

/// Removes the fields of `given` that `known` lacks, and adds their paths to `dropped`, except for empty lists.
fn keep_known(given: &mut Value, known: &Value, path: &str, dropped: &mut Vec<String>) {
    match given {
        Value::Object(fields) => fields.retain(|name, field| {
            let (path, known) = (format!("{path}.{name}"), known.get(name));
            match known {
                Some(known) => keep_known(field, known, &path, dropped),
                None if field.as_array().is_some_and(Vec::is_empty) => {}
                None => dropped.push(path),
            }
            known.is_some()
        }),
        Value::Array(items) => items
            .iter_mut()
            .enumerate()
            .for_each(|(index, item)| keep_known(item, &known[index], &format!("{path}[{index}]"), dropped)),
        _ => {}
    }
}
