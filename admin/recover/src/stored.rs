//! Reads the objects in a backup, which holds them as etcd's entries.

use berth_host::{Archive, Entry};
use berth_model::{DnsLabel, Kind, Object, Spec};
use serde_json::Value;

/// Whether an etcd entry holds an object of this kind.
pub fn has_kind(entry: &Entry, kind: Kind) -> bool {
    entry.key.starts_with(format!("/registry/{}/{}/", kind.group(), kind.plural()).as_bytes())
}

/// The object in an etcd entry, typed and as JSON, if it is of this kind.
pub fn parse<S: Spec>(entry: &Entry) -> Option<(Object<S>, Value)> {
    let stored = has_kind(entry, S::KIND).then(|| serde_json::from_slice(&entry.value).ok())??;
    Some((Object::from_platform(&stored).ok()?, stored))
}

/// The platform plane's objects of one kind.
pub fn all<S: Spec>(archive: &Archive) -> Vec<Object<S>> {
    let platform = archive.planes.iter().filter(|plane| plane.name == *DnsLabel::platform());
    platform.flat_map(|plane| &plane.entries).filter_map(parse).map(|(object, _)| object).collect()
}

/// Changes the platform plane's objects of one kind. `change` edits an object's JSON, and returns whether it changed
/// anything.
pub fn edit<S: Spec>(archive: &mut Archive, change: impl Fn(&Object<S>, &mut Value) -> bool) {
    let platform = archive.planes.iter_mut().filter(|plane| plane.name == *DnsLabel::platform());
    for entry in platform.flat_map(|plane| &mut plane.entries) {
        if let Some((object, mut stored)) = parse(entry)
            && change(&object, &mut stored)
        {
            entry.value = stored.to_string().into();
        }
    }
}
