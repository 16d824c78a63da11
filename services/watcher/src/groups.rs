//! Which provider group each object belongs to, and which namespaces are spaces, so that a call needs no extra read.

use std::collections::HashMap;

use berth_model::{
    Key, Kind,
    kinds::{Space, SpaceSpec},
    marks,
};
use serde_json::Value;

/// How an object's group is found.
enum Link {
    Group(String),
    /// It is that of another object.
    Through(Key),
    /// It has none, and is a space.
    Space,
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
            Link::Space => None,
        }
    }

    pub fn is_space(&self, namespace: &str) -> bool {
        SpaceSpec::key(namespace).is_some_and(|key| self.0.contains_key(&key))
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
        Kind::Access | Kind::Delivery => through(Kind::Cluster, &spec["cluster"]),
        // A tenant can edit this label, but it only lets a worker write that tenant's own Secret.
        Kind::AccessRequest => group(label),
        Kind::Namespace if Space::from_platform(object).is_ok_and(|space| space.is_space()) => Some(Link::Space),
        _ => None,
    }
}
