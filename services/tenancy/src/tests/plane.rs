//! A platform plane in memory, with the tenancy planner on it.

use std::collections::BTreeMap;

use berth_model::{Any, Change, DnsLabel, Engine, Key, Kind, Op, Plan, Planner, Time, Write, well_known};
use chrono::TimeDelta;
use serde_json::{Value, json};

use crate::{ChartJob, Tenancy};

pub struct Plane {
    engine: Engine<Tenancy>,
    objects: BTreeMap<Key, Value>,
    pub now: Time,
}

/// The key of an object. Clusters are in the namespace `clusters`, and other namespaced objects in the space `shop`.
pub fn key(kind: Kind, name: &str) -> Key {
    Key::platform(kind, if kind == Kind::Cluster { "clusters" } else { "shop" }, name).unwrap()
}

fn status(generation: &Value, phase: &str, is_ready: bool) -> Value {
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "reason": "Test", "message": "", "lastTransitionTime": Time::UNIX_EPOCH});
    json!({"observedGeneration": generation, "phase": phase, "conditions": [ready]})
}

impl Plane {
    /// A plane with the ready Cluster `one` and the Account `web`, whose only member is `ann`.
    pub fn new() -> Self {
        let mut plane =
            Self { engine: Engine::new(Tenancy), objects: BTreeMap::new(), now: Time::UNIX_EPOCH + TimeDelta::days(1) };
        plane.engine.apply(Change::synced(&DnsLabel::platform()));
        plane.add_cluster("one", json!({well_known::SPACES: "true"}));
        plane.put(Kind::Account, "web", json!({"spec": {"subjects": [{"kind": "User", "name": "ann"}]}}));
        plane
    }

    /// The same, with the open space `shop` of that account.
    pub fn with_open_space() -> Self {
        let mut plane = Self::new();
        plane.add_space("shop");
        plane.converge();
        plane
    }

    pub fn add_cluster(&mut self, name: &str, labels: Value) -> Key {
        let metadata = json!({"labels": labels, "annotations": {well_known::WORKER: "worker"}});
        let spec = json!({"profile": "p", "tenancy": "Shared"});
        self.put(
            Kind::Cluster,
            name,
            json!({"metadata": metadata, "spec": spec, "status": status(&json!(1), "Ready", true)}),
        )
    }

    pub fn set_cluster_ready(&mut self, name: &str, is_ready: bool) {
        let phase = if is_ready { "Ready" } else { "Not Ready" };
        self.put(Kind::Cluster, name, json!({"status": status(&json!(1), phase, is_ready)}));
    }

    pub fn add_space(&mut self, name: &str) -> Key {
        self.put(Kind::Namespace, name, json!({"metadata": {"labels": {well_known::ACCOUNT: "web"}}}))
    }

    /// Creates an object, or merges a patch into it.
    pub fn put(&mut self, kind: Kind, name: &str, patch: Value) -> Key {
        self.merge(&key(kind, name), &patch);
        key(kind, name)
    }

    pub fn merge(&mut self, key: &Key, patch: &Value) {
        let uid = format!("{}-{}", key.kind().name().to_ascii_lowercase(), key.name().replace('.', "-"));
        let new =
            json!({"metadata": {"uid": uid, "resourceVersion": "1", "generation": 0, "creationTimestamp": self.now}});
        let old = self.objects.get(key).cloned();
        let mut object = old.clone().unwrap_or(new);
        json_patch::merge(&mut object, patch);
        let spec = |object: &Value| {
            [&object["spec"], &object["resources"], &object["metadata"]["deletionTimestamp"]].map(Value::clone)
        };
        if old.is_none_or(|old| spec(&old) != spec(&object)) {
            object["metadata"]["generation"] = json!(object["metadata"]["generation"].as_i64().unwrap() + 1);
        }
        let parsed = Any::parse(key.clone(), object.to_string().as_bytes()).unwrap();
        if parsed.meta().is_deleting() && parsed.meta().finalizers.is_empty() {
            return self.lose(key);
        }
        self.engine.apply(Change::Present(parsed));
        self.objects.insert(key.clone(), object);
    }

