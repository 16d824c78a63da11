//! Turns objects into table rows, with the columns that their CRDs give kubectl.

use berth_kube::ObjectExt;
use berth_model::{Kind, Time, well_known};
use chrono::TimeDelta;
use serde_json::Value;

use crate::{
    crds,
    printable::{ORPHANED, PLANE, Printable},
    select::ResourceType,
};

/// Without `-o wide`, a longer message is cut.
const MAX_MESSAGE_LENGTH: usize = 100;

/// Where a column's text comes from.
enum Cell {
    Kind,
    Namespace,
    Name,
    Annotation(&'static str),
    /// The field at this JSON pointer.
    Field(String),
    /// The length of the list at this JSON pointer.
    Count(String),
    /// The request's owner, normalized so that one person or team has the same name whichever credential they used.
    Owner,
    Age,
    ReadyStatus,
    ReadyMessage,
}

impl Cell {
    fn field(json_path: &str) -> Self {
        Self::Field(json_pointer(json_path))
    }
}

/// Converts a printer column's JSONPath, in which `\.` is a dot within a key, to a JSON pointer.
fn json_pointer(json_path: &str) -> String {
    let escaped = json_path.replace('~', "~0").replace('/', "~1");
    escaped.split("\\.").map(|part| part.replace('.', "/")).collect::<Vec<_>>().join(".")
}

/// The columns of one table.
pub struct Columns {
    cells: Vec<(&'static str, Cell)>,
    is_wide: bool,
}

impl Columns {
    /// The columns for a resource type. `is_wide` is the flag `-o wide`, and `with_labels` is `--show-labels`.
    pub fn of(resource_type: ResourceType, is_wide: bool, with_labels: bool) -> Self {
        let kind = if let ResourceType::Kind(kind) = resource_type { Some(kind) } else { None };
        let mut cells = Vec::new();
        if kind != Some(Kind::Plane) {
            cells.push(("Plane", Cell::Annotation(PLANE)));
        }
        if kind.is_none() {
            cells.push(("Kind", Cell::Kind));
        }
        if kind.is_none_or(Kind::is_namespaced) {
            cells.push(("Namespace", Cell::Namespace));
        }
        cells.push(("Name", Cell::Name));
        cells.extend(kind_specific(kind, is_wide));
        if with_labels {
            cells.push(("Labels", Cell::field(".metadata.labels")));
        }
        if !matches!(kind, Some(Kind::Plane | Kind::Worker)) {
            cells.push(("Age", Cell::Age));
        }
        if resource_type == ResourceType::Orphans {
            cells.push(("Message", Cell::Annotation(ORPHANED)));
        } else if !kind.is_some_and(crds::lacks_status) {
            cells.extend([("Ready", Cell::ReadyStatus), ("Message", Cell::ReadyMessage)]);
        }
        Self { cells, is_wide }
    }

    /// The table's first line.
    pub fn header(&self) -> Vec<String> {
        self.cells.iter().map(|(name, _)| name.to_uppercase()).collect()
    }

