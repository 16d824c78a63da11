//! Reads users' manifests: YAML or JSON, typed by hand or exported from a cluster.

mod confine;
mod limits;
mod locate;
pub mod packed;
mod secrets;
mod text;

pub use confine::confine;
pub use limits::{MAX_ADDED, MAX_BUNDLE_BYTES, MAX_BYTES, MAX_DEPTH, MAX_NODES, MAX_OBJECTS, check_size};
pub use locate::locate;
pub use secrets::for_status;
use serde_json::Value;
pub use text::{decode, to_json, to_yaml};

#[allow(deprecated)]
pub use crate::deprecated::weighed_documents;
use crate::{deprecated, json::ObjectExt, well_known};

/// The annotation in which `kubectl apply` keeps what it last sent.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const SERVER_FIELDS: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// One object of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    /// The object, without the fields that a server had filled in.
    pub object: Value,
    /// The uid that the object had, if it was exported from a plane.
    pub uid: Option<String>,
    /// Where it is in its file, for [`locate`]: its document's index among the non-empty documents, and its path within
    /// that document.
    pub place: (usize, String),
}

impl Manifest {
    /// A manifest for an object that did not come from a file.
    pub fn new(object: Value) -> Self {
        Self::at(object, (0, String::new()))
    }

    /// Drops what a server or Berth has filled in, so that an exported object can be applied again.
    fn at(mut object: Value, place: (usize, String)) -> Self {
        let uid = object.uid().map(str::to_owned);
        if let Some(fields) = object.as_object_mut() {
            fields.remove("status");
        }
        if let Some(meta) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            let exported = meta.contains_key("resourceVersion");
            meta.retain(|field, _| !SERVER_FIELDS.contains(&&**field));
            if let Some(annotations) = meta.get_mut("annotations").and_then(Value::as_object_mut) {
                annotations.retain(|key, _| ![LAST_APPLIED, well_known::ARRIVAL].contains(&&**key));
            }
            if let Some(finalizers) = meta.get_mut("finalizers").and_then(Value::as_array_mut).filter(|_| exported) {
                finalizers.retain(|finalizer| !finalizer.as_str().is_some_and(well_known::is_own_finalizer));
            }
            meta.retain(|_, value| {
                !(value.is_null() || *value == Value::Array(vec![]) || *value == Value::Object(Default::default()))
            });
        }
        Self { object, uid, place }
    }

    /// The `apiVersion`; empty if there is none.
    pub fn api_version(&self) -> &str {
        self.object.api_version()
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// Fails unless the object has a type and a name.
    pub fn check(&self) -> Result<(), String> {
        let fields = [("apiVersion", self.api_version()), ("kind", self.kind()), ("metadata.name", self.name())];
        if let Some((field, _)) = fields.iter().find(|(_, value)| value.is_empty()) {
            return Err(format!("{field} is missing, or is not text (put a number, yes or no in quotes)"));
        }
        if depth(&self.object) > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
        }
        // Reject a Secret's value that is not a string here, because the API server's error message would reveal the
        // value.
        let secrets = ["data", "stringData"].iter().filter(|_| self.kind() == "Secret" && self.api_version() == "v1");
        let mut values = secrets.filter_map(|field| self.object[field].as_object()).flatten();
        if let Some((key, _)) = values.find(|(_, value)| !value.is_string() && !value.is_null()) {
            return Err(format!("the Secret's value for {key} is not text (put a number, yes or no in quotes)"));
        }
        let meta = &self.object["metadata"];
        if meta.get("namespace").is_some_and(|namespace| !namespace.is_string()) {
            return Err("metadata.namespace is not text (put a number, yes or no in quotes)".into());
        }
        match ["labels", "annotations"].iter().find(|field| meta.get(field).is_some_and(|map| !map.is_object())) {
            Some(field) => Err(format!("metadata.{field} is not a map")),
            None => Ok(()),
        }
    }

    /// The `kind`; empty if there is none.
    pub fn kind(&self) -> &str {
        self.object.kind()
    }

    /// The name; empty if there is none.
    pub fn name(&self) -> &str {
        self.object.name()
    }

    /// The namespace, if the object gives one.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.object.namespace()).filter(|namespace| !namespace.is_empty())
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Reads the non-empty documents of a YAML or JSON file.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>, String> {
    documents_with_size(bytes).map(|(documents, _)| documents)
}

