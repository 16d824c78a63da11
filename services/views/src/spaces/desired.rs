//! Parses the Space that a caller has sent, and works out the change to its namespace's metadata. Pure.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::{Selector, json::to_text, kinds::*, manifest::LAST_APPLIED, parse_amounts, well_known};
use serde_json::{Value, json};

use crate::error::ApiError;

/// A Space as the caller has sent it.
pub(super) struct DesiredSpace {
    pub name: String,
    /// Empty if the Space names no account.
    pub account: String,
    /// `None` if the Space names no cluster. The namespace is empty if the Space gives only the cluster's name.
    pub cluster: Option<Ref>,
    metadata: MetadataTemplate,
}

/// A change to a namespace's labels and annotations.
pub(super) struct MetadataEdit {
    /// The change, as a merge patch of the namespace's `metadata`.
    pub patch: Value,
    /// Whether it changes anything that a member may not change on an existing space.
    pub needs_admin: bool,
}

/// Whether a label or annotation key is in one of Kubernetes' own domains. Kubernetes changes its behaviour for such
/// keys, as for `pod-security.kubernetes.io/enforce`.
fn is_kubernetes_own(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    ["kubernetes.io", "k8s.io"].iter().any(|own| domain == *own || domain.ends_with(&format!(".{own}")))
}

impl DesiredSpace {
    /// Reads a Space field by field, so that an error can name the field that is wrong.
    pub fn parse(space: &Value) -> Result<Self, ApiError> {
        let (meta, spec) = (&space["metadata"], &space["spec"]);
        let mut name = meta["name"].as_str().unwrap_or_default().to_owned();
        if let (true, Some(start)) = (name.is_empty(), meta["generateName"].as_str()) {
            name = start.chars().chain(std::iter::repeat_with(fastrand::lowercase).take(5)).collect();
        }
        let known: [(&str, &Value, &[&str]); 3] = [
            ("", space, &["apiVersion", "kind", "metadata", "spec", "status"]),
            ("spec.", spec, &["account", "cluster", "finalizers"]),
            ("spec.cluster.", &spec["cluster"], &["name", "namespace"]),
        ];
        for (path, value, fields) in known.into_iter().filter(|(_, value, _)| !value.is_null()) {
            let not_a_map = || {
                ApiError::invalid(&name, path.trim_end_matches('.'), format!("must be a map of {}", fields.join(", ")))
            };
            if let Some(unknown) =
                value.as_object().ok_or_else(not_a_map)?.keys().find(|key| !fields.contains(&&***key))
            {
                return Err(ApiError::invalid(&name, &format!("{path}{unknown}"), "unknown field"));
            }
        }
        let text = |field: &str, value: &Value| match value {
            Value::Null => Ok(String::new()),
            value => value
                .as_str()
                .map(Into::into)
                .ok_or_else(|| ApiError::invalid(&name, field, "must be text; put it in quotes")),
        };
        text("metadata.name", &meta["name"])?;
        let cluster = Ref {
            name: text("spec.cluster.name", &spec["cluster"]["name"])?,
            namespace: text("spec.cluster.namespace", &spec["cluster"]["namespace"])?,
        };
        if cluster.name.is_empty() && !cluster.namespace.is_empty() {
            return Err(ApiError::invalid(&name, "spec.cluster.name", "is needed"));
        }
        let map = |field: &str| {
            let map = serde_json::from_value::<Option<_>>(meta[field].clone());
            map.map(Option::unwrap_or_default)
                .map_err(|error| ApiError::invalid(&name, &format!("metadata.{field}"), error))
        };
        let metadata = MetadataTemplate {
            labels: map("labels")?,
            annotations: map("annotations")?,
            ..MetadataTemplate::default()
        };
        let account = text("spec.account", &spec["account"])?;
        Ok(Self { account, cluster: (!cluster.name.is_empty()).then_some(cluster), metadata, name })
    }

    /// Refuses to give an existing space another name, account or cluster.
    pub fn check_immutable_fields(&self, space: &Space) -> Result<(), ApiError> {
        let moves = self.cluster.as_ref().is_some_and(|requested| {
            space
                .cluster()
                .is_none_or(|own| own.name != requested.name || !["", &own.namespace].contains(&&*requested.namespace))
        });
        let changes = [
            ("metadata.name", self.name != space.key.name()),
            ("spec.account", !["", space.account()].contains(&&*self.account)),
            ("spec.cluster", moves),
        ];
        match changes.iter().find(|(_, has_changed)| *has_changed) {
            Some((field, _)) => {
                Err(ApiError::invalid(space.key.name(), field, "it cannot change. Create another space"))
            }
            None => Ok(()),
        }
    }