    /// One object's line. No cell holds a line break or a control character.
    pub fn row(&self, object: &Printable, now: Time) -> Vec<String> {
        let (json, ready) = (&object.0, object.ready_condition());
        let fill = |cell: &Cell| match cell {
            Cell::Kind => json.kind().to_owned(),
            Cell::Namespace => json.namespace().into(),
            Cell::Name => json.name().into(),
            Cell::Annotation(key) => json.annotation(key).unwrap_or_default().into(),
            Cell::Field(pointer) => json.pointer(pointer).map(text).unwrap_or_default(),
            Cell::Count(pointer) => json.pointer(pointer).and_then(Value::as_array).map_or(0, Vec::len).to_string(),
            Cell::Owner => json.annotation(well_known::REQUESTER).map(well_known::person).unwrap_or_default().into(),
            Cell::Age => object.created().map(|created| age(now - created)).unwrap_or_default(),
            Cell::ReadyStatus => ready.status.into(),
            Cell::ReadyMessage if self.is_wide => ready.message.into(),
            Cell::ReadyMessage => berth_terminal::cut(ready.message, MAX_MESSAGE_LENGTH),
        };
        self.cells.iter().map(|(_, cell)| berth_terminal::cell(fill(cell))).collect()
    }
}

/// The columns between the name and the age. `None` is a table of mixed kinds.
fn kind_specific(kind: Option<Kind>, is_wide: bool) -> Vec<(&'static str, Cell)> {
    let phase = ("Phase", Cell::field(".status.phase"));
    match kind {
        Some(Kind::Namespace) => {
            vec![("Account", Cell::field(".spec.account")), ("Cluster", Cell::field(".spec.cluster.name")), phase]
        }
        Some(Kind::Worker) => {
            vec![
                ("Group", Cell::field(".spec.group")),
                ("Clusters", Cell::Count(json_pointer(".spec.clusters"))),
                phase,
            ]
        }
        Some(Kind::Plane) | None => vec![phase],
        Some(kind) => crds::printer_columns(kind)
            .iter()
            .filter(|column| is_wide || column.priority.is_none())
            .filter_map(|column| match &*column.name {
                // Every table already ends in these.
                "Age" | "Message" => None,
                "Owner" => Some(("Owner", Cell::Owner)),
                // An Access has a column for its request's plane. Rename it, because the table's first column is called
                // Plane too.
                "Plane" => Some(("Request-Plane", Cell::field(&column.json_path))),
                name => Some((name, Cell::field(&column.json_path))),
            })
            .collect(),
    }
}

/// A field as a table's cell shows it.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!("{key}={}", text(value))).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    }
}

/// A duration in the largest unit of which it has at least two, such as `119s` or `2m`.
pub fn age(age: TimeDelta) -> String {
    let seconds = age.num_seconds().max(0);
    let units = [(86400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use berth_model::well_known;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{condition, fleet, key};

    fn cluster_row(is_wide: bool, message: &str) -> BTreeMap<String, String> {
        let metadata = json!({
            "creationTimestamp": "2026-01-01T00:00:00Z",
            "labels": {well_known::PROVIDER: "default"},
            "annotations": {well_known::WORKER: "w"},
        });
        let conditions = [condition("Ready", "False", "Why", message)];
        let status = json!({"observedGeneration": 0, "phase": "Error", "conditions": conditions});
        let key = key("platform", Kind::Cluster, "a");
        let object = fleet([(key.clone(), json!({"metadata": metadata, "status": status}))]).printable(&key);
        let columns = Columns::of(ResourceType::Kind(Kind::Cluster), is_wide, false);
        columns.header().into_iter().zip(columns.row(&object, "2026-01-01T03:00:00Z".parse().unwrap())).collect()
    }

    #[test]
    fn a_row_has_the_columns_of_its_crd() {
        let row = cluster_row(false, "one\ntwo");
        let cells = ["PLANE", "NAME", "PHASE", "PROVIDER", "AGE", "READY", "MESSAGE"].map(|column| &*row[column]);
        assert_eq!(cells, ["platform", "a", "Error", "default", "3h", "False", "one two"]);
    }

    #[test]
    fn only_a_wide_table_has_all_columns_and_the_whole_message() {
        let message = "x".repeat(500);
        let (narrow, wide) = (cluster_row(false, &message), cluster_row(true, &message));
        assert!(!narrow.contains_key("WORKER") && narrow["MESSAGE"].chars().count() == MAX_MESSAGE_LENGTH);
        assert_eq!([&wide["WORKER"], &wide["MESSAGE"]], ["w", &*message]);
    }

    #[test]
    fn an_age_changes_its_unit_at_two() {
        let ages = [-5, 119, 120, 7199, 7200, 172_800].map(|seconds| age(TimeDelta::seconds(seconds)));
        assert_eq!(ages, ["0s", "119s", "2m", "119m", "2h", "2d"]);
    }
}
