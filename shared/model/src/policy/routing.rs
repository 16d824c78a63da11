//! Decides which provider workers receive each Cluster, Access and Delivery.
//!
//! Each object goes to one *inbox*, which is a set of subjects in the state stream. A worker reads two inboxes: its
//! own, and the one that its provider group shares. So its cache does not grow with the rest of the fleet.
//!
//! | Inbox | Holds |
//! |---|---|
//! | A worker's | The Clusters that it has claimed, and their Accesses and Deliveries |
//! | A group's | Unclaimed Clusters, deleted ones that the mass-deletion brake counts, and the group's `WorkerLoad`s |

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::{Any, Change, DnsLabel, Key, Kind, brake, kinds::*};

/// Identifies the inbox of one worker, or the one that a provider group shares.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inbox {
    /// The provider group.
    pub group: DnsLabel,
    /// The worker; `None` for the inbox that the group shares.
    pub worker: Option<DnsLabel>,
}

impl Inbox {
    /// Whether the worker that owns this inbox reads `other`. It reads its own inbox and its group's.
    pub fn follows(&self, other: &Self) -> bool {
        self.group == other.group && (other.worker.is_none() || other.worker == self.worker)
    }
}

/// The fields of a Cluster that decide its inbox and its worker's load.
#[derive(PartialEq)]
struct ClusterSummary {
    profile: String,
    /// The group and the worker that have claimed it. The worker is `None` if its id is malformed.
    claim: Option<Inbox>,
    is_starting: bool,
    is_long_lived: bool,
    is_deleting: bool,
}

/// Tracks the platform plane's changes, and computes which inbox each object belongs in.
#[derive(Default)]
pub struct Router {
    /// The group of each of Berth's own profiles.
    groups: HashMap<String, DnsLabel>,
    clusters: HashMap<Key, ClusterSummary>,
    /// The Cluster of each Access and Delivery. `dependents` is the reverse.
    cluster_of: HashMap<Key, Key>,
    dependents: HashMap<Key, HashSet<Key>>,
    loads: HashMap<Key, WorkerLoadSpec>,
    /// How many clusters each group has claimed of each profile, by the key of the group's WorkerLoad and the profile.
    claim_counts: HashMap<(Key, String), usize>,
    changed: BTreeSet<Key>,
}

impl Router {
    /// The kinds that go to inboxes, besides `WorkerLoad`.
    pub const ROUTED: &[Kind] = &[Kind::Cluster, Kind::Access, Kind::Delivery];

    /// Whether [`Self::observe`] needs the changes of this kind.
    pub fn reads(kind: Kind) -> bool {
        kind == Kind::ClusterProfile || Self::ROUTED.contains(&kind)
    }

    /// Updates the routing for a change. An object whose state no longer parses stays in its current inbox.
    pub fn observe(&mut self, change: &Change) {
        let (key, object) = match change {
            Change::Present(object) => (object.key(), Some(object)),
            Change::Deleted(key, _) => (key, None),
            Change::Garbled(key) => {
                return self.changed.extend(Self::ROUTED.contains(&key.kind()).then(|| key.clone()));
            }
        };
        match (key.kind(), object) {
            (Kind::ClusterProfile, _) => self.set_profile(key.name(), object.and_then(ClusterProfileSpec::of)),
            (Kind::Cluster, _) => self.set_cluster(key, object.and_then(ClusterSpec::of)),
            (_, Some(Any::Access(access))) => self.set_dependent(key, access.cluster_key()),
            (_, Some(Any::Delivery(delivery))) => self.set_dependent(key, delivery.cluster_key()),
            (Kind::Access | Kind::Delivery, _) => self.set_dependent(key, None),
            _ => {}
        }
    }

    fn set_profile(&mut self, name: &str, profile: Option<&std::sync::Arc<ClusterProfile>>) {
        let group = profile.filter(|profile| profile.is_ours()).and_then(|own| own.spec.provider_ref.name.parse().ok());
        let old = match group.clone() {
            Some(group) => self.groups.insert(name.into(), group),
            None => self.groups.remove(name),
        };
        if old != group {
            // Scanning all clusters is acceptable here: it happens only when a profile is added, removed or moved to
            // another group, and not for other edits.
            for (key, _) in self.clusters.iter().filter(|(_, cluster)| cluster.profile == name) {
                self.changed.extend(self.dependents.get(key).into_iter().flatten().chain([key]).cloned());
            }
        }
    }

