//! Tests of the worker's planner, without drivers, clusters or a bus.

use berth_model::{Any, Change, DnsLabel, Engine, Key, Kind, Object, Op, Plan, Priority, Time, kinds::*, well_known};
use serde_json::{Value, json};

use super::*;

struct State(Engine<Provider>);

impl State {
    fn new() -> Self {
        let me = Provider {
            id: DnsLabel::fixed("me"),
            group: DnsLabel::fixed("g"),
            host: "here".into(),
            concurrency: 2,
            versions: vec![],
        };
        let mut state = Self(Engine::new(me));
        state.0.apply(Change::synced(&DnsLabel::platform()));
        state.put(
            Kind::ProviderConfig,
            "p",
            json!({"metadata": {"uid": "config"}, "spec": {"provider": "g", "local": {}}}),
        );
        let spec = json!({"providerRef": {"name": "g"}, "providerConfigRef": {"name": "p"}, "supportedVersions": []});
        state.put(
            Kind::ClusterProfile,
            "p",
            json!({"metadata": {"uid": "p", "annotations": {well_known::PARAMETERS: "{}"}}, "spec": spec}),
        );
        state.worker("me", WorkerSpec { host: "here".into(), ..WorkerSpec::default() });
        state
    }

    fn put(&mut self, kind: Kind, name: &str, object: Value) -> Key {
        let key = Key::platform(kind, "ns", name).unwrap();
        self.0.apply(Change::Present(Any::parse(key.clone(), object.to_string().as_bytes()).unwrap()));
        key
    }

    fn worker(&mut self, id: &str, spec: WorkerSpec) {
        self.0.apply(Change::Present(Any::Worker(
            Object::local(Key::platform(Kind::Worker, "", id).unwrap(), spec).into(),
        )));
    }

    fn claimed(&mut self, worker: &str, host: &str) -> Task {
        let metadata = json!({"uid": "c", "finalizers": [well_known::PROVIDER_FINALIZER], "labels": {well_known::PROVIDER: "g"}, "annotations": {well_known::WORKER: worker, well_known::HOST: host}});
        let cluster =
            json!({"metadata": metadata, "spec": {"profile": "p", "tenancy": "Shared"}, "status": ready(json!({}))});
        Task::Cluster(self.put(Kind::Cluster, "c", cluster))
    }

    fn plan(&mut self, task: &Task, seconds: i64) -> Plan<Job> {
        self.0.plan(task, at(seconds))
    }
}

fn at(seconds: i64) -> Time {
    Time::from_timestamp(seconds, 0).unwrap()
}

fn ready(mut status: Value) -> Value {
    (status["observedGeneration"], status["phase"]) = (json!(0), json!("Ready"));
    status["conditions"] =
        json!([{"type": "Ready", "status": "True", "reason": "Fine", "message": "", "lastTransitionTime": at(0)}]);
    status
}

#[test]
fn a_worker_claims_as_many_as_it_has_slots_and_stores_their_identity_first() {
    let mut state = State::new();
    for name in ["a", "b", "c", "d"] {
        state.put(Kind::Cluster, name, json!({"metadata": {"uid": name}, "spec": {"profile": if name == "a" { "foreign" } else { "p" }, "tenancy": "Shared"}}));
    }
    let claims = state.plan(&Task::Claim, 0).chains.concat();
    assert_eq!(claims.len(), 2);
    assert!(claims.iter().all(|claim| claim.key.name() != "a"
        && matches!(&claim.op, Op::Patch(_, patch) if patch["metadata"]["annotations"][well_known::IDENTITY].is_string())));
}

