//! Labels, annotates or deletes many objects.
//!
//! The [`Step`]s are computed from a snapshot, so that they can be previewed and confirmed. Each step is conditional on
//! its object's uid. So it cannot change an object that was recreated under the same name after the user confirmed.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context as _, bail, ensure};
use berth_install::StateFolder;
use berth_kube::{Api, ObjectExt};
use berth_model::{Any, DnsLabel, Key, Kind, Selector};
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde_json::{Value, json};

use crate::{
    fleet::Fleet,
    names::{kind_name, title},
    select::{ResourceType, Selection},
};

const CONCURRENT_WRITES: usize = 16;

/// Refuses a selection that cannot be changed, or that could be wider than was meant. `all` is the flag `--all`.
pub fn check(selection: &Selection, all: bool) -> anyhow::Result<()> {
    // An empty selector, as from a shell variable that is not set, must not mean everything.
    let has_selector = selection.selector.as_ref().is_some_and(|selector| *selector != Selector::default());
    for arg in &selection.args {
        match arg.resource_type {
            ResourceType::Kind(Kind::Plane | Kind::Worker) => {
                bail!("no plane stores planes or workers, so none can be changed")
            }
            ResourceType::Orphans => bail!("orphans are dealt with one by one: see `berth adopt` and `berth destroy`"),
            _ => {}
        }
        ensure!(arg.name.is_some() || has_selector || all, "give names, a selector with -l, or --all");
        if let ResourceType::Kind(kind) = arg.resource_type {
            ensure!(
                kind.is_namespaced() || selection.scope.namespace.is_none() || arg.name.is_some(),
                "a {} is in no namespace, so -n would not narrow this. Use names or -l",
                kind_name(kind)
            );
        }
    }
    Ok(())
}

/// The selected objects. Fails if a name is unknown or ambiguous, or if an object's plane is not synced.
pub fn objects<'a>(fleet: &'a Fleet, selection: &Selection) -> anyhow::Result<Vec<&'a Any>> {
    let mut keys = BTreeSet::new();
    for arg in &selection.args {
        if arg.name.is_some() {
            selection.scope.find_one(fleet, arg)?;
        }
        keys.extend(selection.find(fleet, arg));
    }
    if let Some(key) = keys.iter().find(|key| !fleet.graph.is_synced(key.plane())) {
        bail!(
            "plane {} is not synced, so the preview could be wrong. Wait, or choose another with --plane",
            key.plane()
        );
    }
    Ok(keys.iter().filter_map(|key| fleet.graph.get(key)).collect())
}

/// What will be done to one object.
pub struct Step {
    /// The object.
    pub key: Key,
    /// The change, in a few words.
    pub preview: String,
    uid: String,
    action: Action,
}

enum Action {
    MergePatch(Value),
    Delete,
}

/// The part of the metadata that an [`Edit`] changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    /// `metadata.labels`.
    Labels,
    /// `metadata.annotations`.
    Annotations,
}

/// Labels or annotations to set and to remove.
pub struct Edit {
    field: Field,
    /// `None` removes the key.
    values: BTreeMap<String, Option<String>>,
}

impl Edit {
    /// Parses the arguments of the form `KEY=VALUE` and `KEY-`. Returns the edit, and the remaining arguments.
    pub fn parse(field: Field, words: &[String]) -> anyhow::Result<(Self, Vec<String>)> {
        let (mut values, mut others) = (BTreeMap::new(), Vec::new());
        for word in words {
            let (key, value) = match (word.split_once('='), word.strip_suffix('-')) {
                (Some((key, value)), _) => (key, Some(value)),
                (None, Some(key)) => (key, None),
                (None, None) => {
                    others.push(word.clone());
                    continue;
                }
            };
            let checked = match field {
                Field::Labels => Selector::check_label(key, value.unwrap_or_default()),
                // Kubernetes validates an annotation's key like a label's key, after lowercasing it, and allows any
                // value.
                Field::Annotations => Selector::check_label(&key.to_ascii_lowercase(), ""),
            };
            checked.map_err(anyhow::Error::msg)?;
            ensure!(values.insert(key.to_owned(), value.map(String::from)).is_none(), "{key} is given twice");
        }
        ensure!(!values.is_empty(), "say what to change: KEY=VALUE sets a key, and KEY- removes it");
        Ok((Self { field, values }, others))
    }

    /// A step for each object that would change. Without `overwrite`, fails if an object already has a different value
    /// for one of the keys.
    pub fn steps(&self, objects: &[&Any], overwrite: bool) -> anyhow::Result<Vec<Step>> {
        let mut steps = Vec::new();
        for object in objects {
            let (key, meta) = (object.key(), object.meta());
            let (field, current) = match self.field {
                Field::Labels => ("labels", &meta.labels),
                Field::Annotations => ("annotations", &meta.annotations),
            };
            let (mut changed, mut preview) = (BTreeMap::new(), Vec::new());
            for (name, new) in &self.values {
                preview.push(match (current.get(name), new.as_ref()) {
                    (old, new) if old == new => continue,
                    (Some(old), Some(_)) if !overwrite => {
                        bail!("{} already has {name}={old}. Pass --overwrite to replace it", title(key))
                    }
                    (Some(old), Some(new)) => format!("{name}: {old} → {new}"),
                    (_, Some(new)) => format!("+{name}={new}"),
                    (_, None) => format!("-{name}"),
                });
                changed.insert(name, new);
            }
            if !changed.is_empty() {
                let action = Action::MergePatch(json!({"metadata": {"uid": meta.uid, field: changed}}));
                steps.push(Step { key: key.clone(), preview: preview.join(", "), uid: meta.uid.clone(), action });
            }
        }
        Ok(steps)
    }
}