    fn set_cluster(&mut self, key: &Key, cluster: Option<&std::sync::Arc<Cluster>>) {
        let new = cluster.map(|cluster| ClusterSummary {
            profile: cluster.spec.profile.clone(),
            claim: cluster
                .claim()
                .and_then(|(group, worker)| Some(Inbox { group: group.parse().ok()?, worker: worker.parse().ok() })),
            is_starting: cluster.needs_first_slot(),
            is_long_lived: brake::counts(&cluster.meta),
            is_deleting: cluster.meta.is_deleting(),
        });
        self.changed.insert(key.clone());
        if self.clusters.get(key) == new.as_ref() {
            return;
        }
        let owner = self.owner(key);
        self.clusters.remove(key).inspect(|old| self.update_loads(old, -1));
        if let Some(new) = new {
            self.update_loads(&new, 1);
            self.clusters.insert(key.clone(), new);
        }
        if self.owner(key) != owner {
            self.changed.extend(self.dependents.get(key).into_iter().flatten().cloned());
        }
    }

    /// Adds a cluster to its worker's and its group's load if `sign` is 1, or subtracts it if `sign` is -1.
    fn update_loads(&mut self, cluster: &ClusterSummary, sign: isize) {
        let Some(Inbox { group, worker }) = &cluster.claim else { return };
        let add = |count: &mut usize, is_counted| *count = count.saturating_add_signed(sign * isize::from(is_counted));
        let key =
            |name| Key::platform(Kind::WorkerLoad, group, name).expect("a group and a worker's id are DNS labels");
        let mut update_load = |key: Key, change: &dyn Fn(&mut WorkerLoadSpec)| {
            let mut load = self.loads.remove(&key).unwrap_or_default();
            change(&mut load);
            self.loads.extend((load != WorkerLoadSpec::default()).then(|| (key.clone(), load)));
            self.changed.insert(key);
        };
        if let Some(worker) = worker {
            update_load(key(worker), &|load| {
                add(&mut load.clusters, true);
                add(&mut load.starting, cluster.is_starting);
                add(&mut load.long_lived, cluster.is_long_lived);
            });
        }
        let claim_count = self.claim_counts.entry((key(WorkerLoadSpec::GROUP), cluster.profile.clone())).or_default();
        add(claim_count, true);
        update_load(key(WorkerLoadSpec::GROUP), &|load| match *claim_count {
            0 => _ = load.profiles.remove(&cluster.profile),
            _ => _ = load.profiles.insert(cluster.profile.clone()),
        });
    }

    fn set_dependent(&mut self, key: &Key, cluster: Option<Key>) {
        if let Some(old) = self.cluster_of.remove(key)
            && self.dependents.get_mut(&old).is_some_and(|keys| keys.remove(key) && keys.is_empty())
        {
            self.dependents.remove(&old);
        }
        if let Some(cluster) = cluster {
            self.dependents.entry(cluster.clone()).or_default().insert(key.clone());
            self.cluster_of.insert(key.clone(), cluster);
        }
        self.changed.insert(key.clone());
    }

    /// The group and the worker that are responsible for a Cluster. The group is that of the Cluster's profile, and the
    /// worker is `None` until a worker of that group has claimed the Cluster. If the profile is missing or is not
    /// Berth's, the claim alone decides.
    fn owner(&self, cluster: &Key) -> Option<Inbox> {
        let ClusterSummary { profile, claim, .. } = self.clusters.get(cluster)?;
        match self.groups.get(profile) {
            Some(group) if claim.as_ref().is_none_or(|claim| claim.group != *group) => {
                Some(Inbox { group: group.clone(), worker: None })
            }
            _ => claim.clone(),
        }
    }

    /// The inbox that an object belongs in; `None` if the object is gone, or no worker needs it.
    pub fn inbox(&self, key: &Key) -> Option<Inbox> {
        match key.kind() {
            Kind::WorkerLoad if self.loads.contains_key(key) => {
                Some(Inbox { group: key.namespace().parse().ok()?, worker: None })
            }
            Kind::Cluster => {
                // A deleted long-lived cluster goes to the group's inbox. Every worker must see it in order to detect a
                // mass deletion that is spread over several workers.
                let is_shared = self.clusters.get(key).is_some_and(|own| own.is_long_lived && own.is_deleting);
                self.owner(key).map(|owner| Inbox { worker: owner.worker.filter(|_| !is_shared), ..owner })
            }
            _ => self.owner(self.cluster_of.get(key)?).filter(|owner| owner.worker.is_some()),
        }
    }

