//! Tests the planner in isolation. The scenarios in `tests/` cover it with a real plane and target.

use berth_model::{Any, Change, DnsLabel, Engine, Key, Kind, Op, Priority, Time, Write, well_known};
use serde_json::{Value, json};

use crate::{Granter, Task};

struct State(Engine<Granter>);

impl State {
    /// The request `ns/holder` of the platform plane, with the uid `held`, holds the Exclusive cluster `ns/c`.
    fn new() -> Self {
        let mut state = Self(Engine::new(Granter));
        ["platform", "tenant"].into_iter().for_each(|plane| state.0.apply(Change::synced(&DnsLabel::fixed(plane))));
        state.profile("p", json!({well_known::PARAMETERS: "{}"}));
        let cluster = json!({"metadata": {"uid": "c", "finalizers": [format!("{}held", well_known::TENANT_FINALIZER)]}, "spec": {"profile": "p", "tenancy": "Exclusive"}});
        state.put("platform", Kind::Cluster, "c", cluster);
        state.holder("platform");
        state
    }

    fn put(&mut self, plane: &'static str, kind: Kind, name: &str, object: Value) -> Key {
        let key = Key::new(&DnsLabel::fixed(plane), kind, "ns", name).unwrap();
        self.0.apply(Change::Present(Any::parse(key.clone(), object.to_string().as_bytes()).unwrap()));
        key
    }

    fn profile(&mut self, name: &str, annotations: Value) {
        let spec = json!({"providerRef": {"name": "g"}, "providerConfigRef": {}, "supportedVersions": []});
        self.put(
            "platform",
            Kind::ClusterProfile,
            name,
            json!({"metadata": {"uid": name, "annotations": annotations}, "spec": spec}),
        );
    }

    fn holder(&mut self, plane: &'static str) -> Key {
        let status = json!({"observedGeneration": 1, "phase": "Granted", "cluster": {"name": "c", "namespace": "ns"}});
        self.put(plane, Kind::ClusterRequest, "holder", json!({"metadata": {"uid": "held"}, "status": status}))
    }

    fn access_request(&mut self, plane: &'static str, holder: &str, annotations: Value) -> Key {
        let spec = json!({"requestRef": {"name": holder, "namespace": "ns"}, "token": {}});
        self.put(
            plane,
            Kind::AccessRequest,
            "r",
            json!({"metadata": {"uid": "r", "annotations": annotations}, "spec": spec}),
        )
    }

    fn plan(&mut self, task: Task) -> Vec<Write> {
        self.0.plan(&task, Time::from_timestamp(60, 0).unwrap()).chains.concat()
    }

    fn priority(&mut self, task: &Task) -> Priority {
        let now = Time::from_timestamp(60, 0).unwrap();
        let plan = self.0.plan(task, now);
        self.0.priority(task, &plan, now)
    }

    fn phase(&mut self, request: Key) -> Value {
        match &self.plan(Task::Request(request))[..] {
            [Write { op: Op::Status(_, status), .. }] => status["phase"].clone(),
            other => panic!("{other:?}"),
        }
    }

    /// Plans a request of the platform plane, stores the Access that the plan creates, and returns that Access's task.
    fn grant(&mut self, request: &Key) -> Task {
        let chain = self.0.plan(&Task::Request(request.clone()), Time::from_timestamp(60, 0).unwrap()).chains.pop();
        let Ok([guard, Write { key, op: Op::Create(mut access), .. }]) = <[Write; 2]>::try_from(chain.unwrap()) else {
            panic!()
        };
        assert_eq!(guard.key, *request, "a grant must follow a write or a read of its request");
        access["metadata"]["uid"] = json!("a");
        Task::Grant(self.put("platform", Kind::Access, key.name(), access))
    }
}

#[test]
fn a_plane_that_reports_another_planes_uid_gets_nothing() {
    let mut state = State::new();
    state.holder("tenant");
    let request = state.access_request("tenant", "holder", json!({}));
    assert_eq!(state.phase(request), "Denied");
}

#[test]
fn an_unauthorized_request_is_never_pending_where_a_foreign_provider_could_take_that_as_its_cue() {
    let mut state = State::new();
    let request = state.access_request("platform", "absent", json!({}));
    assert_eq!(state.phase(request.clone()), "Pending");
    state.profile("foreign", json!({}));
    assert_eq!(state.phase(request), "");
}

#[test]
fn a_grant_is_revoked_only_after_a_live_read_and_never_because_its_request_is_unknown() {
    let mut state = State::new();
    let request = state.access_request("platform", "holder", json!({}));
    let grant = state.grant(&request);
    assert_eq!(state.plan(grant.clone()), []);
    state.0.apply(Change::Garbled(request.clone()));
    assert_eq!(state.plan(grant.clone()), []);
    state.0.apply(Change::Deleted(request, Default::default()));
    assert!(matches!(&state.plan(grant)[..], [Write { op: Op::ConfirmGone(_), .. }, Write { op: Op::Delete(_), .. }]));
}