#[test]
fn a_worker_claims_ahead_only_while_the_group_has_two_clusters_for_each_slot() {
    let mut state = State::new();
    for name in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        state.put(
            Kind::Cluster,
            name,
            json!({"metadata": {"uid": name}, "spec": {"profile": "p", "tenancy": "Shared"}}),
        );
    }
    state.worker("second", WorkerSpec::default());
    assert_eq!(state.plan(&Task::Claim, 60).chains.len(), 2, "a claim would tie a local cluster to this host");
    let remote = json!({"metadata": {"uid": "config"}, "spec": {"provider": "g", "docker": {}}});
    state.put(Kind::ProviderConfig, "p", remote);
    assert_eq!(state.plan(&Task::Claim, 60).chains.len(), 4);

    let metadata = json!({"uid": "a", "finalizers": [well_known::PROVIDER_FINALIZER], "labels": {well_known::PROVIDER: "g"}, "annotations": {well_known::WORKER: "me"}});
    let making = json!({"type": "Ready", "status": "False", "reason": "Provisioning", "message": "", "lastTransitionTime": at(50)});
    let spec = json!({"profile": "p", "tenancy": "Shared"});
    let status = json!({"observedGeneration": 0, "phase": "Progressing", "conditions": [making]});
    state.put(Kind::Cluster, "a", json!({"metadata": metadata, "spec": spec, "status": status}));
    assert_eq!([60, 70].map(|now| state.plan(&Task::Claim, now).chains.len()), [3, 1], "none behind a slow driver");
    state.worker("third", WorkerSpec::default());
    assert_eq!(state.plan(&Task::Claim, 60).chains.len(), 1, "the others will have slots for the rest");
}

#[test]
fn creations_that_hang_leave_their_slots_to_other_provider_configs_first() {
    let mut state = State::new();
    for name in ["p", "sound"] {
        state.put(
            Kind::ProviderConfig,
            name,
            json!({"metadata": {"uid": name}, "spec": {"provider": "g", "local": {}, "profiles": [{"name": name}]}}),
        );
        let spec = json!({"providerRef": {"name": "g"}, "providerConfigRef": {"name": name}, "supportedVersions": []});
        state.put(
            Kind::ClusterProfile,
            name,
            json!({"metadata": {"uid": name, "annotations": {well_known::PARAMETERS: "{}"}}, "spec": spec}),
        );
    }
    for (name, profile, created) in [("old", "p", 0), ("older", "p", 0), ("new", "sound", 30)] {
        let metadata = json!({"uid": name, "creationTimestamp": at(created)});
        state.put(
            Kind::Cluster,
            name,
            json!({"metadata": metadata, "spec": {"profile": profile, "tenancy": "Shared"}}),
        );
    }
    let mut claims_beside = |hung: usize| {
        let metadata = json!({
            "uid": "hung",
            "finalizers": [well_known::PROVIDER_FINALIZER],
            "labels": {well_known::PROVIDER: "g"},
            "annotations": {well_known::WORKER: "me"},
        });
        let spec = json!({"profile": "p", "tenancy": "Shared"});
        let cluster = json!({"metadata": metadata, "spec": spec, "status": unready("DriverSlow")});
        (0..hung).for_each(|n| drop(state.put(Kind::Cluster, &format!("hung-{n}"), cluster.clone())));
        let claims = state.plan(&Task::Claim, 60).chains.concat();
        claims.iter().map(|claim| claim.key.name() == "new").collect::<Vec<_>>()
    };
    assert_eq!(claims_beside(0), [false, false]);
    assert_eq!(claims_beside(2), [true, false]);
    assert_eq!(claims_beside(2 * progress::OPERATIONS_PER_SLOT), [true]);
}

fn unready(reason: &str) -> Value {
    let condition =
        json!({"type": "Ready", "status": "False", "reason": reason, "message": "", "lastTransitionTime": at(0)});
    json!({"observedGeneration": 0, "phase": "Progressing", "conditions": [condition]})
}

