//! A snapshot of all planes' objects, and of which services are alive. It does no I/O.

use berth_kube::ObjectExt;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_bus::{Role, tail::Stored};
use berth_model::{
    Any, Change, DnsLabel, Key, Kind, Object, Spec,
    kinds::{Cluster, ClusterSpec, PlaneSpec, SchedulerConfig, SchedulerConfigSpec},
    references::Graph,
    well_known,
};
use serde_json::Value;

const NOT_REPORTED: &str = "its watcher has not reported yet";

/// Each service's live replicas, with their hosts. A service with no replicas is down. A service that is absent from
/// the map is unknown, because its heartbeats cannot be read from here.
pub(crate) type Membership = BTreeMap<Role, BTreeMap<DnsLabel, String>>;

/// All planes' objects at one moment.
#[derive(Default)]
pub struct Fleet {
    /// The typed objects, and the references between them.
    pub graph: Graph,
    pub(crate) membership: Membership,
    /// Each object in full, since the typed ones keep only the fields that Berth reads. It is parsed on demand.
    json: BTreeMap<Key, Vec<u8>>,
    /// The planes whose watcher cannot be reached, and why. A watcher that is killed leaves `synced: true` in the
    /// stream, so for these planes the `Plane` object from the stream is replaced by one that is not synced.
    unreachable: BTreeMap<DnsLabel, String>,
}

/// A provider worker, known by its heartbeats or by the Clusters that it has claimed.
#[derive(Default)]
pub struct Worker<'a> {
    /// Its provider group.
    pub group: String,
    /// Its host; empty if no heartbeat was received.
    pub host: String,
    /// The Clusters that it has claimed.
    pub clusters: Vec<&'a Cluster>,
}

impl Fleet {
    /// The objects that one user has listed in a plane.
    pub fn of_plane(plane: &DnsLabel, objects: Vec<(Kind, Value)>) -> anyhow::Result<Self> {
        let (mut fleet, synced) = (Self::default(), PlaneSpec { synced: true, message: String::new() });
        fleet.graph.apply(Change::Present(Any::Plane(Arc::new(Object::local(Key::marker(plane), synced)))));
        for (kind, object) in objects {
            let (key, json) = (Key::new(plane, kind, object.namespace(), object.name())?, object.to_string());
            fleet.apply(Stored {
                change: Change::Present(Any::parse(key.clone(), json.as_bytes())?),
                key,
                json: json.into(),
            });
        }
        Ok(fleet)
    }

    /// Applies one message of the `state` stream.
    pub fn apply(&mut self, Stored { key, change, json }: Stored) {
        match change {
            Change::Present(_) => drop(self.json.insert(key.clone(), json.into())),
            Change::Deleted(..) => drop(self.json.remove(&key)),
            Change::Garbled(_) => {}
        }
        if key.kind() != Kind::Plane || !self.unreachable.contains_key(key.plane()) {
            self.graph.apply(change);
        }
    }

    /// Marks a plane as not synced for this cause or, with `None`, goes back to what its watcher has reported. Returns
    /// whether anything changed.
    pub(crate) fn set_unreachable(&mut self, plane: &DnsLabel, cause: Option<String>) -> bool {
        if self.unreachable.get(plane) == cause.as_ref() {
            return false;
        }
        let key = Key::marker(plane);
        let reported = self.json.get(&key).and_then(|json| Any::parse(key.clone(), json).ok());
        let unsynced = |message| Any::Plane(Arc::new(Object::local(key, PlaneSpec { synced: false, message })));
        self.graph.apply(Change::Present(match cause {
            Some(cause) => {
                self.unreachable.insert(plane.clone(), cause.clone());
                unsynced(cause)
            }
            None => {
                self.unreachable.remove(plane);
                reported.unwrap_or_else(|| unsynced(NOT_REPORTED.into()))
            }
        }));
        true
    }

    /// The names of the planes, whether they are synced or not.
    pub fn planes(&self) -> BTreeSet<DnsLabel> {
        self.all::<PlaneSpec>().map(|plane| plane.key.plane().clone()).collect()
    }

    /// Why a plane is not synced; `None` if it is.
    pub fn outage(&self, plane: &DnsLabel) -> Option<&str> {
        let reported = self.get::<PlaneSpec>(&Key::marker(plane));
        let cause = reported.map(|reported| &*reported.spec.message).filter(|cause| !cause.is_empty());
        (!self.graph.is_synced(plane)).then(|| cause.unwrap_or(NOT_REPORTED))
    }

    /// One object of a known kind.
    pub fn get<S: Spec>(&self, key: &Key) -> Option<&Object<S>> {
        self.graph.get(key).and_then(S::of).map(|object| &**object)
    }

    /// All objects of one kind, in every plane.
    pub fn all<S: Spec + 'static>(&self) -> impl Iterator<Item = &Object<S>> {
        self.graph.objects().filter_map(S::of).map(|object| &**object)
    }

    /// The SchedulerConfig named `default`.
    pub fn config(&self) -> Option<&SchedulerConfig> {
        self.get(&SchedulerConfigSpec::key())
    }

    /// An object as its plane holds it. It may embed Secrets, so print [`Self::printable`] instead.
    pub fn stored(&self, key: &Key) -> Option<Value> {
        serde_json::from_slice(self.stored_json(key)?).ok()
    }

    /// Like [`Self::stored`], but returns the JSON without parsing it.
    pub fn stored_json(&self, key: &Key) -> Option<&[u8]> {
        self.json.get(key).map(Vec::as_slice)
    }

    /// Whether a service is known to have no live replica.
    pub(crate) fn is_down(&self, role: &Role) -> bool {
        self.membership.get(role).is_some_and(BTreeMap::is_empty)
    }

    /// Whether a worker sends heartbeats; `None` if its group's heartbeats cannot be read from here.
    pub(crate) fn is_alive(&self, group: &str, worker: &str) -> Option<bool> {
        Some(self.membership.get(&Role::Provider(group.parse().ok()?))?.keys().any(|id| **id == *worker))
    }

    /// The provider workers. No plane stores them, so they are collected from claims and heartbeats.
    pub fn workers(&self) -> BTreeMap<Key, Worker<'_>> {
        let mut workers = BTreeMap::<Key, Worker>::new();
        for cluster in self.all::<ClusterSpec>() {
            let claim = cluster.meta.annotation(well_known::WORKER);
            if let Some(key) = claim.and_then(|id| Key::platform(Kind::Worker, "", id).ok()) {
                let worker = workers.entry(key).or_default();
                worker.group = cluster.meta.label(well_known::PROVIDER).unwrap_or_default().into();
                worker.clusters.push(cluster);
            }
        }
        for (role, replicas) in &self.membership {
            let Role::Provider(group) = role else { continue };
            for (id, host) in replicas {
                let worker = workers.entry(Key::local(&DnsLabel::platform(), Kind::Worker, id)).or_default();
                (worker.group, worker.host) = (group.to_string(), host.clone());
            }
        }
        workers
    }
}

/// Whether an object is shown to users. RoleBindings, and namespaces that are not spaces, are on the bus only because
/// services need them.
pub fn is_listed(object: &Any) -> bool {
    match object {
        Any::Namespace(namespace) => namespace.is_space(),
        Any::RoleBinding(_) => false,
        _ => true,
    }
}
