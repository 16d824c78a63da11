//! What one event costs in a fleet of a given size. A test and the benchmark compare the cost at the sizes N and 10 N.

use std::time::{Duration, Instant};

use berth_model::{
    DnsLabel, Key, Kind, Spec,
    json::{Document, named, to_value},
    kinds::*,
    well_known,
};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Serialize;
use serde_json::json;

use crate::{Planes, Simulator};

/// One sort of event.
pub struct Event {
    /// What happens.
    pub name: &'static str,
    /// N, the smaller fleet's size. It counts the objects whose number must not affect the event's cost.
    pub size: usize,
    /// Whether the event is known to make a plan read each of those objects. The number of reads may then grow with the
    /// fleet, and only the numbers of plans and writes must stay constant.
    pub reads_all: bool,
    prepare: fn(&mut Simulator, usize),
    trigger: fn(&mut Simulator),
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
    /// The elapsed time, including the simulated planes' own work.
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
        (self.trigger)(&mut simulator);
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
        trigger: |simulator| simulator.planes.delete(&key(Kind::ClusterRequest, "first")),
    },
    Event {
        name: "edit a Bundle that selects nothing",
        size: 50,
        reads_all: false,
        prepare: clusters_with_bundles,
        trigger: |simulator| edit_bundle(simulator, "idle", "none"),
    },
    Event {
        name: "edit a Bundle that selects ten clusters",
        size: 50,
        reads_all: false,
        prepare: clusters_with_bundles,
        trigger: |simulator| edit_bundle(simulator, "b0", "0"),
    },
    Event {
        name: "add a space under a quota",
        size: 5,
        reads_all: true,
        prepare: |simulator, size| {
            cluster(simulator, "host", "0");
            account_with_quota(simulator);
            settle(simulator);
            (0..size).for_each(|n| space(simulator, &format!("s{n}")));
        },
        trigger: |simulator| space(simulator, "new"),
    },
    Event {
        name: "request an Exclusive cluster with access",
        size: 20,
        reads_all: false,
        prepare: |simulator, size| (0..size).for_each(|n| request_with_access(simulator, &format!("r{n}"), "own")),
        trigger: |simulator| request_with_access(simulator, "new", "own"),
    },
    Event {
        name: "release an Exclusive cluster with access",
        size: 20,
        reads_all: false,
        prepare: |simulator, size| (0..size).for_each(|n| request_with_access(simulator, &format!("r{n}"), "own")),
        trigger: |simulator| simulator.planes.delete(&key(Kind::ClusterRequest, "r0")),
    },
    Event {
        name: "request a place on a Shared cluster",
        size: 20,
        reads_all: false,
        prepare: |simulator, size| (0..=size).for_each(|n| request_with_access(simulator, &format!("r{n}"), "five")),
        trigger: |simulator| request_with_access(simulator, "new", "five"),
    },
    Event {
        name: "list an empty tenant plane again",
        size: 20,
        reads_all: false,
        prepare: |simulator, size| (0..size).for_each(|n| request_with_access(simulator, &format!("r{n}"), "five")),
        trigger: |simulator| simulator.planes.mark_synced(&DnsLabel::fixed("team")),
    },
];

fn settle(simulator: &mut Simulator) {
    simulator.settle().expect("the services come to rest");
}

fn key(kind: Kind, name: &str) -> Key {
    Key::platform(kind, "default", name).expect("the names here are valid")
}

fn create<S: Spec + Serialize>(planes: &mut Planes, name: &str, metadata: ObjectMeta, spec: S) {
    planes.create(&key(S::KIND, name), &to_value(Document::new(S::KIND.api_version(), S::KIND.name(), metadata, spec)));
}

fn labelled<const N: usize>(labels: [(&str, &str); N]) -> ObjectMeta {
    ObjectMeta { labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()), ..ObjectMeta::default() }
}

fn cluster_spec(tenancy: Tenancy) -> ClusterSpec {
    ClusterSpec { profile: "p".into(), tenancy, ..ClusterSpec::default() }
}

