//! What a caller's Space asks for, and what that does to its namespace's metadata. Pure.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::{Selector, kinds::*, manifest::LAST_APPLIED, marks, parse_amounts};
use serde_json::{Value, json};

use crate::wire::Refusal;

/// A Space as it was sent.
pub(super) struct Wish {
    pub name: String,
    /// Empty if it names none.
    pub account: String,
    /// Its namespace is empty if it names none.
    pub cluster: Option<Ref>,
    markings: Markings,
}

/// A change to a namespace's labels and annotations.
pub(super) struct Edit {
    /// As a merge patch of the metadata.
    pub patch: Value,
    /// Whether it holds more than a member may change.
    pub is_admins: bool,
}

/// Kubernetes acts on these, as on `pod-security.kubernetes.io/enforce`.
fn is_kubernetes_own(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    ["kubernetes.io", "k8s.io"].iter().any(|own| domain == *own || domain.ends_with(&format!(".{own}")))
}

impl Wish {
    pub fn of(space: &Value) -> Result<Self, Refusal> {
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
                Refusal::invalid(&name, path.trim_end_matches('.'), format!("must be a map of {}", fields.join(", ")))
            };
            if let Some(unknown) =
                value.as_object().ok_or_else(not_a_map)?.keys().find(|key| !fields.contains(&&***key))
            {
                return Err(Refusal::invalid(&name, &format!("{path}{unknown}"), "unknown field"));
            }
        }
        let text = |field: &str, value: &Value| match value {
            Value::Null => Ok(String::new()),
            value => value
                .as_str()
                .map(Into::into)
                .ok_or_else(|| Refusal::invalid(&name, field, "must be text; put it in quotes")),
        };
        text("metadata.name", &meta["name"])?;
        let cluster = Ref {
            name: text("spec.cluster.name", &spec["cluster"]["name"])?,
            namespace: text("spec.cluster.namespace", &spec["cluster"]["namespace"])?,
        };
        if cluster.name.is_empty() && !cluster.namespace.is_empty() {
            return Err(Refusal::invalid(&name, "spec.cluster.name", "is needed"));
        }
        let map = |field: &str| {
            let map = serde_json::from_value::<Option<_>>(meta[field].clone());
            map.map(Option::unwrap_or_default)
                .map_err(|fault| Refusal::invalid(&name, &format!("metadata.{field}"), fault))
        };
        let markings = Markings { labels: map("labels")?, annotations: map("annotations")?, ..Markings::default() };
        let account = text("spec.account", &spec["account"])?;
        Ok(Self { account, cluster: (!cluster.name.is_empty()).then_some(cluster), markings, name })
    }

    /// What turns the Space `old` into this one. `kept` is what its members have given it so far.
    ///
    /// A namespace's labels steer admission and network policies, so only an admin's become real ones.
    pub fn edit(&self, old: &Markings, mut kept: Markings, is_admin: bool) -> Result<Edit, Refusal> {
        let mut edit = Edit { patch: json!({"labels": {}, "annotations": {}}), is_admins: false };
        let sorts = [
            ("labels", &old.labels, &self.markings.labels, &mut kept.labels),
            ("annotations", &old.annotations, &self.markings.annotations, &mut kept.annotations),
        ];
        for (sort, old, new, kept) in sorts {
            for key in
                old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).collect::<BTreeSet<_>>()
            {
                let (value, is_label) = (new.get(key), sort == "labels");
                let invalid = |cause: String| Refusal::invalid(&self.name, &format!("metadata.{sort}[{key}]"), cause);
                let checked = value.filter(|_| is_label).map_or("", String::as_str);
                Selector::check_label(&if is_label { key.clone() } else { key.to_ascii_lowercase() }, checked)
                    .map_err(invalid)?;
                let is_real = match &**key {
                    LAST_APPLIED if !is_label => false,
                    marks::QUOTA_WANTED if !is_label => {
                        parse_amounts(value.map_or("", String::as_str)).map(|_| true).map_err(invalid)?
                    }
                    key if SpaceSpec::is_bookkeeping(key) => {
                        let open = marks::QUOTA_WANTED;
                        return Err(invalid(format!(
                            "Berth keeps this for itself; only the annotation {open} is yours"
                        )));
                    }
                    key if is_kubernetes_own(key) && !is_admin => {
                        return Err(Refusal::forbidden(format!("only an admin or the account can give a space {key}")));
                    }
                    _ => {
                        edit.is_admins = true;
                        is_admin
                    }
                };
                set(kept, key, value.filter(|_| !is_real));
                if is_real {
                    edit.patch[sort][key] = json!(value);
                }
            }
        }
        edit.patch["annotations"][marks::MEMBERS_METADATA] =
            json!((kept != Markings::default()).then(|| json!(kept).to_string()));
        Ok(edit)
    }

    pub fn markings(&self) -> &Markings {
        &self.markings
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
        let wish = Wish::of(&json!({"metadata": metadata})).map_err(|refusal| refusal.code)?;
        wish.edit(&Markings::default(), Markings::default(), is_admin)
            .map(|edit| edit.patch)
            .map_err(|refusal| refusal.code)
    }

    #[test]
    fn only_an_admins_labels_become_the_namespaces() {
        assert_eq!(edit(json!({"labels": {"a": "b"}}), true).unwrap()["labels"], json!({"a": "b"}));
        let members = edit(json!({"labels": {"a": "b"}}), false).unwrap();
        assert_eq!(members["labels"], json!({}));
        assert_eq!(members["annotations"][marks::MEMBERS_METADATA], r#"{"annotations":{},"labels":{"a":"b"}}"#);
        assert_eq!(edit(json!({"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}), false), Err(403));
        assert_eq!(edit(json!({"labels": {marks::ACCOUNT: "other"}}), true), Err(422));
        assert_eq!(edit(json!({"annotations": {marks::SPACE_ID: "other"}}), true), Err(422));
        assert_eq!(edit(json!({"annotations": {marks::QUOTA_WANTED: "pods=many"}}), false), Err(422));
        assert_eq!(edit(json!({"labels": {"a": 1}}), false), Err(422));
    }
}
