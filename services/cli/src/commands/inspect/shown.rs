//! Objects as they are printed: with their plane, and without any Secret's entries.

use berth_model::{
    Any, Key, Kind,
    kinds::{VERSION, VIEWS},
    well_known,
};
use serde_json::{Value, json};

use super::fleet::Fleet;

/// Annotation on a printed object: the plane that holds it.
pub const PLANE: &str = "berth.dev/plane";
/// Annotation on a printed orphan: why it is one.
pub const ORPHANED: &str = "berth.dev/orphaned";
pub const HIDDEN: &str = "(hidden)";
/// It repeats the whole object, Secrets and all.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

impl Fleet {
    pub fn shown(&self, key: &Key) -> Value {
        let mut object = match self.graph.get(key) {
            Some(Any::Plane(plane)) => self.made_up(key, json!(plane.spec)),
            _ if key.kind() == Kind::Worker => {
                let worker = self.workers().remove(key).unwrap_or_default();
                let clusters: Vec<&str> = worker.clusters.iter().map(|cluster| cluster.key.name()).collect();
                self.made_up(key, json!({"group": worker.group, "host": worker.host, "clusters": clusters}))
            }
            _ => self.stored(key).unwrap_or_default(),
        };
        strip(&mut object);
        hide_secrets(&mut object);
        if let Some(Any::Namespace(space)) = self.graph.get(key) {
            let mut metadata = object["metadata"].take();
            json_patch::merge(&mut metadata, &json!({"annotations": {well_known::SPACE_STATUS: null}}));
            let (version, spec) =
                (format!("{VIEWS}/{VERSION}"), json!({"account": space.account(), "cluster": space.cluster()}));
            object = json!({"apiVersion": version, "kind": "Space", "metadata": metadata, "spec": spec, "status": space.status});
        }
        object["metadata"]["annotations"][PLANE] = json!(key.plane());
        object
    }

    fn made_up(&self, key: &Key, spec: Value) -> Value {
        use super::standing::Health::*;
        let (kind, standing) = (key.kind(), self.standing(key));
        let status = match standing.health {
            Fine => "True",
            Unknown => "Unknown",
            Stuck | Waiting => "False",
        };
        let ready = json!({"type": "Ready", "status": status, "message": standing.message});
        json!({
            "apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": key.name()}, "spec": spec,
            "status": {"phase": standing.phase, "conditions": [ready]},
        })
    }
}

/// Removes the API server's and kubectl's records of who wrote what.
pub fn strip(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.remove(LAST_APPLIED);
        }
    }
}

/// Bundles, Templates, Deliveries and ProviderConfigs may carry Secrets within them.
pub fn hide_secrets(value: &mut Value) {
    each_secret_entry(value, &|entry| *entry = json!(HIDDEN));
}

pub fn each_secret_entry(value: &mut Value, change: &impl Fn(&mut Value)) {
    if value["kind"] == "Secret" {
        strip(value);
        for field in ["data", "stringData"] {
            match value.get_mut(field) {
                Some(Value::Object(entries)) => entries.values_mut().for_each(change),
                other => other.into_iter().for_each(change),
            }
        }
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| each_secret_entry(field, change)),
        Value::Array(items) => items.iter_mut().for_each(|item| each_secret_entry(item, change)),
        _ => {}
    }
}
