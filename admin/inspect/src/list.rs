//! Collects the objects that `berth get` prints, once or as a watch.

use std::collections::{BTreeMap, BTreeSet};

use berth_kube::ObjectExt;
use berth_model::{Key, Kind};
use serde::Serialize;
use serde_json::Value;

use crate::{
    fleet::Fleet,
    printable::{ORPHANED, Printable},
    select::{ResourceArg, ResourceType, Selection},
    status::ObjectStatus,
};

/// One listed object. It is serialized as the object alone.
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub struct Item {
    /// The table that it belongs in: its kind's, or the orphans'.
    #[serde(skip)]
    pub table: ResourceType,
    /// The object.
    pub object: Printable,
}

/// Kubernetes' generic `List`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct List<T = Item> {
    api_version: &'static str,
    kind: &'static str,
    /// Sorted by table, and then by plane, namespace and name.
    pub items: Vec<T>,
    /// The error for the first name that matched nothing. As with kubectl, the other objects are still listed.
    #[serde(skip)]
    pub not_found: Option<anyhow::Error>,
}

impl<T> List<T> {
    /// A list of these items.
    pub fn new(items: Vec<T>) -> Self {
        Self { api_version: "v1", kind: "List", items, not_found: None }
    }
}

impl List {
    /// The selected objects, followed by `unmanaged`, which is the result of [`unmanaged_items`].
    pub fn of(fleet: &Fleet, selection: &Selection, unmanaged: Vec<Item>) -> Self {
        let is_missing = |arg: &&ResourceArg| {
            arg.name.as_deref().is_some_and(|name| unmanaged.iter().all(|item| item.object.0.name() != name))
                && selection.scope.find(fleet, arg, None).is_empty()
        };
        let not_found = selection.args.iter().find(is_missing).map(|arg| selection.scope.not_found(fleet, arg));
        let items = rows(fleet, selection).iter().map(|row| item(fleet, row)).chain(unmanaged).collect();
        Self { not_found, ..Self::new(items) }
    }
}

/// Whether a selection can match unmanaged clusters: real clusters that no Cluster object names. They are listed among
/// the orphans, count as the platform plane's, and have neither a namespace nor labels.
pub fn includes_unmanaged(selection: &Selection) -> bool {
    selection.includes(ResourceType::Orphans)
        && selection.scope.namespace.is_none()
        && selection.scope.plane.as_ref().is_none_or(|plane| plane.is_platform())
        && selection.selector.as_ref().is_none_or(|selector| selector.matches(&BTreeMap::new()))
}

/// Filters unmanaged clusters by the selection. Each is given as an object whose `Ready` condition describes it.
pub fn unmanaged_items(selection: &Selection, clusters: Vec<Value>) -> Vec<Item> {
    let is_selected = |cluster: &Value| {
        let mut args = selection.args.iter();
        args.any(|arg| arg.resource_type == ResourceType::Orphans && arg.matches_name("", cluster.name()))
    };
    let item = |object: Printable| {
        let cause = object.ready_condition().message.to_owned();
        Item { table: ResourceType::Orphans, object: object.annotated(ORPHANED, &cause) }
    };
    clusters.into_iter().filter(is_selected).map(Printable).map(item).collect()
}

/// One change, in the form of a Kubernetes watch event.
#[derive(Serialize)]
pub struct WatchEvent {
    /// `ADDED`, `MODIFIED` or `DELETED`.
    #[serde(rename = "type")]
    pub change: &'static str,
    /// The object as it is now, or as it last was.
    #[serde(rename = "object")]
    pub item: Item,
}

/// Turns successive snapshots into watch events.
pub struct Watch {
    seen: BTreeMap<Row, Seen>,
    /// Reported once, with the first events.
    unmanaged: Vec<Item>,
}

struct Seen {
    resource_version: Option<String>,
    /// A Plane object has no resourceVersion, so a change to one is detected by comparing this status.
    status: ObjectStatus,
    item: Item,
}

impl Watch {
    /// A watch that has reported nothing yet. It takes the result of [`unmanaged_items`].
    pub fn new(unmanaged: Vec<Item>) -> Self {
        Self { seen: BTreeMap::new(), unmanaged }
    }

    /// What has changed since the last call, sorted by table. The first call reports every object as added.
    pub fn events(&mut self, fleet: &Fleet, selection: &Selection) -> Vec<WatchEvent> {
        let mut events: Vec<_> = self.unmanaged.drain(..).map(|item| WatchEvent { change: "ADDED", item }).collect();
        let rows = rows(fleet, selection);
        let gone = self.seen.extract_if(.., |row, _| !rows.contains(row));
        events.extend(gone.map(|(_, seen)| WatchEvent { change: "DELETED", item: seen.item }));
        for row in rows {
            let key = &row.1;
            let resource_version = fleet.graph.get(key).map(|object| object.meta().resource_version.clone());
            let status = fleet.status(key);
            let change = match self.seen.get(&row) {
                None => "ADDED",
                Some(old) if old.resource_version != resource_version || old.status != status => "MODIFIED",
                // A worker has no resourceVersion either, and its list of clusters is not part of its status.
                Some(old) if key.kind() == Kind::Worker && old.item.object != fleet.printable(key) => "MODIFIED",
                Some(_) => continue,
            };
            let item = item(fleet, &row);
            events.push(WatchEvent { change, item: item.clone() });
            self.seen.insert(row, Seen { resource_version, status, item });
        }
        events.sort_by_key(|event| event.item.table);
        events
    }
}

/// A table and an object in it. An orphan may be in two tables: its kind's and the orphans'.
type Row = (ResourceType, Key);

fn rows(fleet: &Fleet, selection: &Selection) -> BTreeSet<Row> {
    let mut rows = BTreeSet::new();
    for arg in &selection.args {
        let table = |key: &Key| match arg.resource_type {
            ResourceType::All => ResourceType::Kind(key.kind()),
            other => other,
        };
        rows.extend(selection.find(fleet, arg).into_iter().map(|key| (table(&key), key)));
    }
    rows
}

fn item(fleet: &Fleet, (table, key): &Row) -> Item {
    let mut object = fleet.printable(key);
    if *table == ResourceType::Orphans
        && let Some(orphan) = fleet.graph.get(key).and_then(|object| fleet.graph.orphan(object))
    {
        object = object.annotated(ORPHANED, &orphan.cause);
    }
    Item { table: *table, object }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        fixtures::{fleet, key},
        select::Scope,
    };

    #[test]
    fn a_watch_reports_each_change_once() {
        let args = ResourceArg::parse_all(&["cr".into()]).unwrap();
        let (selection, mut watch) = (Selection { args, scope: Scope::default(), selector: None }, Watch::new(vec![]));
        for (version, changes) in [
            (Some("1"), &["ADDED"][..]),
            (Some("1"), &[]),
            (Some("2"), &["MODIFIED"]),
            (None, &["DELETED"]),
            (None, &[]),
        ] {
            let object = version.map(|version| json!({"metadata": {"resourceVersion": version}}));
            let fleet = fleet(object.map(|object| (key("team", Kind::ClusterRequest, "a"), object)));
            let events = watch.events(&fleet, &selection);
            assert_eq!(events.iter().map(|event| event.change).collect::<Vec<_>>(), changes);
        }
    }
}