#[test]
fn a_grant_whose_holder_is_unknown_still_expires_and_ends_with_its_request() {
    let mut state = State::new();
    let spec = json!({"requestRef": {"name": "holder", "namespace": "ns"}, "token": {}, "ttl": "1h"});
    let mut object = json!({"metadata": {"uid": "r"}, "spec": spec});
    let (request, holder) = (state.put("platform", Kind::AccessRequest, "r", object.clone()), state.holder("platform"));
    let grant = state.grant(&request);
    state.0.apply(Change::Garbled(holder));
    let plan = state.0.plan(&grant, Time::from_timestamp(60, 0).unwrap());
    assert_eq!((plan.chains.concat(), plan.recheck), (vec![], Time::from_timestamp(3600, 0)));

    object["metadata"]["deletionTimestamp"] = json!("1970-01-01T00:01:00Z");
    state.put("platform", Kind::AccessRequest, "r", object);
    assert!(matches!(&state.plan(grant)[..], [Write { op: Op::Delete(_), .. }]));
}

#[test]
fn a_request_that_a_foreign_provider_serves_expires_while_its_holder_is_unknown() {
    let mut state = State::new();
    let spec = json!({"requestRef": {"name": "holder", "namespace": "ns"}, "token": {}, "ttl": "1h"});
    let metadata = json!({"uid": "r", "annotations": {well_known::HANDED_OVER: "true"}});
    let request = state.put("platform", Kind::AccessRequest, "r", json!({"metadata": metadata, "spec": spec}));
    let (task, holder) = (Task::Request(request), state.holder("platform"));
    state.0.apply(Change::Garbled(holder));
    let end = Time::from_timestamp(3600, 0).unwrap();
    let before = state.0.plan(&task, end - chrono::TimeDelta::seconds(1));
    assert_eq!((before.chains.concat(), before.recheck), (vec![], Some(end)));
    assert!(matches!(&state.0.plan(&task, end).chains.concat()[..], [Write { op: Op::Delete(_), .. }]));
}

#[test]
fn ignore_does_not_keep_a_grant_whose_holder_is_gone() {
    let mut state = State::new();
    let (request, holder) = (state.access_request("platform", "holder", json!({})), state.holder("platform"));
    let grant = state.grant(&request);
    state.access_request("platform", "holder", json!({well_known::OPERATION: "ignore"}));
    state.0.apply(Change::Deleted(holder, Default::default()));
    assert!(matches!(&state.plan(grant)[..], [Write { op: Op::Delete(_), .. }]));
}

#[test]
fn a_policy_does_not_let_an_issuer_reach_other_names() {
    for (prefix, subject, is_allowed) in [
        ("corp:", "devs", true),
        ("", "devs", false),
        ("corp:", "::system:authenticated", false),
        ("system:", "authenticated", false),
    ] {
        let mut state = State::new();
        let view = json!([{"kind": "ClusterRole", "name": "view"}]);
        let policy = json!({"replacesDefault": true, "issuers": ["https://a"], "roleRefs": view});
        state.put("platform", Kind::AccessPolicy, "p", json!({"metadata": {"uid": "p"}, "spec": policy}));
        let bindings = json!([{"subjects": [{"kind": "Group", "name": subject}], "roleRefs": view}]);
        let oidc = json!({"name": "corp", "issuer": "https://a", "clientID": "c", "groupsPrefix": prefix, "roleBindings": bindings});
        let spec = json!({"clusterRef": {"name": "c", "namespace": "ns"}, "oidc": oidc});
        let request = state.put("platform", Kind::AccessRequest, "r", json!({"metadata": {"uid": "r"}, "spec": spec}));
        let is_granted = state.plan(Task::Request(request)).iter().any(|write| matches!(write.op, Op::Create(_)));
        assert_eq!(is_granted, is_allowed, "{prefix} {subject}");
    }
}

#[test]
fn a_teams_grant_ends_when_its_cluster_gets_nodes_and_returns_when_the_purpose_is_opened() {
    let mut state = State::new();
    let status = json!({"observedGeneration": 1, "phase": "Granted", "cluster": {"name": "c", "namespace": "ns"}});
    let holder = json!({"metadata": {"uid": "held"}, "spec": {"purpose": "dev"}, "status": status});
    state.put("platform", Kind::ClusterRequest, "holder", holder);
    let team = json!({"metadata": {"uid": "b"}, "subjects": [{"kind": "User", "name": "berth:bus:payments"}]});
    state.put("platform", Kind::RoleBinding, "team", team);
    let request = state.access_request("platform", "holder", json!({}));
    let grant = state.grant(&request);
    assert_eq!(state.plan(grant.clone()), []);

    let finalizers = [format!("{}held", well_known::TENANT_FINALIZER)];
    for (simulated, revocations) in [(true, 0), (false, 1)] {
        let cluster = json!({
            "metadata": {"uid": "c", "finalizers": finalizers, "annotations": {well_known::WORKER: "w"}},
            "spec": {"profile": "p", "tenancy": "Exclusive", "purposes": ["dev"]},
            "status": {"observedGeneration": 1, "phase": "Ready", "providerStatus": {"nodes": {"count": 1, "simulated": simulated}}},
        });
        state.put("platform", Kind::Cluster, "c", cluster);
        let writes = state.plan(grant.clone());
        assert_eq!(writes.iter().filter(|write| matches!(write.op, Op::Delete(_))).count(), revocations);
    }
    assert_eq!(state.phase(request), "Denied");

    let dev = json!({"teams": ["payments"], "template": {"spec": {"profile": "p", "tenancy": "Exclusive"}}});
    let config = json!({"metadata": {"uid": "s"}, "spec": {"purposeMappings": {"dev": dev}}});
    state.put("platform", Kind::SchedulerConfig, "default", config);
    assert_eq!(state.plan(grant), []);
}

