//! The planes as services see them: typed objects, and a stream of changes.

use std::collections::BTreeMap;

use berth_model::{Any, Change, DnsLabel, Failure, Key, Object, Spec, Time, Write};
use serde_json::Value;

use crate::store::{Event, Store};

/// Any number of planes, with a clock that moves only when it is set.
pub struct Planes {
    /// The present time.
    pub now: Time,
    /// Stands in for admission control: returns why a service's write is refused. By default, none is.
    pub admission: fn(&Write) -> Result<(), String>,
    store: Store,
    objects: BTreeMap<Key, Any>,
    changes: Vec<Change>,
}

impl Default for Planes {
    fn default() -> Self {
        Self::new(Store::default(), Time::UNIX_EPOCH)
    }
}

/// The object that a change is about.
pub fn key_of(change: &Change) -> &Key {
    match change {
        Change::Present(object) => object.key(),
        Change::Deleted(key, _) | Change::Garbled(key) => key,
    }
}

impl Planes {
    /// Planes on an empty store. None is synced yet, so planners wait for [`Self::mark_synced`].
    pub fn new(store: Store, now: Time) -> Self {
        Self { now, admission: |_| Ok(()), store, objects: BTreeMap::new(), changes: Vec::new() }
    }

    /// Reports a plane as synced, as its watcher would. The tasks that depend on that plane are then planned again.
    pub fn mark_synced(&mut self, plane: &DnsLabel) {
        self.changes.push(Change::synced(plane));
    }

    /// Adds a copy of a real plane's object, with its uid and resourceVersion. `json` is what it was parsed from.
    pub fn load(&mut self, object: Any, json: Vec<u8>) {
        self.store.load(object.key(), json, &object.meta().resource_version);
        self.objects.insert(object.key().clone(), object.clone());
        self.changes.push(Change::Present(object));
    }

    /// Reports that an object's JSON cannot be deserialized into its Rust type. See [`Change::Garbled`].
    pub fn mark_garbled(&mut self, key: &Key) {
        self.changes.push(Change::Garbled(key.clone()));
    }

    /// Every object. An object whose current state does not parse appears in the last state that did parse.
    pub fn objects(&self) -> &BTreeMap<Key, Any> {
        &self.objects
    }

    /// One object, if it exists and is of this kind.
    pub fn get<S: Spec>(&self, key: &Key) -> Option<&Object<S>> {
        self.objects.get(key).and_then(S::of).map(|object| &**object)
    }

    /// Like [`Self::get`], for the key of a reference, which is `None` if the reference is unset or its name is not
    /// valid.
    pub fn follow<S: Spec>(&self, key: Option<Key>) -> Option<&Object<S>> {
        self.get(&key?)
    }

    /// Every object of one kind, in the order of their keys.
    pub fn all<S: Spec + 'static>(&self) -> impl Iterator<Item = &Object<S>> {
        self.objects.values().filter_map(S::of).map(|object| &**object)
    }

    /// One object as JSON.
    pub fn json(&self, key: &Key) -> Option<&Value> {
        self.store.get(key)
    }

    /// Every change so far, oldest first. The real `state` stream keeps only the latest change to each object.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// The objects whose state has at any time failed to parse.
    pub fn garbled(&self) -> impl Iterator<Item = &Key> {
        self.changes.iter().filter(|change| matches!(change, Change::Garbled(_))).map(key_of)
    }

    /// See [`Store::create`].
    pub fn create(&mut self, key: &Key, body: &Value) {
        self.store.create(key, body, self.now);
        self.publish();
    }

    /// See [`Store::patch`].
    pub fn patch(&mut self, key: &Key, patch: &Value) {
        self.store.patch(key, patch);
        self.publish();
    }

    /// See [`Store::delete`].
    pub fn delete(&mut self, key: &Key) {
        self.store.delete(key, self.now);
        self.publish();
    }

    /// See [`Store::remove`].
    pub fn remove(&mut self, key: &Key) {
        self.store.remove(key);
        self.publish();
    }

    /// Whether a write's precondition holds.
    pub fn admits(&self, write: &Write) -> bool {
        self.store.admits(&write.key, &write.op)
    }

    /// Makes a service's conditional write.
    pub fn write(&mut self, write: &Write) -> Result<(), Failure> {
        (self.admission)(write).map_err(Failure::Refused)?;
        self.store.write(&write.key, &write.op, self.now)?;
        self.publish();
        Ok(())
    }

    /// Does a watcher's work: turns the store's events into changes.
    fn publish(&mut self) {
        let parse = |key: &Key, object: &Value| Any::parse(key.clone(), object.to_string().as_bytes()).ok();
        for event in self.store.take_events() {
            let change = match event {
                Event::Written(key) => match self.store.get(&key).and_then(|object| parse(&key, object)) {
                    Some(object) => {
                        self.objects.insert(key, object.clone());
                        Change::Present(object)
                    }
                    None => Change::Garbled(key),
                },
                Event::Removed(key, last) => {
                    self.objects.remove(&key);
                    let meta = parse(&key, &last).map(|last| last.meta().clone()).unwrap_or_default();
                    Change::Deleted(key, meta)
                }
            };
            self.changes.push(change);
        }
    }
}