#[test]
fn a_status_follows_its_operations_stage_and_keeps_the_cause_of_a_failure() {
    use progress::{Stage::*, Work::*};
    let error = anyhow::anyhow!("no answer");
    for (stored, work, stage, wanted) in [
        ("Provisioning", Create, Running, None),
        ("Provisioning", Create, Queued, Some("WaitingForSlot")),
        ("WaitingForSlot", Create, Queued, None),
        ("WaitingForSlot", Create, Running, Some("Provisioning")),
        ("Provisioning", Create, Slow, Some("DriverSlow")),
        ("DriverFailed", Create, Queued, None),
        ("WaitingForDriver", Create, Running, None),
        ("Unreachable", Repair, Queued, Some("WaitingForSlot")),
        ("Unreachable", Repair, Slow, None),
        ("NoWorker", Repair, Running, Some("Unreachable")),
        ("NoWorker", Remove, Running, Some("Deleting")),
        ("Deleting", Remove, Queued, Some("WaitingForSlot")),
    ] {
        let object = json!({"metadata": {"uid": "c"}, "status": unready(stored)}).to_string();
        let cluster = Cluster::parse(Key::platform(Kind::Cluster, "ns", "c").unwrap(), object.as_bytes()).unwrap();
        let correction = progress::correction(&cluster, work, stage, Some(&error));
        assert_eq!(correction.as_ref().map(|status| status.reason()), wanted, "{stored} {work:?} {stage:?}");
    }
}

#[test]
fn no_cluster_moves_while_claims_could_even_the_load_out() {
    let mut state = State::new();
    state.worker("other", WorkerSpec::default());
    let spec = json!({"profile": "p", "tenancy": "Shared"});
    for name in ["a", "b"] {
        let metadata = json!({"uid": name, "finalizers": [well_known::PROVIDER_FINALIZER], "labels": {well_known::PROVIDER: "g"}, "annotations": {well_known::WORKER: "me"}});
        state.put(Kind::Cluster, name, json!({"metadata": metadata, "spec": spec, "status": ready(json!({}))}));
    }
    assert_eq!(state.plan(&Task::Balance, 0).chains.len(), 1);
    state.put(Kind::Cluster, "new", json!({"metadata": {"uid": "new"}, "spec": spec}));
    assert!(state.plan(&Task::Balance, 0).is_idle());
}

#[test]
fn an_unheard_workers_cluster_moves_only_after_a_full_timeout_and_never_off_its_host() {
    let mut state = State::new();
    let task = state.claimed("unheard", "here");
    assert!(state.plan(&task, 0).chains.is_empty());
    state.worker("me", WorkerSpec { host: "here".into(), gone: false, settled: true });
    assert_eq!(state.plan(&task, 0).chains.len(), 1);
    state.claimed("unheard", "elsewhere");
    assert!(state.plan(&task, 0).chains.is_empty());
}

#[test]
fn a_workers_inbox_is_read_only_once_it_is_dead() {
    let mut state = State::new();
    let key = Key::platform(Kind::WorkerLoad, "g", "other").unwrap();
    let load = json!({"metadata": {"uid": "other"}, "spec": {"clusters": 1}}).to_string();
    state.0.apply(Change::Present(Any::parse(key.clone(), load.as_bytes()).unwrap()));

    for gone in [false, true] {
        state.worker("other", WorkerSpec { gone, ..WorkerSpec::default() });
        assert_eq!(matches!(state.plan(&Task::Takeover(key.clone()), 0).job, Some(Job::TakeOver(_))), gone);
    }
}