#[test]
fn access_is_not_reported_before_the_cluster_request_shows_its_published_ports() {
    let mut state = State::new();
    let now = "1970-01-01T00:00:00Z";
    let ready = json!([{"type": "Ready", "status": "True", "reason": "R", "message": "", "lastTransitionTime": now}]);
    let ports = json!([{"name": "http", "url": "http://127.0.0.1:20080"}]);
    let cluster = json!({
        "metadata": {"uid": "c", "annotations": {well_known::WORKER: "w"}, "finalizers": [format!("{}held", well_known::TENANT_FINALIZER)]},
        "spec": {"profile": "p", "tenancy": "Exclusive"},
        "status": {"observedGeneration": 0, "phase": "Ready", "conditions": ready, "endpoints": ports},
    });
    state.put("platform", Kind::Cluster, "c", cluster);
    let routed = json!({
        "metadata": {"uid": "r", "labels": {well_known::PROVIDER: "g", well_known::PROFILE: "p"}, "finalizers": [well_known::ACCESS_FINALIZER]},
        "spec": {"requestRef": {"name": "holder", "namespace": "ns"}, "clusterRef": {"name": "c", "namespace": "ns"}, "token": {}},
    });
    let request = state.put("platform", Kind::AccessRequest, "r", routed);
    for Write { key, op, .. } in state.plan(Task::Request(request.clone())) {
        if let Op::Create(mut access) = op {
            access["metadata"]["uid"] = json!("a");
            access["status"] = json!({"observedGeneration": 0, "phase": "Granted", "conditions": ready});
            state.put("platform", Kind::Access, key.name(), access);
        }
    }
    assert_eq!(state.phase(request.clone()), "Pending");

    let status = json!({"observedGeneration": 1, "phase": "Granted", "cluster": {"name": "c", "namespace": "ns"}, "endpoints": ports});
    state.put("platform", Kind::ClusterRequest, "holder", json!({"metadata": {"uid": "held"}, "status": status}));
    assert_eq!(state.phase(request), "Granted");
}

#[test]
fn whatever_takes_access_away_is_urgent_and_whatever_gives_it_queues() {
    let roles =
        |names: &[&str]| -> Value { names.iter().map(|name| json!({"kind": "ClusterRole", "name": name})).collect() };
    let request = |names: &[&str], ttl: &str| {
        let holder = json!({"name": "holder", "namespace": "ns"});
        json!({"metadata": {"uid": "r"}, "spec": {"requestRef": holder, "ttl": ttl, "token": {"roleRefs": roles(names)}}})
    };
    let deleted = |mut object: Value| {
        object["metadata"]["deletionTimestamp"] = json!(Time::UNIX_EPOCH);
        object
    };
    let policy = json!({"metadata": {"uid": "p"}, "spec": {"replacesDefault": true}});
    for (kind, name, change, is_urgent) in [
        (Kind::AccessRequest, "r", deleted(request(&["edit"], "1h")), true),
        (Kind::ClusterRequest, "holder", deleted(json!({"metadata": {"uid": "held"}})), true),
        (Kind::AccessPolicy, "p", policy, true),
        (Kind::AccessRequest, "r", request(&["edit"], "1s"), true),
        (Kind::AccessRequest, "r", request(&["edit"], "30m"), true),
        (Kind::AccessRequest, "r", request(&["view"], "1h"), true),
        (Kind::AccessRequest, "r", request(&["edit"], "2h"), false),
        (Kind::AccessRequest, "r", request(&["edit", "admin"], "1h"), false),
    ] {
        let mut state = State::new();
        let key = state.put("platform", Kind::AccessRequest, "r", request(&["edit"], "1h"));
        assert!(matches!(state.priority(&Task::Request(key.clone())), Priority::Queued(_)));
        let grant = state.grant(&key);
        state.put("platform", kind, name, change.clone());
        match state.priority(&grant) {
            Priority::Urgent => assert!(is_urgent, "{change}"),
            Priority::Queued(_) => assert!(!is_urgent, "{change}"),
            Priority::Normal => panic!("nothing was planned for {change}"),
        }
    }
}
