//! All planes' objects at one moment, and which services are alive. No I/O.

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

/// For each role that could be listened to, the replicas that were heard, with their hosts.
pub type Roll = BTreeMap<Role, BTreeMap<DnsLabel, String>>;

#[derive(Default)]
pub struct Fleet {
    pub graph: Graph,
    pub roll: Roll,
    /// Parsed only for the objects that are shown or changed.
    json: BTreeMap<Key, Vec<u8>>,
    /// A watcher that is killed leaves its plane marked as synced. These planes' markers are not believed.
    doubts: BTreeMap<DnsLabel, String>,
}

/// A provider worker, known by its heartbeats or by its claims.
#[derive(Default)]
pub struct Worker<'a> {
    pub group: String,
    pub host: String,
    pub clusters: Vec<&'a Cluster>,
}

impl Fleet {
    pub fn take(&mut self, Stored { key, change, json }: Stored) {
        match change {
            Change::Present(_) => drop(self.json.insert(key.clone(), json.into())),
            Change::Deleted(..) => drop(self.json.remove(&key)),
            Change::Garbled(_) => {}
        }
        if key.kind() != Kind::Plane || !self.doubts.contains_key(key.plane()) {
            self.graph.apply(change);
        }
    }

    /// Counts a plane as not synced for this cause or, with `None`, believes its marker again.
    /// Returns whether that is news.
    pub fn doubt(&mut self, plane: &DnsLabel, cause: Option<String>) -> bool {
        if self.doubts.get(plane) == cause.as_ref() {
            return false;
        }
        let key = Key::marker(plane);
        let stored = self.json.get(&key).and_then(|json| Any::parse(key.clone(), json).ok());
        let unsynced = |message| Any::Plane(Arc::new(Object::local(key, PlaneSpec { synced: false, message })));
        self.graph.apply(Change::Present(match cause {
            Some(cause) => {
                self.doubts.insert(plane.clone(), cause.clone());
                unsynced(cause)
            }
            None => {
                self.doubts.remove(plane);
                stored.unwrap_or_else(|| unsynced("its watcher has not reported yet".into()))
            }
        }));
        true
    }

    pub fn planes(&self) -> BTreeSet<DnsLabel> {
        let markers = self.graph.objects().map(Any::key).filter(|key| key.kind() == Kind::Plane);
        markers.map(|key| key.plane().clone()).collect()
    }

    /// Why a plane is not synced; `None` if it is.
    pub fn outage(&self, plane: &DnsLabel) -> Option<&str> {
        let marker = self.get::<PlaneSpec>(&Key::marker(plane));
        let cause = marker.map(|marker| &*marker.spec.message).filter(|cause| !cause.is_empty());
        (!self.graph.is_synced(plane)).then(|| cause.unwrap_or("its watcher has not reported yet"))
    }

    pub fn get<S: Spec>(&self, key: &Key) -> Option<&Object<S>> {
        self.graph.get(key).and_then(S::of).map(|object| &**object)
    }

    pub fn all<S: Spec + 'static>(&self) -> impl Iterator<Item = &Object<S>> {
        self.graph.objects().filter_map(S::of).map(|object| &**object)
    }

    pub fn config(&self) -> Option<&SchedulerConfig> {
        self.get(&SchedulerConfigSpec::key())
    }

    /// An object as its plane holds it. It may carry Secrets: see [`Self::shown`].
    pub fn stored(&self, key: &Key) -> Option<Value> {
        serde_json::from_slice(self.json.get(key)?).ok()
    }

    /// Whether no replica of a role is alive. False if that cannot be heard from here.
    pub fn is_down(&self, role: &Role) -> bool {
        self.roll.get(role).is_some_and(BTreeMap::is_empty)
    }

    /// Whether a worker's heartbeats are heard; `None` if they could not be from here.
    pub fn is_alive(&self, group: &str, worker: &str) -> Option<bool> {
        Some(self.roll.get(&Role::Provider(group.parse().ok()?))?.keys().any(|heard| **heard == *worker))
    }

    pub fn workers(&self) -> BTreeMap<Key, Worker<'_>> {
        let mut workers = BTreeMap::<Key, Worker>::new();
        for cluster in self.all::<ClusterSpec>() {
            let meta = &cluster.meta;
            if let Some(key) =
                meta.annotation(well_known::WORKER).and_then(|id| Key::platform(Kind::Worker, "", id).ok())
            {
                let worker = workers.entry(key).or_default();
                worker.group = meta.label(well_known::PROVIDER).unwrap_or_default().into();
                worker.clusters.push(cluster);
            }
        }
        for (role, replicas) in &self.roll {
            let Role::Provider(group) = role else { continue };
            for (id, host) in replicas {
                let worker = workers.entry(Key::local(&DnsLabel::platform(), Kind::Worker, id)).or_default();
                (worker.group, worker.host) = (group.to_string(), host.clone());
            }
        }
        workers
    }
}

/// Whether people care about an object. The rest only serve the services' books.
pub fn is_listed(object: &Any) -> bool {
    match object {
        Any::Namespace(namespace) => namespace.is_space(),
        Any::RoleBinding(_) => false,
        _ => true,
    }
}

/// A kind as users know it.
pub fn kind_name(kind: Kind) -> &'static str {
    if kind == Kind::Namespace { "Space" } else { kind.name() }
}

/// An object in a sentence.
pub fn title(key: &Key) -> String {
    let slash = if key.namespace().is_empty() { "" } else { "/" };
    let is_elsewhere = !key.plane().is_platform() && key.kind() != Kind::Plane;
    let plane = if is_elsewhere { format!(" in plane {}", key.plane()) } else { String::new() };
    format!("{} {}{slash}{}{plane}", kind_name(key.kind()), key.namespace(), key.name())
}

/// The flags that tell an object from its namesakes.
pub fn flags(key: &Key) -> String {
    let namespace = Some(key.namespace()).filter(|namespace| !namespace.is_empty());
    let plane = Some(key.plane()).filter(|plane| !plane.is_platform());
    namespace.map(|namespace| format!(" -n {namespace}")).unwrap_or_default()
        + &plane.map(|plane| format!(" --plane {plane}")).unwrap_or_default()
}

/// An object on a command line.
pub fn address(key: &Key) -> String {
    format!("{}/{}{}", kind_name(key.kind()).to_ascii_lowercase(), key.name(), flags(key))
}

/// An object in JSON.
pub fn identify(key: &Key) -> Value {
    let kind = kind_name(key.kind());
    serde_json::json!({"plane": key.plane(), "kind": kind, "namespace": key.namespace(), "name": key.name()})
}