    /// The spec of a `WorkerLoad`; `None` if that worker has no cluster.
    pub fn load(&self, key: &Key) -> Option<WorkerLoadSpec> {
        self.loads.get(key).cloned()
    }

    /// The objects whose state or inbox may have changed since the last call, in the order in which to send them.
    ///
    /// WorkerLoads come first, so that a worker which has handed a cluster over never underestimates the receiving
    /// worker's load. Clusters come last, so that a worker has all of a cluster's Accesses before it starts to manage
    /// it.
    pub fn take_changed(&mut self) -> Vec<Key> {
        let mut keys = Vec::from_iter(std::mem::take(&mut self.changed));
        keys.sort_by_key(|key| (key.kind() != Kind::WorkerLoad, key.kind() == Kind::Cluster));
        keys
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;
    use crate::{Meta, well_known};

    fn key(kind: Kind, name: &str) -> Key {
        Key::platform(kind, "ns", name).unwrap()
    }

    fn present(kind: Kind, name: &str, mut object: Value) -> Change {
        object["metadata"]["uid"] = name.into();
        Change::Present(Any::parse(key(kind, name), object.to_string().as_bytes()).unwrap())
    }

    /// A random change. The names and values come from small sets, so that changes often affect the same objects.
    fn random_change(rng: &mut fastrand::Rng) -> (Key, Change) {
        let mut pick = |values: &[&'static str]| values[rng.usize(..values.len())];
        let (group, profile, cluster) = (pick(&["g", "h"]), pick(&["p", "q"]), pick(&["a", "b", "c"]));
        let (kind, name, object) = match pick(&["profile", "cluster", "cluster", "access"]) {
            "profile" => {
                let spec = json!({"providerRef": {"name": group}, "providerConfigRef": {"name": "x"}, "supportedVersions": []});
                (
                    Kind::ClusterProfile,
                    profile,
                    json!({"metadata": {"annotations": {well_known::PARAMETERS: "{}"}}, "spec": spec}),
                )
            }
            "cluster" => {
                let metadata = json!({
                    "finalizers": [pick(&[well_known::PROVIDER_FINALIZER, well_known::PROVIDER_FINALIZER, "other"])],
                    "labels": {well_known::PROVIDER: group},
                    "annotations": {well_known::WORKER: pick(&["w1", "w2", "no id"]), brake::LONG_LIVED: pick(&["true", "false"])},
                    "deletionTimestamp": (pick(&["live", "deleted"]) == "deleted").then_some("2026-01-01T00:00:00Z"),
                });
                (
                    Kind::Cluster,
                    cluster,
                    json!({"metadata": metadata, "spec": {"profile": profile, "tenancy": "Shared"}}),
                )
            }
            _ => {
                let spec = AccessSpec { cluster: cluster.into(), ..AccessSpec::default() };
                (Kind::Access, pick(&["x", "y", "z"]), json!({"spec": spec}))
            }
        };
        let key = key(kind, name);
        let is_deleted = rng.u8(..5) == 0;
        (key.clone(), if is_deleted { Change::Deleted(key, Meta::default()) } else { present(kind, name, object) })
    }

    /// Brings a record of what was sent where up to date, as the watcher does.
    fn send(router: &mut Router, sent: &mut BTreeMap<Key, (Inbox, Option<WorkerLoadSpec>)>) {
        for key in router.take_changed() {
            match router.inbox(&key) {
                Some(inbox) => sent.insert(key.clone(), (inbox, router.load(&key))),
                None => sent.remove(&key),
            };
        }
    }

    #[test]
    fn sending_each_change_gives_the_inboxes_that_a_fresh_list_would() {
        let mut kinds = HashSet::new();
        for seed in 0..50 {
            let (mut rng, mut router) = (fastrand::Rng::with_seed(seed), Router::default());
            let (mut plane, mut sent) = (BTreeMap::new(), BTreeMap::new());
            for _ in 0..60 {
                let (key, change) = random_change(&mut rng);
                router.observe(&change);
                plane.insert(key, change);
                send(&mut router, &mut sent);

                let (mut fresh, mut listed) = (Router::default(), BTreeMap::new());
                plane.values().for_each(|change| fresh.observe(change));
                send(&mut fresh, &mut listed);
                assert_eq!(sent, listed, "seed {seed}");
                kinds.extend(sent.iter().map(|(key, (inbox, _))| (key.kind(), inbox.worker.is_some())));
            }
        }
        let expected = [(Kind::Cluster, true), (Kind::Cluster, false), (Kind::Access, true), (Kind::WorkerLoad, false)];
        assert_eq!(kinds, expected.into());
    }
}
