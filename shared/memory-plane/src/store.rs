//! JSON objects, stored by the rules of a Kubernetes API server.

use std::{cell::OnceCell, collections::HashMap};

use berth_model::{
    Failure, Key, Kind, Op, Time, Version, Written,
    json::{ObjectExt, ObjectMutExt},
    names,
};
use serde_json::{Map, Value};

/// What a watch on the store would report.
#[derive(Debug)]
pub enum Event {
    /// The object was created or changed.
    Written(Key),
    /// The object is gone. This was its last state.
    Removed(Key, Value),
}

/// One stored object. An object loaded from a real plane is parsed only when it is first used, because most objects of
/// a large fleet are never used.
struct Stored {
    loaded: Vec<u8>,
    parsed: OnceCell<Value>,
}

impl Stored {
    fn value(&self) -> &Value {
        self.parsed.get_or_init(|| serde_json::from_slice(&self.loaded).unwrap_or_default())
    }

    fn value_mut(&mut self) -> &mut Value {
        self.value();
        self.parsed.get_mut().expect("it has just been parsed")
    }
}

/// The objects of any number of planes. The cost of a write does not depend on how many there are.
pub struct Store {
    objects: HashMap<Key, Stored>,
    /// The last resourceVersion that was given out.
    revision: u64,
    new_uid: fn(&Key, u64) -> String,
    events: Vec<Event>,
}

impl Default for Store {
    fn default() -> Self {
        Self::with_uids(|_, revision| names::long_hash(&[&revision.to_string()]))
    }
}

impl Store {
    /// An empty store that makes each new object's uid from its key and a number that is never repeated.
    pub fn with_uids(new_uid: fn(&Key, u64) -> String) -> Self {
        Self { objects: HashMap::new(), revision: 0, new_uid, events: Vec::new() }
    }

    /// One object.
    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.objects.get(key).map(Stored::value)
    }

    /// Every object, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Value)> {
        self.objects.iter().map(|(key, stored)| (key, stored.value()))
    }

    /// The events since the last call, oldest first.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Stores a copy of a real plane's object as it is, and reports no event.
    pub(crate) fn load(&mut self, key: &Key, json: Vec<u8>, resource_version: &str) {
        // Continue numbering above the loaded resourceVersion, or a later write could give the object the same one
        // again.
        self.revision = self.revision.max(resource_version.parse().unwrap_or(0));
        self.objects.insert(key.clone(), Stored { loaded: json, parsed: OnceCell::new() });
    }

    /// Creates an object, replacing any that has the same key. Unlike an API server, it keeps a status that `body` has.
    pub fn create(&mut self, key: &Key, body: &Value, now: Time) {
        // Merging into an empty object drops the nulls, as an API server does.
        let mut object = Value::Object(Map::new());
        json_patch::merge(&mut object, body);
        object.set_uid(&(self.new_uid)(key, self.revision));
        object.set_generation(has_generation(key).into());
        object.set_created(now);
        self.objects.insert(key.clone(), Stored { loaded: Vec::new(), parsed: object.into() });
        self.commit(key, false);
    }

    /// Applies a JSON merge patch, if the object exists. A patch that changes nothing keeps the resourceVersion.
    pub fn patch(&mut self, key: &Key, patch: &Value) {
        let Some(object) = self.objects.get_mut(key).map(Stored::value_mut) else { return };
        if !would_change(object, patch) {
            return;
        }
        let changes_spec = patch.as_object().into_iter().flatten().any(|(field, patch)| {
            !["metadata", "status"].contains(&field.as_str()) && would_change(&object[field], patch)
        });
        json_patch::merge(object, patch);
        self.commit(key, changes_spec);
    }

    /// Deletes an object as a user would. One that has finalizers gets a deletion timestamp, and stays until they are
    /// removed.
    pub fn delete(&mut self, key: &Key, now: Time) {
        let Some(object) = self.objects.get_mut(key).map(Stored::value_mut) else { return };
        if !is_removal_blocked(key, object) {
            self.remove(key);
        } else if !object.is_deleting() {
            object.set_deleted(now);
            self.commit(key, true);
        }
    }

    /// Removes an object at once, whatever its finalizers, as restoring an older backup does.
    pub fn remove(&mut self, key: &Key) {
        if let Some(mut stored) = self.objects.remove(key) {
            self.events.push(Event::Removed(key.clone(), stored.value_mut().take()));
        }
    }

    /// Whether an operation's precondition holds.
    pub fn admits(&self, key: &Key, op: &Op) -> bool {
        let live = self.version(key);
        match op {
            Op::Create(_) | Op::ConfirmGone(None) => live.is_none(),
            Op::ConfirmGone(Some(uid)) => live.is_none_or(|live| live.uid != *uid),
            Op::Patch(read, _) | Op::Status(read, _) | Op::Delete(read) | Op::Confirm(read) => {
                live.as_ref() == Some(read)
            }
            // The other operations are on Secrets. No planner reads those, so they succeed and do nothing.
            _ => true,
        }
    }

    /// Carries out a service's conditional operation, as a watcher would.
    pub fn write(&mut self, key: &Key, op: &Op, now: Time) -> Result<Written, Failure> {
        if !self.admits(key, op) {
            return Err(Failure::Conflict);
        }
        match op {
            Op::Create(object) => self.create(key, object, now),
            Op::Patch(_, patch) => self.patch(key, patch),
            Op::Status(_, status) => self.patch_status(key, status),
            Op::Delete(_) => self.delete(key, now),
            _ => {}
        }
        Ok(Written { version: self.version(key), ..Written::default() })
    }

    fn patch_status(&mut self, key: &Key, patch: &Value) {
        let object = self.objects.get_mut(key).map(Stored::value_mut);
        if let Some(object) = object.filter(|object| would_change(&object["status"], patch)) {
            json_patch::merge(&mut object["status"], patch);
            self.commit(key, false);
        }
    }

    fn version(&self, key: &Key) -> Option<Version> {
        let object = self.get(key)?;
        Some(Version {
            uid: object.uid().unwrap_or_default().into(),
            resource_version: object.resource_version().unwrap_or_default().into(),
        })
    }

    /// Gives a changed object its next resourceVersion, and removes it if the change has completed its deletion.
    fn commit(&mut self, key: &Key, is_new_generation: bool) {
        let Some(object) = self.objects.get_mut(key).map(Stored::value_mut) else { return };
        self.revision += 1;
        object.set_resource_version(&self.revision.to_string());
        if is_new_generation && has_generation(key) {
            object.set_generation(object.generation().unwrap_or(0) + 1);
        }
        if object.is_deleting() && !is_removal_blocked(key, object) {
            self.remove(key);
        } else {
            self.events.push(Event::Written(key.clone()));
        }
    }
}

fn has_generation(key: &Key) -> bool {
    ![Kind::Namespace, Kind::RoleBinding].contains(&key.kind())
}

/// Whether an object stays, with a deletion timestamp, when it is deleted. One with finalizers does. A Namespace always
/// does, until the namespace controller has emptied and removed it.
fn is_removal_blocked(key: &Key, object: &Value) -> bool {
    key.kind() == Kind::Namespace || object.has_finalizers()
}

/// Whether a merge patch would change a value. Applying the patch and then comparing would need a copy of the object
/// for each write.
fn would_change(value: &Value, patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => {
            !value.is_object() || fields.iter().any(|(field, patch)| would_change(&value[field], patch))
        }
        replacement => value != replacement,
    }
}
