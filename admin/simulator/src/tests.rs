//! Tests all services together, from creating a request to deleting its cluster.

use berth_model::{DnsLabel, Key, Kind, Reason, brake, kinds::*, well_known};
use serde_json::{Value, json};

use crate::{Planes, Simulator};

fn key(kind: Kind, name: &str) -> Key {
    Key::platform(kind, "default", name).unwrap()
}

/// One worker, whose profile `p` offers two versions, and the Exclusive purpose `dev` with `warm` warm clusters.
fn installation(warm: usize) -> Simulator {
    let mut planes = Planes::default();
    planes.mark_synced(&DnsLabel::platform());
    let profiles = json!([{"name": "p", "versions": ["1.33.2", "1.34.3"]}]);
    planes.create(
        &key(Kind::ProviderConfig, "local"),
        &json!({
            "metadata": {"finalizers": [well_known::PROVIDER_FINALIZER]},
            "spec": {"provider": "default", "local": {}, "profiles": profiles},
        }),
    );
    let purpose = json!({"warm": warm, "template": {"spec": {"profile": "p", "tenancy": "Exclusive"}}});
    planes.create(&SchedulerConfigSpec::key(), &json!({"spec": {"purposeMappings": {"dev": purpose}}}));
    let mut simulator = Simulator::new(planes);
    simulator.settle().unwrap();
    simulator
}

impl Simulator {
    /// Creates or patches an object, and lets the services react.
    fn apply(&mut self, kind: Kind, name: &str, body: Value) -> Key {
        let key = key(kind, name);
        match self.planes.json(&key) {
            Some(_) => self.planes.patch(&key, &body),
            None => self.planes.create(&key, &body),
        }
        self.settle().unwrap();
        key
    }

    fn apply_cluster(&mut self, name: &str, version: &str) -> Cluster {
        let spec = json!({"profile": "p", "tenancy": "Shared", "kubernetes": {"version": version}});
        let key = self.apply(Kind::Cluster, name, json!({"spec": spec}));
        self.planes.get(&key).cloned().unwrap()
    }

    fn clusters(&self) -> Vec<&Cluster> {
        self.planes.all().collect()
    }
}

#[test]
fn a_request_gets_a_ready_cluster_and_access_and_its_deletion_removes_both() {
    let mut simulator = installation(0);
    let request = simulator.apply(Kind::ClusterRequest, "mine", json!({"spec": {"purpose": "dev"}}));
    let token = json!({"roleRefs": [{"kind": "ClusterRole", "name": "cluster-admin"}]});
    let spec = json!({"requestRef": {"name": "mine", "namespace": "default"}, "token": token});
    let access = simulator.apply(Kind::AccessRequest, "mine", json!({"spec": spec}));
    assert!(matches!(simulator.clusters()[..], [cluster] if cluster.is_ready() && cluster.has_worker()));
    assert_eq!(simulator.planes.get::<AccessRequestSpec>(&access).unwrap().status.phase, phase::GRANTED);

    simulator.planes.delete(&request);
    simulator.settle().unwrap();
    assert_eq!((simulator.clusters().len(), simulator.planes.all::<AccessSpec>().count()), (0, 0));
}

#[test]
fn a_downgrade_is_refused_and_an_upgrade_is_made() {
    let mut simulator = installation(0);
    let running = |cluster: &Cluster| cluster.meta.label(well_known::RUNNING_VERSION).unwrap().to_owned();
    assert_eq!(running(&simulator.apply_cluster("c", "1.33")), "1.33.2");
    assert_eq!(running(&simulator.apply_cluster("c", "1.34")), "1.34.3");

    let refused = simulator.apply_cluster("c", "1.33");
    assert!(refused.status.is_stalled() && refused.status.message().contains("a downgrade to 1.33 is not possible"));
    assert_eq!((&*running(&refused), refused.is_ready()), ("1.34.3", true));
    assert!(!simulator.apply_cluster("c", "1.34").status.is_stalled());
}

#[test]
fn a_cluster_of_an_unsupported_version_starts_only_once_that_is_corrected() {
    let mut simulator = installation(0);
    let refused = simulator.apply_cluster("c", "1.99");
    assert!(refused.is_broken() && refused.status.message().contains("not supported"));
    assert!(simulator.apply_cluster("c", "1.34").is_ready());
}

#[test]
fn a_cluster_that_does_not_answer_is_not_assumed_to_recover() {
    let mut simulator = installation(0);
    simulator.apply_cluster("c", "1.33");
    simulator.apply(Kind::Cluster, "c", json!({"status": {"phase": cluster_phase::NOT_READY}}));
    assert!(simulator.apply_cluster("c", "1.34").is_broken());
}

#[test]
fn a_warm_pool_is_filled_and_holds_its_bundles() {
    let mut simulator = installation(2);
    let manifests = json!([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "monitoring"}}]);
    let bundle = simulator.apply(Kind::Bundle, "addons", json!({"spec": {"manifests": manifests}}));
    assert_eq!(simulator.clusters().iter().filter(|cluster| cluster.is_warm() && cluster.is_ready()).count(), 2);
    assert_eq!(simulator.planes.get::<BundleSpec>(&bundle).unwrap().status.detail.applied, 2);
}

#[test]
fn the_brake_holds_a_mass_deletion_and_lets_a_single_one_pass() {
    for (deleted, left) in [(1, 3), (4, 4)] {
        let mut simulator = installation(0);
        let clusters = ["a", "b", "c", "d"].map(|name| {
            simulator.apply_cluster(name, "1.34");
            simulator.apply(Kind::Cluster, name, json!({"metadata": {"annotations": {brake::LONG_LIVED: "true"}}}))
        });
        clusters[..deleted].iter().for_each(|cluster| simulator.planes.delete(cluster));
        simulator.settle().unwrap();
        let held = simulator.clusters().iter().filter(|cluster| cluster.status.reason() == Reason::Braked).count();
        assert_eq!((simulator.clusters().len(), held), (left, left + deleted - 4));
    }
}

#[test]
fn planning_a_settled_state_again_writes_nothing() {
    let mut simulator = installation(1);
    simulator.apply(Kind::ClusterRequest, "mine", json!({"spec": {"purpose": "dev"}}));
    assert!(simulator.counts().scheduler.writes > 0 && simulator.counts().workers.writes > 0);

    simulator.reset_records();
    simulator.planes.mark_synced(&DnsLabel::platform());
    simulator.settle().unwrap();
    let counts = simulator.counts();
    assert!(counts.scheduler.plans > 0 && counts.workers.plans > 0);
    let all = [counts.scheduler, counts.access_granter, counts.tenancy, counts.workers];
    assert_eq!(all.map(|counts| counts.writes), [0; 4]);
}
