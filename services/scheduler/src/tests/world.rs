//! Planes in memory, with Kubernetes' rules for versions and finalizers, and the state stream that they feed.

use std::collections::BTreeMap;

use berth_model::{Any, Change, Key, Kind, Object, Op, Spec, Time, Version, Write};
use serde_json::{Value, json};

#[derive(Default)]
pub struct World {
    pub now: Time,
    objects: BTreeMap<Key, (Value, Any)>,
    /// Every change, in order. The stream itself keeps only each object's last.
    pub log: Vec<(Key, Change)>,
}

impl World {
    pub fn all<S: Spec + 'static>(&self) -> impl Iterator<Item = &Object<S>> {
        self.objects.values().filter_map(|(_, object)| S::of(object)).map(|object| &**object)
    }

    pub fn get<S: Spec + 'static>(&self, key: &Key) -> Option<&Object<S>> {
        S::of(&self.objects.get(key)?.1).map(|object| &**object)
    }

    pub fn create(&mut self, key: &Key, mut object: Value) {
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"uid": format!("u{}", self.log.len()), "generation": 1, "creationTimestamp": self.now}}),
        );
        self.store(key, object);
    }

    pub fn patch(&mut self, key: &Key, patch: &Value) {
        let mut object = self.objects[key].0.clone();
        json_patch::merge(&mut object, patch);
        if object["spec"] != self.objects[key].0["spec"] {
            object["metadata"]["generation"] = json!(self.objects[key].1.meta().generation + 1);
        }
        if object != self.objects[key].0 {
            self.store(key, object);
        }
    }

    pub fn delete(&mut self, key: &Key) {
        let meta = self.objects[key].1.meta().clone();
        if meta.finalizers.is_empty() {
            self.objects.remove(key);
            self.log.push((key.clone(), Change::Deleted(key.clone(), meta)));
        } else if !meta.is_deleting() {
            self.patch(key, &json!({"metadata": {"deletionTimestamp": self.now, "generation": meta.generation + 1}}));
        }
    }

    fn store(&mut self, key: &Key, mut object: Value) {
        object["metadata"]["resourceVersion"] = json!(self.log.len().to_string());
        let parsed = Any::parse(key.clone(), object.to_string().as_bytes()).unwrap();
        if parsed.meta().is_deleting() && parsed.meta().finalizers.is_empty() {
            self.objects.remove(key);
            self.log.push((key.clone(), Change::Deleted(key.clone(), parsed.meta().clone())));
        } else {
            self.log.push((key.clone(), Change::Present(parsed.clone())));
            self.objects.insert(key.clone(), (object, parsed));
        }
    }

    /// Whether a conditional write would succeed.
    pub fn admits(&self, Write { key, op, .. }: &Write) -> bool {
        let live: Option<Version> = self.objects.get(key).map(|(_, object)| object.meta().version());
        match op {
            Op::Create(_) | Op::ConfirmGone(None) => live.is_none(),
            Op::Patch(version, _) | Op::Status(version, _) | Op::Delete(version) | Op::Confirm(version) => {
                live.as_ref() == Some(version)
            }
            other => panic!("the scheduler may not ask for {other:?}"),
        }
    }

    pub fn perform(&mut self, Write { key, op, .. }: &Write) {
        match op {
            Op::Create(object) => self.create(key, object.clone()),
            Op::Patch(_, patch) => self.patch(key, patch),
            Op::Status(_, status) => self.patch(key, &json!({"status": status})),
            Op::Delete(_) => self.delete(key),
            _ => {}
        }
    }

    pub fn configure(&mut self, spec: Value) {
        self.create(&Key::platform(Kind::SchedulerConfig, "", "default").unwrap(), json!({"spec": spec}));
    }
}
