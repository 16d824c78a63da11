//! Previews on a fleet in memory. The scenarios compare previews with what publishing really does.

use berth_bus::tail::Stored;
use berth_inspect::Fleet;
use berth_model::{Change, DnsLabel, Key, Kind, Time, kinds::*, manifest::Manifest, well_known};
use berth_simulator::{Planes, Simulator};
use serde_json::{Value, json};

use crate::{Action, Preview, Proposal, Verb};

fn key(kind: Kind, name: &str) -> Key {
    Key::platform(kind, "default", name).unwrap()
}

fn cluster(version: &str) -> Value {
    let spec = json!({"profile": "p", "tenancy": "Shared", "purposes": ["shared"], "kubernetes": {"version": version}});
    json!({"metadata": {"labels": {well_known::SPACES: "true"}}, "spec": spec})
}

/// A converged fleet with the Shared cluster `one`, the Account `web` with a quota and room for one space, and `more`.
fn fleet(more: &[(Key, Value)]) -> Fleet {
    let mut planes = Planes::default();
    planes.mark_synced(&DnsLabel::platform());
    let config = json!({
        "metadata": {"finalizers": [well_known::PROVIDER_FINALIZER]},
        "spec": {"provider": "default", "local": {}, "profiles": [{"name": "p", "versions": ["1.33.2", "1.34.3"]}]},
    });
    let purpose = json!({"template": {"spec": {"profile": "p", "tenancy": "Shared"}}});
    let quota = json!({"account": "web", "quota": {"hard": {"pods": 4}}});
    let basics = [
        (key(Kind::ProviderConfig, "local"), config),
        (SchedulerConfigSpec::key(), json!({"spec": {"purposeMappings": {"shared": purpose}}})),
        (key(Kind::Cluster, "one"), cluster("1.34")),
        (key(Kind::Account, "web"), json!({"spec": {"space": {"limit": 1}}})),
        (key(Kind::AccountQuota, "pods"), json!({"spec": quota})),
    ];
    basics.iter().chain(more).for_each(|(key, object)| planes.create(key, object));
    let mut simulator = Simulator::new(planes);
    simulator.settle().unwrap();

    let (mut fleet, platform) = (Fleet::default(), DnsLabel::platform());
    fleet.apply(Stored { key: Key::marker(&platform), change: Change::synced(&platform), json: Default::default() });
    for (key, object) in simulator.planes.objects() {
        let json = simulator.planes.json(key).unwrap().to_string().into();
        fleet.apply(Stored { key: key.clone(), change: Change::Present(object.clone()), json });
    }
    fleet
}

/// What a dry run would answer.
fn proposal(action: Action, kind: &str, key: Key, body: Value) -> Proposal {
    let manifest = Manifest::new(json!({"kind": kind, "metadata": {"name": key.name()}}));
    Proposal { action, key: Some(key), body, ..Proposal::unchanged(&manifest) }
}

fn preview(fleet: &Fleet, proposals: Vec<Proposal>) -> Preview {
    Preview::simulate(fleet, proposals, Time::UNIX_EPOCH).unwrap()
}

fn effects(preview: &Preview) -> Vec<(Verb, &str)> {
    preview.effects.iter().map(|effect| (effect.verb, effect.title.as_str())).collect()
}

#[test]
fn a_downgrade_is_previewed_as_stuck() {
    let downgrade = proposal(Action::Change, "Cluster", key(Kind::Cluster, "one"), cluster("1.33"));
    let preview = preview(&fleet(&[]), vec![downgrade]);
    assert_eq!(effects(&preview), [(Verb::Stuck, "Cluster default/one")]);
    assert!(preview.effects[0].detail.contains("runs Kubernetes 1.34.3, and a downgrade to 1.33 is not possible"));
}

#[test]
fn a_request_for_a_shared_cluster_is_placed_and_gets_a_namespace_once_it_asks_for_access() {
    let mine = |kind: Kind, spec| proposal(Action::Create, kind.name(), key(kind, "mine"), json!({"spec": spec}));
    let request = || mine(Kind::ClusterRequest, json!({"purpose": "shared"}));
    assert_eq!(effects(&preview(&fleet(&[]), vec![request()])), [(Verb::Placed, "ClusterRequest default/mine")]);

    let token = json!({"roleRefs": [{"kind": "ClusterRole", "name": "admin"}]});
    let access =
        mine(Kind::AccessRequest, json!({"requestRef": {"namespace": "default", "name": "mine"}, "token": token}));
    let preview = preview(&fleet(&[]), vec![request(), access]);
    assert!(effects(&preview).contains(&(Verb::Created, "Namespace mine-*")), "{:?}", effects(&preview));
}

#[test]
fn a_space_is_opened_with_its_quota_and_one_over_the_limit_is_refused() {
    let space =
        |name| proposal(Action::Create, "Space", key(Kind::Namespace, name), json!({"spec": {"account": "web"}}));
    let preview = preview(&fleet(&[]), vec![space("first"), space("second")]);
    assert_eq!(
        effects(&preview),
        [(Verb::Created, "Space first"), (Verb::Delivered, "AccountQuota pods"), (Verb::Delivered, "Space first")]
    );
    assert_eq!(preview.refused(), 1);
    assert!(preview.changes[1].message.contains("space limit of 1 reached"));
}

#[test]
fn a_deleted_space_is_destroyed_and_its_objects_are_withdrawn() {
    let space = key(Kind::Namespace, "shop");
    let fleet = fleet(&[(space.clone(), json!({"metadata": {"labels": {well_known::ACCOUNT: "web"}}}))]);
    let preview = preview(&fleet, vec![proposal(Action::Delete, "Space", space, json!({}))]);
    assert_eq!(
        effects(&preview),
        [(Verb::Withdrawn, "AccountQuota pods"), (Verb::Withdrawn, "Space shop"), (Verb::Destroyed, "Space shop")]
    );
}