    /// Deletes an object as a user would. It stays until its finalizers are removed.
    pub fn delete(&mut self, key: &Key) {
        self.merge(key, &json!({"metadata": {"deletionTimestamp": self.now}}));
    }

    /// Removes an object without a deletion, as restoring an older backup does.
    pub fn lose(&mut self, key: &Key) {
        self.objects.remove(key);
        self.engine.apply(Change::Deleted(key.clone(), Default::default()));
    }

    /// An object; `null` if there is none.
    pub fn get(&self, key: &Key) -> &Value {
        self.objects.get(key).unwrap_or(&Value::Null)
    }

    /// The reason of an object's Ready condition.
    pub fn reason(&self, key: &Key) -> String {
        let object = self.get(key);
        let annotation = object["metadata"]["annotations"][well_known::SPACE_STATUS].as_str();
        let status = annotation.map_or(object["status"].clone(), |status| serde_json::from_str(status).unwrap());
        let ready = status["conditions"].as_array().unwrap().iter().find(|condition| condition["type"] == "Ready");
        ready.unwrap()["reason"].as_str().unwrap().into()
    }

    /// The Deliveries whose source is of this kind.
    pub fn deliveries(&self, source: Kind) -> Vec<Key> {
        self.objects
            .iter()
            .filter(|(_, object)| object["spec"]["source"]["kind"] == source.name())
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// The objects in those Deliveries.
    pub fn delivered(&self, source: Kind) -> Vec<Value> {
        self.deliveries(source)
            .iter()
            .flat_map(|key| self.get(key)["spec"]["objects"].as_array().unwrap().clone())
            .collect()
    }

    /// What the planner would do for an object now.
    pub fn plan(&mut self, key: &Key) -> Plan<Box<ChartJob>> {
        let task = self.engine.object(key).and_then(|object| Tenancy.tasks(object).pop());
        task.map_or_else(Plan::idle, |task| self.engine.plan(&task, self.now))
    }

    /// The verb and the kind of each write in that plan.
    pub fn writes(&mut self, key: &Key) -> Vec<(&'static str, Kind)> {
        self.plan(key).chains.concat().iter().map(|write| (write.op.verb(), write.key.kind())).collect()
    }

    /// Plans every object and makes the writes, until planning changes nothing. No worker answers meanwhile.
    pub fn reconcile(&mut self) {
        for _ in 0..50 {
            let before = self.objects.clone();
            for object in before.keys() {
                for Write { key, op, .. } in self.plan(object).chains.concat() {
                    match op {
                        Op::Create(patch) | Op::Patch(_, patch) => self.merge(&key, &patch),
                        Op::Status(_, status) => self.merge(&key, &json!({"status": status})),
                        Op::Delete(_) => self.delete(&key),
                        _ => {}
                    }
                }
            }
            if self.objects == before {
                return;
            }
        }
        panic!("the planners keep writing: {:#?}", self.objects);
    }

    /// Answers as a worker does when it has applied, or removed, the Deliveries whose source is of this kind.
    pub fn confirm(&mut self, source: Kind) {
        for key in self.deliveries(source) {
            let delivery = self.get(&key);
            let mut patch = json!({"status": status(&delivery["metadata"]["generation"], "Applied", true)});
            if let Some((serial, hard)) = berth_model::kinds::share_in(&delivery["spec"]["objects"][0]) {
                patch["status"]["quota"] = json!({"serial": serial, "status": {"hard": hard}});
            }
            if !delivery["metadata"]["deletionTimestamp"].is_null() {
                patch["metadata"] = json!({"finalizers": []});
            }
            self.merge(&key, &patch);
        }
    }

    /// Reconciles, with workers that confirm every Delivery, until nothing changes.
    pub fn converge(&mut self) {
        for _ in 0..50 {
            let before = self.objects.clone();
            self.reconcile();
            Kind::ALL.iter().for_each(|&source| self.confirm(source));
            if self.objects == before {
                return;
            }
        }
        panic!("the planners do not converge: {:#?}", self.objects);
    }
}

pub fn config_map(value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"value": value}})
}

/// A Template of one ConfigMap.
pub fn template(value: &str) -> Value {
    json!({"resources": {"manifests": [config_map(value)]}})
}
