//! A platform plane in memory, with the tenancy planner on it.

use berth_memory_plane::{NamespaceController, Planes, Runner, Store, settle};
use berth_model::{Any, DnsLabel, Key, Kind, Plan, Planner, Priority, Time, kinds::*, well_known};
use chrono::TimeDelta;
use serde_json::{Value, json};

use crate::Tenancy;

/// The test fixture. No worker runs in it, so that a test can look at the state between a Delivery's creation and its
/// confirmation.
pub struct Plane {
    planes: Planes,
    tenancy: Runner<Tenancy>,
}

/// The key of an object. Clusters are in the namespace `clusters`, and other namespaced objects in the space `shop`.
pub fn key(kind: Kind, name: &str) -> Key {
    Key::platform(kind, if kind == Kind::Cluster { "clusters" } else { "shop" }, name).unwrap()
}

/// Uids go into the digests that `stored_forms.rs` checks, so they must not depend on the order of writes.
fn uid_from_name(key: &Key, _: u64) -> String {
    format!("{}-{}", key.kind().name().to_ascii_lowercase(), key.name().replace('.', "-"))
}

fn status(generation: i64, phase: &str, is_ready: bool) -> Value {
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "reason": "Test", "message": "", "lastTransitionTime": Time::UNIX_EPOCH});
    json!({"observedGeneration": generation, "phase": phase, "conditions": [ready]})
}

impl Plane {
    /// A plane with the ready Cluster `one` and the Account `web`, whose only member is `ann`.
    pub fn new() -> Self {
        let mut planes = Planes::new(Store::with_uids(uid_from_name), Time::UNIX_EPOCH + TimeDelta::days(1));
        planes.mark_synced(&DnsLabel::platform());
        let mut plane = Self { planes, tenancy: Runner::new(Tenancy) };
        plane.add_cluster("one", json!({well_known::SPACES: "true"}));
        plane.put(Kind::Account, "web", json!({"spec": {"subjects": [{"kind": "User", "name": "ann"}]}}));
        plane
    }

    /// Like [`Self::new`], with the open space `shop` of that account.
    pub fn with_open_space() -> Self {
        let mut plane = Self::new();
        plane.add_space("shop");
        plane.converge();
        plane
    }

    pub fn add_cluster(&mut self, name: &str, labels: Value) -> Key {
        let metadata = json!({"labels": labels, "annotations": {well_known::WORKER: "worker"}});
        let spec = json!({"profile": "p", "tenancy": "Shared"});
        self.put(Kind::Cluster, name, json!({"metadata": metadata, "spec": spec, "status": status(1, "Ready", true)}))
    }

    pub fn set_cluster_ready(&mut self, name: &str, is_ready: bool) {
        let phase = if is_ready { "Ready" } else { "Not Ready" };
        self.put(Kind::Cluster, name, json!({"status": status(1, phase, is_ready)}));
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
        match self.planes.json(key) {
            Some(_) => self.planes.patch(key, patch),
            None => self.planes.create(key, patch),
        }
    }

    /// Gives an object this resourceVersion, in place of the one that its last write got.
    pub fn set_resource_version(&mut self, key: &Key, resource_version: &str) {
        let mut object = self.get(key).clone();
        object["metadata"]["resourceVersion"] = resource_version.into();
        let json = object.to_string().into_bytes();
        self.planes.load(Any::parse(key.clone(), &json).unwrap(), json);
    }

    /// Deletes an object as a user would. It stays until its finalizers are removed.
    pub fn delete(&mut self, key: &Key) {
        self.planes.delete(key);
    }

    /// Removes an object without a deletion, as restoring an older backup does.
    pub fn lose(&mut self, key: &Key) {
        self.planes.remove(key);
    }

    pub fn now(&self) -> Time {
        self.planes.now
    }

    pub fn pass(&mut self, time: TimeDelta) {
        self.planes.now += time;
    }

    /// An object; `null` if there is none.
    pub fn get(&self, key: &Key) -> &Value {
        self.planes.json(key).unwrap_or(&Value::Null)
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
        let deliveries = self.planes.all::<DeliverySpec>();
        deliveries.filter(|it| it.spec.source.kind == source.name()).map(|delivery| delivery.key.clone()).collect()
    }

    /// The objects in the Deliveries whose source is of this kind.
    pub fn delivered(&self, source: Kind) -> Vec<Value> {
        self.deliveries(source)
            .iter()
            .flat_map(|key| self.get(key)["spec"]["objects"].as_array().unwrap().clone())
            .collect()
    }

    /// What the planner would do for an object now.
    pub fn plan(&mut self, key: &Key) -> Plan {
        self.tenancy.catch_up(&self.planes);
        let task = self.planes.objects().get(key).and_then(|object| Tenancy.tasks(object).pop());
        task.map_or_else(Plan::idle, |task| self.tenancy.engine.plan(&task, self.planes.now))
    }

    /// Whether the plan for an object has the priority `Urgent`.
    pub fn is_urgent(&mut self, key: &Key) -> bool {
        let (plan, task) = (self.plan(key), Tenancy.tasks(&self.planes.objects()[key]).remove(0));
        self.tenancy.engine.priority(&task, &plan, self.planes.now) == Priority::Urgent
    }

    /// The verb and the kind of each write in the plan for an object.
    pub fn writes(&mut self, key: &Key) -> Vec<(&'static str, Kind)> {
        self.plan(key).chains.concat().iter().map(|write| (write.op.verb(), write.key.kind())).collect()
    }

    /// Runs the planner until it writes nothing more. The clock stands still, and no worker answers meanwhile.
    pub fn reconcile(&mut self) {
        settle(&mut self.planes, &mut [&mut self.tenancy, &mut NamespaceController], TimeDelta::zero()).unwrap();
        assert!(self.planes.garbled().next().is_none(), "an object does not parse");
    }

    /// Answers as a worker does when it has applied, or removed, the Deliveries whose source is of this kind.
    pub fn confirm(&mut self, source: Kind) {
        for key in self.deliveries(source) {
            let delivery = self.planes.get::<DeliverySpec>(&key).unwrap();
            let mut patch = json!({"status": status(delivery.meta.generation, "Applied", true)});
            if let Some((serial, hard)) = share_in(&self.get(&key)["spec"]["objects"][0]) {
                patch["status"]["quota"] = json!({"serial": serial, "status": {"hard": hard}});
            }
            if delivery.meta.is_deleting() {
                patch["metadata"] = json!({"finalizers": []});
            }
            self.planes.patch(&key, &patch);
        }
    }

    /// Reconciles, with workers that confirm every Delivery, until nothing changes.
    pub fn converge(&mut self) {
        for _ in 0..50 {
            self.reconcile();
            let changes = self.planes.changes().len();
            Kind::ALL.iter().for_each(|&source| self.confirm(source));
            if self.planes.changes().len() == changes {
                return;
            }
        }
        panic!("the planners do not converge: {:#?}", self.planes.objects());
    }
}

pub fn config_map(value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"value": value}})
}

/// A Template of one ConfigMap.
pub fn template(value: &str) -> Value {
    json!({"resources": {"manifests": [config_map(value)]}})
}