/// A step for each object that is not being deleted already.
pub fn deletions(objects: &[&Any]) -> Vec<Step> {
    let step = |object: &Any| {
        let preview = match object {
            Any::ClusterRequest(request) => {
                request.assigned_cluster().map(|cluster| format!("delete; gives up {cluster}"))
            }
            Any::Cluster(cluster) => Some(cluster.tenants().count())
                .filter(|tenants| *tenants > 0)
                .map(|tenants| format!("delete, once its requests ({tenants}) are gone")),
            Any::Namespace(_) => Some("delete, with all that is in it".into()),
            _ => None,
        };
        let (key, uid) = (object.key().clone(), object.meta().uid.clone());
        Step { key, preview: preview.unwrap_or("delete".into()), uid, action: Action::Delete }
    };
    objects.iter().copied().filter(|object| !object.meta().is_deleting()).map(step).collect()
}

/// Steps, with an admin's connection to each of their planes.
pub struct Batch {
    steps: Vec<Step>,
    planes: BTreeMap<DnsLabel, Api>,
}

impl Batch {
    /// Connects to all planes before anything is written, so that a plane that is down does not leave the work half
    /// done.
    pub async fn connect(state: &StateFolder, kubeconfig: Option<&Path>, steps: Vec<Step>) -> anyhow::Result<Self> {
        let mut planes = BTreeMap::new();
        for plane in steps.iter().map(|step| step.key.plane()).collect::<BTreeSet<_>>() {
            planes.insert(plane.clone(), state.admin(plane, kubeconfig).await.context("nothing was changed")?);
        }
        Ok(Self { steps, planes })
    }

    /// Runs every step, even after a failure. Reports each failure on stderr, and returns their number.
    pub async fn run(&self) -> usize {
        let results =
            futures::stream::iter(&self.steps).map(async |step| (step, step.run(&self.planes[step.key.plane()]).await));
        let (mut results, mut failures) = (results.buffer_unordered(CONCURRENT_WRITES), 0);
        while let Some((step, result)) = results.next().await {
            if let Err(error) = result {
                berth_terminal::failed(format!("{}: {error}", title(&step.key)));
                failures += 1;
            }
        }
        failures
    }
}

impl Step {
    async fn run(&self, api: &Api) -> Result<(), String> {
        let path = berth_kube::Path::from(&self.key);
        let result = match &self.action {
            Action::MergePatch(patch) => api.merge(&path, patch).await.map(drop),
            Action::Delete => {
                let same_object = Preconditions { uid: Some(self.uid.clone()), resource_version: None };
                api.delete_if(&path, same_object).await.map(drop)
            }
        };
        let Err(error) = result else { return Ok(()) };
        // Check whether the uid has changed, and say so plainly. The API server's message for that case is hard to
        // understand.
        Err(match api.get(&path).await {
            Ok(Some(live)) if live.uid() != Some(&*self.uid) => {
                "it was replaced after the preview, and is left alone".into()
            }
            _ => error.to_string(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{fleet, key},
        select::{ResourceArg, Scope},
    };

    fn selection(kind: &str, selector: &str, namespace: Option<DnsLabel>) -> Selection {
        let args = ResourceArg::parse_all(&[kind.into()]).unwrap();
        Selection { args, scope: Scope { namespace, plane: None }, selector: Some(selector.parse().unwrap()) }
    }

    #[test]
    fn a_selection_that_could_be_wider_than_meant_is_refused() {
        assert!(check(&selection("cr", "a=b", None), false).is_ok());
        assert!(check(&selection("cr", "", None), false).is_err());
        assert!(check(&selection("accounts", "", Some(DnsLabel::fixed("mine"))), true).is_err());
    }

    #[test]
    fn a_patch_names_the_uid_and_only_the_keys_that_change() {
        let labels = json!({"same": "1", "other": "1", "old": "1"});
        let fleet = fleet([(key("team", Kind::ClusterRequest, "a"), json!({"metadata": {"labels": labels}}))]);
        let objects = objects(&fleet, &selection("cr", "same", None)).unwrap();
        let words = ["cr", "same=1", "other=2", "old-", "absent-"].map(String::from);
        let (edit, others) = Edit::parse(Field::Labels, &words).unwrap();
        assert_eq!(others, ["cr"]);
        assert!(edit.steps(&objects, false).is_err());
        let step = edit.steps(&objects, true).unwrap().remove(0);
        assert_eq!(step.preview, "-old, other: 1 → 2");
        let expected = json!({"metadata": {"uid": "a", "labels": {"old": null, "other": "2"}}});
        assert!(matches!(step.action, Action::MergePatch(patch) if patch == expected));
    }
}
