//! Which provider group each object belongs to, so that a worker's call needs no extra read.

use std::collections::HashMap;

use berth_model::{Key, Kind, marks};
use serde_json::Value;

/// How an object's group is found.
enum Link {
    Group(String),
    /// It is that of another object.
    Through(Key),
}

#[derive(Default)]
pub(crate) struct Groups(HashMap<Key, Link>);

impl Groups {
    /// Takes in an object, or its deletion.
    pub fn observe(&mut self, key: &Key, object: Option<&Value>) {
        match object.and_then(|object| link(key, object)) {
            Some(link) => self.0.insert(key.clone(), link),
            None => self.0.remove(key),
        };
    }

    pub fn of(&self, key: &Key) -> Option<&str> {
        match self.0.get(key)? {
            Link::Group(group) => Some(group),
            Link::Through(other) => self.of(other),
        }
    }
}

fn link(key: &Key, object: &Value) -> Option<Link> {
    let group = |value: &Value| Some(Link::Group(value.as_str()?.into()));
    let through = |kind, name: &Value| Key::platform(kind, key.namespace(), name.as_str()?).ok().map(Link::Through);
    let (spec, label) = (&object["spec"], &object["metadata"]["labels"][marks::PROVIDER]);
    match key.kind() {
        Kind::ProviderConfig => group(&spec["provider"]),
        Kind::ClusterProfile => group(&spec["providerRef"]["name"]),
        Kind::Cluster => through(Kind::ClusterProfile, &spec["profile"]),
        Kind::Access => through(Kind::Cluster, &spec["cluster"]),
        // A tenant can edit this label, but it only lets a worker write that tenant's own Secret.
        Kind::AccessRequest => group(label),
        _ => None,
    }
}
