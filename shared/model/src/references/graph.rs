//! An index of references in both directions.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    declared::references,
    orphan::Orphan,
    reference::{Reference, Target},
};
use crate::{Any, Change, DnsLabel, Key, Kind, Spec, kinds::*};

/// The result of looking up the target of a reference.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resolved<'a> {
    /// The object, as it was last seen.
    Found(&'a Any),
    /// The target is known not to exist.
    Missing,
    /// Its plane is not synced, its state does not parse, or no plane stores its kind.
    Unknown,
}

/// The objects of all planes, with their references in both directions.
#[derive(Clone, Default)]
pub struct Graph {
    objects: BTreeMap<Key, Any>,
    garbled: BTreeSet<Key>,
    requests: HashMap<Tenant, Key>,
    referrers: HashMap<Target, BTreeSet<Key>>,
}

impl FromIterator<Change> for Graph {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        let mut graph = Self::default();
        changes.into_iter().for_each(|change| graph.apply(change));
        graph
    }
}

impl Graph {
    /// Applies one change. Nothing in a plane is reported as missing until a change says that the plane is synced.
    pub fn apply(&mut self, change: Change) {
        let (key, new) = match change {
            Change::Present(object) => (object.key().clone(), Some(object)),
            Change::Deleted(key, _) => (key, None),
            Change::Garbled(key) => {
                self.garbled.insert(key);
                return;
            }
        };
        self.garbled.remove(&key);
        if let Some(old) = self.objects.remove(&key) {
            for Reference { target, .. } in references(&old) {
                if self.referrers.get_mut(&target).is_some_and(|keys| keys.remove(&key) && keys.is_empty()) {
                    self.referrers.remove(&target);
                }
            }
            if let Any::ClusterRequest(request) = old {
                self.requests.remove(&request.tenant());
            }
        }
        let Some(new) = new else { return };
        for Reference { target, .. } in references(&new) {
            self.referrers.entry(target).or_default().insert(key.clone());
        }
        if let Any::ClusterRequest(request) = &new {
            self.requests.insert(request.tenant(), key.clone());
        }
        self.objects.insert(key, new);
    }

    /// One object, as it was last seen.
    pub fn get(&self, key: &Key) -> Option<&Any> {
        self.objects.get(key)
    }

    /// Every object, by plane, kind, namespace and name.
    pub fn objects(&self) -> impl Iterator<Item = &Any> {
        self.objects.values()
    }

    /// The objects whose latest state cannot be deserialized.
    pub fn garbled(&self) -> &BTreeSet<Key> {
        &self.garbled
    }

    /// Whether the graph holds all of a plane's objects.
    pub fn is_synced(&self, plane: &DnsLabel) -> bool {
        let marker = Key::marker(plane);
        !self.garbled.contains(&marker) && matches!(self.get(&marker), Some(Any::Plane(plane)) if plane.spec.synced)
    }

    /// Follows a reference.
    pub fn resolve(&self, target: &Target) -> Resolved<'_> {
        let found = match target {
            Target::Named(key) => self.get(key),
            Target::Exactly(key, uid) => self.get(key).filter(|object| object.meta().uid == *uid),
            Target::Tenant(tenant) => self.requests.get(tenant).and_then(|key| self.get(key)),
        };
        let may_be_target = |key: &Key| key.kind() == Kind::ClusterRequest && key.plane() == target.plane();
        match (found, target) {
            (Some(object), _) => Resolved::Found(object),
            _ if !self.is_synced(target.plane()) => Resolved::Unknown,
            (_, Target::Tenant(_)) if self.garbled.iter().any(may_be_target) => Resolved::Unknown,
            (_, Target::Named(key) | Target::Exactly(key, _))
                if key.kind() == Kind::Worker || self.garbled.contains(key) =>
            {
                Resolved::Unknown
            }
            _ => Resolved::Missing,
        }
    }

    /// The objects that refer to this one, in the order of their keys.
    pub fn referrers(&self, key: &Key) -> Vec<&Any> {
        let mut targets = vec![Target::Named(key.clone())];
        if let Some(object) = self.get(key) {
            targets.push(Target::Exactly(key.clone(), object.meta().uid.clone()));
            targets.extend(ClusterRequestSpec::of(object).map(|request| Target::Tenant(request.tenant())));
        }
        let keys: BTreeSet<&Key> = targets.iter().filter_map(|target| self.referrers.get(target)).flatten().collect();
        keys.into_iter().filter_map(|key| self.get(key)).collect()
    }

    /// An object's references whose targets are known not to exist.
    pub fn dangling(&self, object: &Any) -> Vec<Reference> {
        references(object).into_iter().filter(|to| self.resolve(&to.target) == Resolved::Missing).collect()
    }

    /// Whether an object has lost its owner, and why. An owner in a plane that is not synced is unknown, not lost.
    pub fn orphan(&self, object: &Any) -> Option<Orphan> {
        let is_missing = |owner: &Target| self.resolve(owner) == Resolved::Missing;
        self.is_synced(object.key().plane()).then(|| Orphan::of(object, is_missing))?
    }
}
