//! Objects as rows, with the columns that their CRDs give kubectl.

use berth_model::{Kind, Time};
use chrono::TimeDelta;
use serde_json::{Value, json};

use super::{
    select::{Sort, definition},
    shown::{ORPHANED, PLANE},
};
use crate::ui;

/// Without `-o wide`, a longer message is cut.
const LONGEST_MESSAGE: usize = 100;

enum Cell {
    At(Vec<String>),
    Age,
    Ready(&'static str),
}

pub struct Columns {
    cells: Vec<(String, Cell)>,
    is_wide: bool,
}

fn at(path: &[&str]) -> Cell {
    Cell::At(path.iter().map(|step| (*step).into()).collect())
}

impl Columns {
    pub fn of(sort: Sort, is_wide: bool, with_labels: bool) -> Self {
        let mut cells = vec![("PLANE".into(), at(&["metadata", "annotations", PLANE]))];
        let mut add = |name: &str, cell| cells.push((name.to_uppercase(), cell));
        let kind = if let Sort::Of(kind) = sort { Some(kind) } else { None };
        if kind.is_none() {
            add("kind", at(&["kind"]));
        }
        if kind.is_none_or(Kind::is_namespaced) {
            add("namespace", at(&["metadata", "namespace"]));
        }
        add("name", at(&["metadata", "name"]));
        let column = |name, path| json!({"name": name, "jsonPath": path});
        let phase = column("phase", ".status.phase");
        let own = match kind {
            Some(Kind::Namespace) => {
                json!([column("account", ".spec.account"), column("cluster", ".spec.cluster.name"), phase])
            }
            Some(Kind::Worker) => {
                json!([column("group", ".spec.group"), column("clusters", ".spec.clusters.#"), phase])
            }
            Some(Kind::Plane) | None => json!([phase]),
            Some(kind) => definition(kind)["spec"]["versions"][0]["additionalPrinterColumns"].clone(),
        };
        for column in own.as_array().into_iter().flatten().filter(|column| is_wide || column["priority"].is_null()) {
            let (name, path) = (text(&column["name"]), text(&column["jsonPath"]).replace("\\.", "\0"));
            // An Access names its request's plane.
            let name = if name == "Plane" { "Request-Plane".into() } else { name };
            if !["Age", "Message"].contains(&&*name) {
                add(&name, Cell::At(path.split('.').skip(1).map(|step| step.replace('\0', ".")).collect()));
            }
        }
        if with_labels {
            add("labels", at(&["metadata", "labels"]));
        }
        if !matches!(kind, Some(Kind::Plane | Kind::Worker)) {
            add("age", Cell::Age);
        }
        if sort == Sort::Orphans {
            add("message", at(&["metadata", "annotations", ORPHANED]));
        } else if !matches!(kind, Some(Kind::ClusterProfile | Kind::Template)) {
            add("ready", Cell::Ready("status"));
            add("message", Cell::Ready("message"));
        }
        if kind == Some(Kind::Plane) {
            cells.remove(0);
        }
        Self { cells, is_wide }
    }

    pub fn header(&self) -> Vec<String> {
        self.cells.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn row(&self, object: &Value, now: Time) -> Vec<String> {
        let fill = |cell: &Cell| match cell {
            Cell::At(path) if path.last().is_some_and(|last| last == "#") => {
                let list = path[..path.len() - 1].iter().fold(object, |value, step| &value[step]);
                list.as_array().map_or(0, Vec::len).to_string()
            }
            Cell::At(path) => text(path.iter().fold(object, |value, step| &value[step])),
            Cell::Age => text(&object["metadata"]["creationTimestamp"])
                .parse()
                .map(|born: Time| age(now - born))
                .unwrap_or_default(),
            Cell::Ready(field) => {
                let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
                let whole = conditions.find(|one| one["type"] == "Ready").map(|ready| text(&ready[field]));
                if self.is_wide {
                    whole.unwrap_or_default()
                } else {
                    ui::cut(&whole.unwrap_or_default(), LONGEST_MESSAGE)
                }
            }
        };
        self.cells.iter().map(|(_, cell)| ui::cell(fill(cell))).collect()
    }
}

fn text(value: &Value) -> String {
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

/// In the largest unit of which there are at least two.
pub fn age(age: TimeDelta) -> String {
    let seconds = age.num_seconds().max(0);
    let units = [(86400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
