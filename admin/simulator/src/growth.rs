//! What one event costs in a fleet of a given size. A test and the benchmark compare that at N and 10 N.

use std::time::{Duration, Instant};

use berth_model::{DnsLabel, Key, Kind, kinds::*, well_known};
use serde_json::{Value, json};

use crate::{Planes, Simulator};

/// One sort of event.
pub struct Event {
    /// What happens.
    pub name: &'static str,
    /// N, the smaller fleet's size. It counts the objects whose number must not affect the event's cost.
    pub size: usize,
    /// Whether a plan still reads each of those objects. Only its plans and writes are then constant.
    pub reads_all: bool,
    prepare: fn(&mut Simulator, usize),
    happen: fn(&mut Simulator),
}

/// All services' work for one event.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// Calls of a planner.
    pub plans: usize,
    /// Writes to the planes.
    pub writes: usize,
    /// The objects and index keys that those plans have read.
    pub reads: usize,
    /// How long that took, with the simulated planes' own work.
    pub time: Duration,
}

impl Event {
    /// Builds a fleet, lets the event happen in it, and counts the work until the fleet has converged again.
    pub fn cost(&self, size: usize) -> Cost {
        let mut simulator = installation();
        (self.prepare)(&mut simulator, size);
        settle(&mut simulator);
        simulator.reset_records();
        let (reads, started) = (simulator.total_reads(), Instant::now());
        (self.happen)(&mut simulator);
        settle(&mut simulator);
        let counts = simulator.counts();
        let all = [counts.scheduler, counts.access_granter, counts.tenancy, counts.workers];
        let crate::Counts { plans, writes, .. } = all.into_iter().sum();
        Cost { plans, writes, reads: simulator.total_reads() - reads, time: started.elapsed() }
    }
}

/// Every sort of event whose cost is checked.
pub const EVENTS: &[Event] = &[
    Event {
        name: "release a request that others queue behind",
        size: 100,
        reads_all: false,
        prepare: |simulator, size| {
            request(simulator, "first", "one");
            settle(simulator);
            (0..size).for_each(|n| request(simulator, &format!("r{n:05}"), "one"));
        },
        happen: |simulator| simulator.planes.delete(&key(Kind::ClusterRequest, "first")),
    },
    Event {
        name: "edit a Bundle that selects nothing",
        size: 50,
        reads_all: false,
        prepare: clusters_with_bundles,
        happen: |simulator| simulator.planes.patch(&key(Kind::Bundle, "idle"), &bundle("none", "edited")),
    },
    Event {
        name: "edit a Bundle that selects ten clusters",
        size: 50,
        reads_all: false,
        prepare: clusters_with_bundles,
        happen: |simulator| simulator.planes.patch(&key(Kind::Bundle, "b0"), &bundle("0", "edited")),
    },
    Event {
        name: "add a space under a quota",
        size: 5,
        reads_all: true,
        prepare: |simulator, size| {
            cluster(simulator, "host", "0");
            create(simulator, Kind::Account, "team", json!({"spec": {"subjects": [{"kind": "User", "name": "ana"}]}}));
            let quota = json!({"account": "team", "quota": {"hard": {"pods": "1000", "limits.cpu": "500"}}});
            create(simulator, Kind::AccountQuota, "team", json!({"spec": quota}));
            settle(simulator);
            (0..size).for_each(|n| space(simulator, &format!("s{n}")));
        },
        happen: |simulator| space(simulator, "new"),
    },
    Event {
        name: "request an Exclusive cluster with access",
        size: 20,
        reads_all: false,
        prepare: |simulator, size| (0..size).for_each(|n| request_with_access(simulator, &format!("r{n}"), "own")),
        happen: |simulator| request_with_access(simulator, "new", "own"),
    },
    Event {
        name: "release an Exclusive cluster with access",
        size: 20,
        reads_all: false,
        prepare: |simulator, size| (0..size).for_each(|n| request_with_access(simulator, &format!("r{n}"), "own")),
        happen: |simulator| simulator.planes.delete(&key(Kind::ClusterRequest, "r0")),
    },
    Event {
        name: "request a place on a Shared cluster",
        size: 20,
        reads_all: false,
        prepare: |simulator, size| (0..=size).for_each(|n| request_with_access(simulator, &format!("r{n}"), "five")),
        happen: |simulator| request_with_access(simulator, "new", "five"),
    },
    Event {
        name: "list an empty tenant plane again",
        size: 20,
        reads_all: false,
        prepare: |simulator, size| (0..size).for_each(|n| request_with_access(simulator, &format!("r{n}"), "five")),
        happen: |simulator| simulator.planes.mark_synced(&DnsLabel::fixed("team")),
    },
];

