//! A copy of all planes in memory, with Kubernetes' rules for versions and finalizers.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use berth_inspect::{Fleet, redact};
use berth_model::{Any, Change, Key, Kind, Meta, Object, Op, Spec, Time, Write, names};
use serde_json::{Value, json};

use super::fields;

pub type Objects = BTreeMap<Key, Any>;

pub struct World<'a> {
    pub now: Time,
    pub objects: Objects,
    /// Every change, in order, after one for each object that there was.
    pub log: Vec<Change>,
    /// The cause that the audit log would give for the last write to each object.
    pub causes: HashMap<Key, String>,
    /// What was assumed, or could not be predicted.
    pub notes: BTreeSet<String>,
    fleet: &'a Fleet,
    /// The objects that differ from the fleet's.
    written: HashMap<Key, Value>,
}

impl<'a> World<'a> {
    pub fn of(fleet: &'a Fleet, now: Time) -> Self {
        let present = fleet.graph.objects().cloned().map(Change::Present);
        Self {
            now,
            objects: fleet.graph.objects().map(|object| (object.key().clone(), object.clone())).collect(),
            log: present.chain(fleet.graph.garbled().iter().cloned().map(Change::Garbled)).collect(),
            causes: HashMap::new(),
            notes: BTreeSet::new(),
            fleet,
            written: HashMap::new(),
        }
    }

    /// The objects as they are now. Causes and notes start anew.
    pub fn checkpoint(&mut self) -> Objects {
        self.causes.clear();
        self.notes.clear();
        self.objects.clone()
    }

    pub fn get(&self, key: &Key) -> Option<&Any> {
        self.objects.get(key)
    }

    pub fn is_new(&self, key: &Key) -> bool {
        self.fleet.graph.get(key).is_none()
    }

    pub fn follow<S: Spec>(&self, key: Option<Key>) -> Option<&Object<S>> {
        self.objects.get(&key?).and_then(S::of).map(|object| &**object)
    }

    pub fn all<S: Spec + 'static>(&self) -> impl Iterator<Item = &Object<S>> {
        self.objects.values().filter_map(S::of).map(|object| &**object)
    }

    /// The last metadata of the objects that have gone in this copy.
    pub fn departed(&self, kind: Kind) -> impl Iterator<Item = &Meta> {
        self.log.iter().filter_map(move |change| match change {
            Change::Deleted(key, last) if key.kind() == kind => Some(last),
            _ => None,
        })
    }

    fn json(&self, key: &Key) -> Option<Value> {
        self.get(key)?;
        let mut object = self.written.get(key).cloned().or_else(|| self.fleet.stored(key))?;
        redact::strip_bookkeeping(&mut object);
        Some(object)
    }

    pub fn create(&mut self, key: &Key, body: &Value) {
        // Merging drops the nulls, as a server does.
        let mut object = json!({});
        json_patch::merge(&mut object, body);
        let uid = format!("preview-{}", names::long_hash(&[&self.log.len().to_string()]));
        let generation = i64::from(has_generation(key));
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"uid": uid, "generation": generation, "creationTimestamp": self.now}}),
        );
        self.store(key, object);
    }

    pub fn patch(&mut self, key: &Key, patch: &Value) {
        let (Some(old), Some(meta)) = (self.json(key), self.get(key).map(Any::meta)) else { return };
        let mut object = old.clone();
        json_patch::merge(&mut object, patch);
        let desired = |object: &Value| {
            let mut desired = fields::authored(object);
            desired["metadata"] = Value::Null;
            desired
        };
        if has_generation(key) && desired(&object) != desired(&old) {
            object["metadata"]["generation"] = json!(meta.generation + 1);
        }
        if object != old {
            self.store(key, object);
        }
    }

    pub fn delete(&mut self, key: &Key) {
        let Some(meta) = self.get(key).map(Any::meta).filter(|meta| !meta.is_deleting()) else { return };
        if meta.finalizers.is_empty() && key.kind() != Kind::Namespace {
            return self.remove(key);
        }
        let generation = meta.generation + i64::from(has_generation(key));
        self.patch(key, &json!({"metadata": {"deletionTimestamp": self.now, "generation": generation}}));
    }

    pub fn remove(&mut self, key: &Key) {
        self.log.extend(self.objects.remove(key).map(|last| Change::Deleted(key.clone(), last.meta().clone())));
    }

    fn store(&mut self, key: &Key, mut object: Value) {
        object["metadata"]["resourceVersion"] = json!(format!("preview-{}", self.log.len()));
        let Ok(parsed) = Any::parse(key.clone(), object.to_string().as_bytes()) else {
            self.notes.insert(format!("the services could not read {key}, and would leave it alone"));
            return self.log.push(Change::Garbled(key.clone()));
        };
        // A namespace goes only once it is empty.
        let is_gone =
            parsed.meta().is_deleting() && parsed.meta().finalizers.is_empty() && key.kind() != Kind::Namespace;
        self.objects.insert(key.clone(), parsed.clone());
        self.written.insert(key.clone(), object);
        if is_gone { self.remove(key) } else { self.log.push(Change::Present(parsed)) }
    }

    /// Makes a conditional write, and returns whether its condition held.
    pub fn write(&mut self, Write { key, op, audit, .. }: &Write) -> bool {
        let live = self.get(key).map(|object| object.meta().version());
        let holds = match op {
            Op::Create(_) | Op::ConfirmGone(None) => live.is_none(),
            Op::ConfirmGone(Some(uid)) => live.is_none_or(|live| live.uid != *uid),
            Op::Patch(read, _) | Op::Status(read, _) | Op::Delete(read) | Op::Confirm(read) => {
                live.as_ref() == Some(read)
            }
            // The rest concern Secrets, which no planner reads.
            _ => true,
        };
        if !holds {
            return false;
        }
        match op {
            Op::Create(object) => self.create(key, object),
            Op::Patch(_, patch) => self.patch(key, patch),
            Op::Status(_, status) => self.patch(key, &json!({"status": status})),
            Op::Delete(_) => self.delete(key),
            _ => {}
        }
        self.causes.extend(audit.as_ref().map(|audit| (key.clone(), audit.cause.clone())));
        true
    }
}

fn has_generation(key: &Key) -> bool {
    ![Kind::Namespace, Kind::RoleBinding].contains(&key.kind())
}