#[test]
fn the_brake_waits_for_other_workers_deletions_and_counts_them() {
    let (mut state, workers) = (State::new(), ["me", "second", "third"]);
    for worker in workers {
        let load = json!({"metadata": {"uid": worker}, "spec": {"clusters": 1, "longLived": 1}}).to_string();
        let key = Key::platform(Kind::WorkerLoad, "g", worker).unwrap();
        state.0.apply(Change::Present(Any::parse(key, load.as_bytes()).unwrap()));
    }
    let decisions = workers.map(|worker| {
        let annotations = json!({well_known::WORKER: worker, berth_model::brake::LONG_LIVED: "true"});
        let metadata = json!({"uid": worker, "deletionTimestamp": at(0), "finalizers": [well_known::PROVIDER_FINALIZER], "labels": {well_known::PROVIDER: "g"}, "annotations": annotations});
        state.put(Kind::Cluster, worker, json!({"metadata": metadata, "spec": {"profile": "p", "tenancy": "Shared"}}));
        let view = state.0.view(at(0));
        teardown::decide(&view, view.last_seen(&Key::platform(Kind::Cluster, "ns", "me").unwrap()).unwrap())
    });
    use teardown::Teardown::*;
    assert!(matches!(decisions, [Wait(_), Wait(_), Hold(cause)] if cause.starts_with("3 of 3")));
}

#[test]
fn a_copied_or_forged_identity_is_replaced_and_a_restored_one_is_kept() {
    let identity_of = |name: &str, uid: &str, stored: &str| {
        let object = json!({"metadata": {"uid": uid, "annotations": {well_known::IDENTITY: stored}}});
        identity(
            &Cluster::parse(Key::platform(Kind::Cluster, "ns", name).unwrap(), object.to_string().as_bytes()).unwrap(),
        )
    };
    let first = identity_of("a", "1", "");
    assert_eq!(identity_of("a", "2", &first), first);
    assert_ne!(identity_of("b", "2", &first), first);
    assert_eq!(identity_of("a", "1", &format!("{}/../../.", &first[..first.len() - 8])), first);
    assert_eq!(identity_of(&"a".repeat(253), "1", "").len(), 32);
}

#[test]
fn a_token_is_renewed_at_four_fifths_and_a_grant_ends_even_while_the_bus_is_away() {
    let mut state = State::new();
    state.claimed("me", "here");
    let request = json!({"plane": "platform", "namespace": "ns", "name": "r", "uid": "r"});
    let spec = json!({"cluster": "c", "clusterUid": "c", "request": request, "token": {}, "expiresAt": at(5000)});
    let status = ready(json!({"issuedAt": at(0), "tokenExpiresAt": at(1000)}));
    let task =
        Task::Access(state.put(Kind::Access, "c.a", json!({"metadata": {"uid": "a"}, "spec": spec, "status": status})));
    let early = state.plan(&task, 799);
    assert!(early.is_idle() && early.recheck == Some(at(800)));
    assert!(matches!(state.plan(&task, 800).job, Some(Job::Grant(..))));
    state.0.suspend();
    assert!(state.plan(&task, 4999).is_idle());
    assert!(matches!(state.plan(&task, 5000).job, Some(Job::Revoke(..))));
}

#[test]
fn revocation_is_reported_as_pending_and_then_tried_on_a_cluster_that_is_not_ready() {
    let mut state = State::new();
    let metadata = json!({"uid": "c", "finalizers": [well_known::PROVIDER_FINALIZER], "labels": {well_known::PROVIDER: "g"}, "annotations": {well_known::WORKER: "me"}});
    let status = json!({"observedGeneration": 0, "phase": "Error", "endpoints": [{"name": "a", "url": "b"}]});
    state.put(Kind::Cluster, "c", json!({"metadata": metadata, "status": status}));
    let request = json!({"plane": "platform", "namespace": "ns", "name": "r", "uid": "r"});
    let spec = json!({"cluster": "c", "clusterUid": "c", "request": request, "token": {}, "expiresAt": at(1)});
    let task = Task::Access(state.put(Kind::Access, "c.a", json!({"metadata": {"uid": "a"}, "spec": spec})));
    let Op::Status(_, pending) = state.plan(&task, 1).chains.concat().remove(0).op else { panic!() };
    state.put(Kind::Access, "c.a", json!({"metadata": {"uid": "a"}, "spec": spec, "status": pending}));
    assert!(matches!(state.plan(&task, 1).job, Some(Job::Revoke(..))));
}