fn settle(simulator: &mut Simulator) {
    simulator.settle().expect("the services come to rest");
}

fn key(kind: Kind, name: &str) -> Key {
    Key::platform(kind, "default", name).expect("the names here are valid")
}

fn create(simulator: &mut Simulator, kind: Kind, name: &str, object: Value) {
    simulator.planes.create(&key(kind, name), &object);
}

fn installation() -> Simulator {
    let mut planes = Planes::default();
    planes.mark_synced(&DnsLabel::platform());
    let spec = json!({"provider": "default", "local": {}, "profiles": [{"name": "p", "versions": ["1.34.3"]}]});
    let metadata = json!({"finalizers": [well_known::PROVIDER_FINALIZER]});
    planes.create(&key(Kind::ProviderConfig, "local"), &json!({"metadata": metadata, "spec": spec}));
    let template = |tenancy| json!({"spec": {"profile": "p", "tenancy": tenancy}});
    let purposes = json!({
        "own": {"template": template("Exclusive")},
        "one": {"template": template("Exclusive"), "maxClusters": 1},
        "five": {"template": template("Shared"), "tenancyCount": 5},
    });
    planes.create(&SchedulerConfigSpec::key(), &json!({"spec": {"purposeMappings": purposes}}));
    let mut simulator = Simulator::new(planes);
    settle(&mut simulator);
    simulator
}

fn request(simulator: &mut Simulator, name: &str, purpose: &str) {
    create(simulator, Kind::ClusterRequest, name, json!({"spec": {"purpose": purpose}}));
}

fn request_with_access(simulator: &mut Simulator, name: &str, purpose: &str) {
    request(simulator, name, purpose);
    let token = json!({"roleRefs": [{"kind": "ClusterRole", "name": "cluster-admin"}]});
    let spec = json!({"requestRef": {"name": name, "namespace": "default"}, "token": token});
    create(simulator, Kind::AccessRequest, name, json!({"spec": spec}));
}

fn cluster(simulator: &mut Simulator, name: &str, site: &str) {
    let metadata = json!({"labels": {"site": site, well_known::SPACES: "true"}});
    create(
        simulator,
        Kind::Cluster,
        name,
        json!({"metadata": metadata, "spec": {"profile": "p", "tenancy": "Shared"}}),
    );
}

fn bundle(site: &str, namespace: &str) -> Value {
    let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
    json!({"spec": {"clusters": {"matchLabels": {"site": site}}, "manifests": [manifest]}})
}

/// One Bundle for each ten clusters, and one that selects none.
fn clusters_with_bundles(simulator: &mut Simulator, size: usize) {
    (0..size).for_each(|n| cluster(simulator, &format!("c{n}"), &(n / 10).to_string()));
    (0..size / 10).for_each(|n| create(simulator, Kind::Bundle, &format!("b{n}"), bundle(&n.to_string(), "first")));
    create(simulator, Kind::Bundle, "idle", bundle("none", "first"));
}

fn space(simulator: &mut Simulator, name: &str) {
    create(simulator, Kind::Namespace, name, json!({"metadata": {"labels": {well_known::ACCOUNT: "team"}}}));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_event_costs_more_in_a_fleet_ten_times_the_size() {
        let mut grown = Vec::new();
        for event in EVENTS {
            let (small, large) = (event.cost(event.size), event.cost(10 * event.size));
            println!("{}: {small:?}, {large:?}", event.name);
            assert!(small.writes > 0 || event.name.starts_with("list"), "{} has no effect", event.name);
            let grows = |count: fn(Cost) -> usize| 2 * count(large) > 3 * count(small);
            if grows(|cost| cost.plans) || grows(|cost| cost.writes) || grows(|cost| cost.reads) && !event.reads_all {
                grown.push(event.name);
            }
        }
        assert_eq!(grown, [""; 0]);
    }
}
