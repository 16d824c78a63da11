//! Restricts a Template's objects to one space's namespace.

use std::collections::HashSet;

use serde_json::Value;

use crate::{manifest, well_known};

/// Validates objects and sets their namespace to the space. Each comes with its path in the Template, for error
/// messages. An object that names another namespace is an error, unless the Template is mandatory.
///
/// Cluster-scoped objects get the namespace too, because telling them from namespaced ones requires the cluster's API
/// discovery, which only the worker can reach.
pub fn confine(
    objects: impl IntoIterator<Item = (String, Value)>,
    space: &str,
    is_mandatory: bool,
) -> Result<Vec<Value>, String> {
    let (mut confined, mut seen) = (Vec::new(), HashSet::new());
    for (path, object) in objects {
        for manifest in manifest::flatten(object).map_err(|error| format!("{path}: {error}"))? {
            let (kind, name) = (manifest.kind(), manifest.name());
            manifest.check().map_err(|error| format!("{path}: {error}"))?;
            if let Some(other) = manifest.namespace().filter(|other| *other != space && !is_mandatory) {
                return Err(format!("{path}: {kind} {name} names the namespace {other:?}, and may only be in {space}"));
            }
            if kind == "ResourceQuota" && name.starts_with(well_known::QUOTA_PREFIX) {
                return Err(format!(
                    "{path}: names that start with {} are kept for an account's quotas",
                    well_known::QUOTA_PREFIX
                ));
            }
            if !seen.insert((manifest.group().to_owned(), kind.to_owned(), name.to_owned())) {
                return Err(format!("{path}: {kind} {name} is there twice"));
            }
            let mut object = manifest.object;
            object["metadata"]["namespace"] = space.into();
            confined.push(object);
        }
    }
    Ok(confined)
}