    /// The change from the labels and annotations `old` to those of this Space. `members_metadata` are those that
    /// members have set so far.
    ///
    /// Admission and network policies select namespaces by their labels, so only labels and annotations from an admin
    /// are set on the namespace. Those from a member are stored as JSON in one annotation, and appear only on the
    /// Space.
    pub fn edit(
        &self,
        old: &MetadataTemplate,
        mut members_metadata: MetadataTemplate,
        is_admin: bool,
    ) -> Result<MetadataEdit, ApiError> {
        let mut edit = MetadataEdit { patch: json!({"labels": {}, "annotations": {}}), needs_admin: false };
        let fields_to_edit = [
            ("labels", &old.labels, &self.metadata.labels, &mut members_metadata.labels),
            ("annotations", &old.annotations, &self.metadata.annotations, &mut members_metadata.annotations),
        ];
        for (field, old, new, members_metadata) in fields_to_edit {
            for key in
                old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).collect::<BTreeSet<_>>()
            {
                let (value, is_label) = (new.get(key), field == "labels");
                let invalid = |cause: String| ApiError::invalid(&self.name, &format!("metadata.{field}[{key}]"), cause);
                let checked = value.filter(|_| is_label).map_or("", String::as_str);
                Selector::check_label(&if is_label { key.clone() } else { key.to_ascii_lowercase() }, checked)
                    .map_err(invalid)?;
                let is_set_on_namespace = match &**key {
                    LAST_APPLIED if !is_label => false,
                    well_known::QUOTA_WANTED if !is_label => {
                        parse_amounts(value.map_or("", String::as_str)).map(|_| true).map_err(invalid)?
                    }
                    key if SpaceSpec::is_bookkeeping(key) => {
                        let allowed = well_known::QUOTA_WANTED;
                        return Err(invalid(format!(
                            "Berth keeps this for itself; only the annotation {allowed} is yours"
                        )));
                    }
                    key if is_kubernetes_own(key) && !is_admin => {
                        return Err(ApiError::forbidden(format!(
                            "only an admin or the account can give a space {key}"
                        )));
                    }
                    _ => {
                        edit.needs_admin = true;
                        is_admin
                    }
                };
                set(members_metadata, key, value.filter(|_| !is_set_on_namespace));
                if is_set_on_namespace {
                    edit.patch[field][key] = json!(value);
                }
            }
        }
        edit.patch["annotations"][well_known::MEMBERS_METADATA] =
            json!((members_metadata != MetadataTemplate::default()).then(|| to_text(&members_metadata)));
        Ok(edit)
    }

    pub fn metadata(&self) -> &MetadataTemplate {
        &self.metadata
    }
}

fn set(map: &mut BTreeMap<String, String>, key: &str, value: Option<&String>) {
    match value {
        Some(value) => map.insert(key.into(), value.clone()),
        None => map.remove(key),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(metadata: Value, is_admin: bool) -> Result<Value, u16> {
        let desired = DesiredSpace::parse(&json!({"metadata": metadata})).map_err(|error| error.code)?;
        desired
            .edit(&MetadataTemplate::default(), MetadataTemplate::default(), is_admin)
            .map(|edit| edit.patch)
            .map_err(|error| error.code)
    }

    #[test]
    fn only_an_admins_labels_become_the_namespaces() {
        assert_eq!(edit(json!({"labels": {"a": "b"}}), true).unwrap()["labels"], json!({"a": "b"}));
        let members = edit(json!({"labels": {"a": "b"}}), false).unwrap();
        assert_eq!(members["labels"], json!({}));
        assert_eq!(members["annotations"][well_known::MEMBERS_METADATA], r#"{"annotations":{},"labels":{"a":"b"}}"#);
        assert_eq!(edit(json!({"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}), false), Err(403));
        assert_eq!(edit(json!({"labels": {well_known::ACCOUNT: "other"}}), true), Err(422));
        assert_eq!(edit(json!({"annotations": {well_known::SPACE_ID: "other"}}), true), Err(422));
        assert_eq!(edit(json!({"annotations": {well_known::QUOTA_WANTED: "pods=many"}}), false), Err(422));
        assert_eq!(edit(json!({"labels": {"a": 1}}), false), Err(422));
    }
}
