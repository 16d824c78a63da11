//! The cached objects. In a large fleet most have not been changed or read recently, and those are kept as JSON, which
//! takes about half the memory.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Mutex, OnceLock, PoisonError},
};

use serde::Serialize;

use crate::{Any, Key, Meta, Object, Spec, Status};

/// An object is packed (kept only as JSON) once this many others have been changed or unpacked after it. So in a small
/// fleet no object is ever packed.
pub(super) const MAX_PARSED: usize = 8192;

/// An object in parsed form, as JSON, or both.
struct Cached {
    parsed: OnceLock<Any>,
    packed: Option<Box<[u8]>>,
}

#[derive(Default)]
pub(super) struct Objects {
    all: HashMap<Key, Cached>,
    /// The keys of the objects that were recently changed or unpacked, oldest first.
    recent: Mutex<VecDeque<Key>>,
}

impl Objects {
    pub fn get(&self, key: &Key) -> Option<&Any> {
        let (key, cached) = self.all.get_key_value(key)?;
        Some(cached.parsed.get_or_init(|| {
            self.recent.lock().unwrap_or_else(PoisonError::into_inner).push_back(key.clone());
            Any::parse(key.clone(), cached.packed.as_deref().unwrap_or_default()).expect("`pack` has parsed it before")
        }))
    }

    /// Stores or removes an object, and returns the one that was there.
    pub fn replace(&mut self, key: &Key, new: Option<Any>) -> Option<Any> {
        let old = self.get(key).cloned();
        // Remove the entry and insert it again. Updating it in place would keep the old object's `Key` allocated in the
        // map, in addition to the new object's.
        self.all.remove(key);
        if let Some(new) = new {
            self.recent.get_mut().unwrap_or_else(PoisonError::into_inner).push_back(key.clone());
            self.all.insert(key.clone(), Cached { parsed: new.into(), packed: None });
        }
        old
    }

    /// Packs the objects that were changed or unpacked longest ago, until at most `MAX_PARSED` remain in `recent`.
    pub fn trim(&mut self) {
        let recent = self.recent.get_mut().unwrap_or_else(PoisonError::into_inner);
        for key in recent.drain(..recent.len().saturating_sub(MAX_PARSED)) {
            let Some(cached) = self.all.get_mut(&key) else { continue };
            cached.packed = cached.packed.take().or_else(|| pack(cached.parsed.get()?));
            if cached.packed.is_some() {
                cached.parsed.take();
            }
        }
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Key> {
        self.all.keys()
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.all.contains_key(key)
    }

    #[cfg(test)]
    pub fn parsed(&self) -> usize {
        self.all.values().filter(|cached| cached.parsed.get().is_some()).count()
    }
}

/// Serializes an object of one of the kinds that a large fleet has many of. Returns `None` for any other kind, or if
/// parsing the JSON would not give an identical object.
fn pack(object: &Any) -> Option<Box<[u8]>> {
    fn json<S: Spec + Serialize>(object: &Object<S>) -> Option<Vec<u8>> {
        #[derive(Serialize)]
        struct Packed<'a, S, Detail> {
            metadata: &'a Meta,
            spec: &'a S,
            status: &'a Status<Detail>,
        }
        serde_json::to_vec(&Packed { metadata: &object.meta, spec: &object.spec, status: &object.status }).ok()
    }
    let packed = match object {
        Any::ClusterRequest(request) => json(request),
        Any::AccessRequest(request) => json(request),
        Any::Cluster(cluster) => json(cluster),
        Any::Access(access) => json(access),
        _ => None,
    }?;
    (Any::parse(object.key().clone(), &packed).ok()? == *object).then(|| packed.as_slice().into())
}