/// Like [`documents`], and also returns their "weight": an estimate of their size in bytes as JSON, with YAML aliases
/// expanded.
pub fn documents_with_size(bytes: &[u8]) -> Result<(Vec<Value>, usize), String> {
    check_size(bytes.len())?;
    let yaml = deprecated::json_as_yaml(text::decode(bytes)?);
    let (documents, weight) = text::parse::<Value>(&yaml.text)?;
    Ok((documents.into_iter().filter(|document| !document.is_null()).collect(), weight))
}

/// Whether a file is as cheap to parse as a plain file of `bytes` bytes. It must be no longer than that, and expanding
/// its YAML aliases must not make it much larger. The check itself stops parsing at that limit, so it is safe on
/// untrusted input.
pub fn is_as_small_as(file: &[u8], bytes: usize) -> bool {
    let stays_small =
        |text| text::stays_within(&deprecated::json_as_yaml(text).text, (MAX_BYTES / bytes.max(1)).max(1));
    // A file without `&` has no anchors, and therefore no aliases to expand, so it need not be parsed.
    file.len() <= bytes && (!file.contains(&b'&') || text::decode(file).ok().is_none_or(stays_small))
}

/// Reads every object of a YAML or JSON file. A list is replaced by its items.
pub fn parse(bytes: &[u8]) -> Result<Vec<Manifest>, String> {
    let mut manifests = Vec::new();
    for (number, document) in documents(bytes)?.into_iter().enumerate() {
        collect(document, (number, String::new()), &mut manifests)?;
    }
    match manifests.len() {
        0 => Err("the event holds no object".into()),
        count if count > MAX_OBJECTS => {
            Err(format!("the event holds {count} objects, and the limit is {MAX_OBJECTS}. Split it into several"))
        }
        _ => Ok(manifests),
    }
}

/// Like [`parse`], for an admin's file of up to [`MAX_BUNDLE_BYTES`], which may be empty.
pub fn parse_large(bytes: &[u8]) -> Result<Vec<Manifest>, String> {
    let (yaml, mut manifests) = (deprecated::json_as_yaml(text::decode(bytes)?), Vec::new());
    for (number, document) in
        text::parse_large(&yaml.text)?.into_iter().filter(|document| !document.is_null()).enumerate()
    {
        collect(document, (number, String::new()), &mut manifests)?;
    }
    Ok(manifests)
}

/// Returns the items if the value is a list, and otherwise the object itself.
pub fn flatten(value: Value) -> Result<Vec<Manifest>, String> {
    let mut manifests = Vec::new();
    collect(value, (0, String::new()), &mut manifests).map(|()| manifests)
}

fn collect(mut value: Value, (document, path): (usize, String), into: &mut Vec<Manifest>) -> Result<(), String> {
    let is_list = value.kind().ends_with("List") && value.get("items").is_some();
    let (items, path) = match value {
        Value::Null => return Ok(()),
        Value::Array(items) => (items, path),
        Value::Object(_) if is_list => {
            return collect(value["items"].take(), (document, format!("{path}.items")), into);
        }
        Value::Object(_) => {
            into.push(Manifest::at(value, (document, path)));
            return Ok(());
        }
        _ => {
            return Err(format!(
                "document {} holds plain text where an object with apiVersion and kind belongs",
                document + 1
            ));
        }
    };
    items
        .into_iter()
        .enumerate()
        .try_for_each(|(index, item)| collect(item, (document, format!("{path}[{index}]")), into))
}

#[cfg(test)]
mod tests;