#[test]
fn a_renewal_or_a_wider_grant_queues_and_a_narrower_or_ended_one_is_urgent() {
    let narrowed = |generation: &str| json!({well_known::NARROWED: generation});
    for (mut metadata, now, is_urgent) in [
        (json!({}), 800, false),
        (json!({"generation": 1}), 1, false),
        (json!({"generation": 1, "annotations": narrowed("0")}), 1, false),
        (json!({"generation": 1, "annotations": narrowed("1")}), 1, true),
        (json!({"generation": 2, "annotations": narrowed("1")}), 1, true),
        (json!({"deletionTimestamp": at(1), "finalizers": [well_known::ACCESS_FINALIZER]}), 1, true),
        (json!({}), 5000, true),
    ] {
        let mut state = State::new();
        state.claimed("me", "here");
        metadata["uid"] = json!("a");
        let request = json!({"plane": "platform", "namespace": "ns", "name": "r", "uid": "r"});
        let spec = json!({"cluster": "c", "clusterUid": "c", "request": request, "token": {}, "expiresAt": at(5000)});
        let status = ready(json!({"secretName": "s", "issuedAt": at(0), "tokenExpiresAt": at(1000)}));
        let access = json!({"metadata": metadata, "spec": spec, "status": status});
        let task = Task::Access(state.put(Kind::Access, "c.a", access));
        let plan = state.plan(&task, now);
        match state.0.priority(&task, &plan, at(now)) {
            Priority::Urgent => assert!(is_urgent, "{metadata} at {now}"),
            Priority::Queued(_) => assert!(!is_urgent, "{metadata} at {now}"),
            Priority::Normal => panic!("nothing was planned for {metadata} at {now}"),
        }
    }
}

/// The Access asks for a token that lasts a day, but the cluster limits each token to an hour.
#[test]
fn a_capped_token_is_renewed_once_in_each_lifetime() {
    let mut state = State::new();
    state.claimed("me", "here");
    let request = json!({"plane": "platform", "namespace": "ns", "name": "r", "uid": "r"});
    let spec = json!({"cluster": "c", "clusterUid": "c", "request": request, "token": {}, "expiresAt": at(86_400), "lastingToken": true});
    let issue = |state: &mut State, now: i64| {
        let status = ready(json!({"issuedAt": at(now), "tokenExpiresAt": at(now + 3600)}));
        Task::Access(state.put(Kind::Access, "c.a", json!({"metadata": {"uid": "a"}, "spec": spec, "status": status})))
    };
    let (task, mut renewals) = (issue(&mut state, 0), Vec::new());
    for now in (0..86_400).step_by(60) {
        if let Some(Job::Grant(..)) = state.plan(&task, now).job {
            renewals.push(now);
            issue(&mut state, now);
        }
    }
    assert_eq!(renewals, (1..30).map(|count| count * 2880).collect::<Vec<_>>());
}

#[test]
fn version_changes_are_refused_with_the_reason() {
    let offered =
        ["1.32.1", "1.33.2", "1.34.3"].map(|version| SupportedVersion { version: version.into(), deprecated: false });
    for (running, wanted, reason) in [
        (None, "1.33", None),
        (Some("1.33.2"), "1.34", None),
        (Some("1.31.9"), "1.31", None),
        (Some("1.34.3"), "1.33", Some("downgrade")),
        (Some("1.34.3"), "1.34.1", Some("downgrade")),
        (Some("1.32.1"), "1.34", Some("skip")),
        (None, "1.99", Some("offers 1.32.1, 1.33.2, 1.34.3")),
        (None, "latest", Some("not a version")),
    ] {
        let refusal = versions::refusal(Some(wanted), running, &offered);
        assert!(
            refusal.is_some() == reason.is_some()
                && refusal.as_deref().unwrap_or_default().contains(reason.unwrap_or_default()),
            "{wanted}: {refusal:?}"
        );
    }
}