fn installation() -> Simulator {
    let mut planes = Planes::default();
    planes.mark_synced(&DnsLabel::platform());
    let profiles = vec![Profile { name: "p".into(), versions: vec!["1.34.3".into()], ..Profile::default() }];
    let spec =
        ProviderConfigSpec { provider: "default".into(), local: Some(Nothing {}), profiles, ..Default::default() };
    let metadata = ObjectMeta { finalizers: Some(vec![well_known::PROVIDER_FINALIZER.into()]), ..Default::default() };
    create(&mut planes, "local", metadata, spec);
    let purpose = |tenancy| Purpose {
        template: Template { spec: cluster_spec(tenancy), ..Template::default() },
        ..Purpose::default()
    };
    let purposes = [
        ("own".into(), purpose(Tenancy::Exclusive)),
        ("one".into(), Purpose { max_clusters: Some(1), ..purpose(Tenancy::Exclusive) }),
        ("five".into(), Purpose { tenancy_count: 5, ..purpose(Tenancy::Shared) }),
    ];
    let config = SchedulerConfigSpec { purpose_mappings: purposes.into(), ..Default::default() };
    create(&mut planes, SchedulerConfigSpec::key().name(), ObjectMeta::default(), config);
    let mut simulator = Simulator::new(planes);
    settle(&mut simulator);
    simulator
}

fn request(simulator: &mut Simulator, name: &str, purpose: &str) {
    let spec = ClusterRequestSpec { purpose: purpose.into(), ..Default::default() };
    create(&mut simulator.planes, name, ObjectMeta::default(), spec);
}

fn request_with_access(simulator: &mut Simulator, name: &str, purpose: &str) {
    request(simulator, name, purpose);
    let admin = RoleRef { kind: RoleKind::ClusterRole, name: "cluster-admin".into(), namespace: None };
    let spec = AccessRequestSpec {
        request_ref: Some(Ref::from(&key(Kind::ClusterRequest, name))),
        token: Some(Rights { role_refs: vec![admin], ..Rights::default() }),
        ..Default::default()
    };
    create(&mut simulator.planes, name, ObjectMeta::default(), spec);
}

fn cluster(simulator: &mut Simulator, name: &str, site: &str) {
    let metadata = labelled([("site", site), (well_known::SPACES, "true")]);
    create(&mut simulator.planes, name, metadata, cluster_spec(Tenancy::Shared));
}

/// A Bundle of one namespace, for the clusters of one site.
fn bundle(site: &str, namespace: &str) -> BundleSpec {
    let mut spec = BundleSpec::default();
    spec.clusters.match_labels.insert("site".into(), site.into());
    spec.manifests
        .extend(to_value(Namespace { metadata: named(namespace), ..Namespace::default() }).as_object().cloned());
    spec
}

fn edit_bundle(simulator: &mut Simulator, name: &str, site: &str) {
    simulator.planes.patch(&key(Kind::Bundle, name), &json!({"spec": bundle(site, "edited")}));
}

/// Creates `size` clusters, one Bundle for each ten of them, and one Bundle that selects none.
fn clusters_with_bundles(simulator: &mut Simulator, size: usize) {
    (0..size).for_each(|n| cluster(simulator, &format!("c{n}"), &(n / 10).to_string()));
    for n in 0..size / 10 {
        create(&mut simulator.planes, &format!("b{n}"), ObjectMeta::default(), bundle(&n.to_string(), "first"));
    }
    create(&mut simulator.planes, "idle", ObjectMeta::default(), bundle("none", "first"));
}

fn account_with_quota(simulator: &mut Simulator) {
    let member = Member { kind: "User".into(), name: "ana".into(), api_group: None, namespace: None };
    create(
        &mut simulator.planes,
        "team",
        ObjectMeta::default(),
        AccountSpec { subjects: vec![member], ..Default::default() },
    );
    let hard = [("pods".into(), "1000".into()), ("limits.cpu".into(), "500".into())].into();
    let quota =
        AccountQuotaSpec { account: "team".into(), quota: Limits { hard, ..Limits::default() }, ..Default::default() };
    create(&mut simulator.planes, "team", ObjectMeta::default(), quota);
}

fn space(simulator: &mut Simulator, name: &str) {
    let namespace = Namespace { metadata: labelled([(well_known::ACCOUNT, "team")]), ..Namespace::default() };
    simulator.planes.create(&key(Kind::Namespace, name), &to_value(namespace));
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
