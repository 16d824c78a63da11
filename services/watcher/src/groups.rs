//! Remembers which provider group each object belongs to, and which namespaces are spaces. `permit.rs` uses this index
//! to check a call without reading from the plane.

use std::collections::HashMap;

use berth_kube::ObjectExt;
use berth_model::{
    Key, Kind,
    kinds::{ClusterSnapshotStatus, LocalRef, Space, SpaceSpec},
    well_known,
};
use serde::Deserialize;
use serde_json::Value;

/// How an object's group is found.
enum Link {
    Group(String),
    /// The object belongs to the same group as this other object.
    Through(Key),
    /// The object is the Namespace of a space. Spaces belong to no group.
    Space {
        is_for_request: bool,
    },
}

#[derive(Default)]
pub(crate) struct ProviderGroups(HashMap<Key, Link>);

impl ProviderGroups {
    /// Records an object's new state or, for `None`, its deletion.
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
            Link::Space { .. } => None,
        }
    }

    /// Whether a namespace is the space of a ClusterRequest that was made for an account.
    pub fn is_request_space(&self, key: &Key) -> bool {
        matches!(self.0.get(key), Some(Link::Space { is_for_request: true }))
    }

    pub fn is_space(&self, namespace: &str) -> bool {
        SpaceSpec::key(namespace).is_some_and(|key| self.0.contains_key(&key))
    }
}

/// The fields that lead to a group, from the specs of several kinds. Every object passes through here, so the rest of a
/// spec, which may be large, is not parsed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct References {
    provider: Option<String>,
    provider_ref: Option<LocalRef>,
    profile: Option<String>,
    cluster: Option<String>,
}

/// The group that a ClusterProfile names.
pub(crate) fn of_profile(profile: &Value) -> Option<String> {
    Some(references(profile)?.provider_ref?.name)
}

fn references(object: &Value) -> Option<References> {
    object.spec_as().ok()
}

fn link(key: &Key, object: &Value) -> Option<Link> {
    let through = |kind, name: String| Key::platform(kind, key.namespace(), &name).ok().map(Link::Through);
    match key.kind() {
        Kind::ProviderConfig => references(object)?.provider.map(Link::Group),
        Kind::ClusterProfile => of_profile(object).map(Link::Group),
        Kind::Cluster => through(Kind::ClusterProfile, references(object)?.profile?),
        Kind::Access | Kind::Delivery => through(Kind::Cluster, references(object)?.cluster?),
        Kind::ClusterSnapshot => Some(Link::Group(object.status_as::<ClusterSnapshotStatus>().ok()?.source?.provider)),
        // A tenant can edit this label. That is harmless: it only lets another group's worker write the Secret of the
        // tenant's own request.
        Kind::AccessRequest => Some(Link::Group(object.label(well_known::PROVIDER)?.into())),
        Kind::Namespace if Space::from_platform(object).is_ok_and(|space| space.is_space()) => {
            Some(Link::Space { is_for_request: object.annotation(well_known::FOR_REQUEST).is_some() })
        }
        _ => None,
    }
}
