//! Which tasks the engine requeues, and what a planner sees through the view.

use chrono::TimeDelta;
use serde_json::{Value, json};

use super::objects::MAX_PARSED;
use crate::{
    Any, Change, DnsLabel, Engine, Key, Kind, Known, Lookup, Meta, Plan, Planner, Time, Unknown, View,
    kinds::{ClusterRequestSpec, ClusterSpec},
};

const NOW: Time = Time::UNIX_EPOCH;

/// A planner for which each ClusterRequest is a task. The request's name selects how the task reads the Cluster `c`.
/// Clusters are indexed by their label `pool`. A plan has a job unless one of its reads returned `Unknown`.
struct Readers;

impl Planner for Readers {
    type Task = String;
    type Term = String;
    type Job = ();

    const READS: &'static [Kind] = &[Kind::ClusterRequest, Kind::Cluster];

    fn tasks(&self, object: &Any) -> Vec<String> {
        matches!(object, Any::ClusterRequest(_)).then(|| object.key().name().into()).into_iter().collect()
    }

    fn terms(&self, object: &Any) -> Vec<String> {
        object.meta().label("pool").map(String::from).into_iter().collect()
    }

    fn plan(&self, view: &View<String>, task: &String) -> Known<Plan<()>> {
        let cluster = key(Kind::Cluster, "c");
        match task.as_str() {
            "object" => _ = view.get::<ClusterSpec>(&cluster)?,
            "spec" => _ = view.spec_of::<ClusterSpec>(&cluster)?,
            "index" => _ = view.count("warm".into()),
            "tenant" => view.synced(&DnsLabel::fixed("team"))?,
            "refusal" => _ = view.refusal(&cluster),
            "early" if view.now == NOW => _ = view.get::<ClusterSpec>(&cluster)?,
            _ => {}
        }
        Ok(Plan::job(()))
    }
}

fn key(kind: Kind, name: &str) -> Key {
    Key::platform(kind, "ns", name).unwrap()
}

/// An object whose uid is its name, unless `metadata` gives one.
fn present(kind: Kind, name: &str, mut metadata: Value) -> Change {
    metadata["uid"] = metadata.get("uid").cloned().unwrap_or(json!(name));
    Change::Present(Any::parse(key(kind, name), json!({"metadata": metadata}).to_string().as_bytes()).unwrap())
}

fn cluster(metadata: Value) -> Change {
    present(Kind::Cluster, "c", metadata)
}

/// A synced engine with these tasks, all planned once.
fn engine(tasks: &[&str]) -> Engine<Readers> {
    let mut engine = Engine::new(Readers);
    let requests = tasks.iter().map(|name| present(Kind::ClusterRequest, name, json!({})));
    engine.reset(requests.chain([cluster(json!({"generation": 1})), Change::synced(&DnsLabel::platform())]).collect());
    assert_eq!(plan_dirty(&mut engine, NOW).len(), tasks.len());
    engine
}

/// Plans every dirty task, and returns them sorted.
fn plan_dirty(engine: &mut Engine<Readers>, now: Time) -> Vec<String> {
    let mut dirty: Vec<String> = std::iter::from_fn(|| engine.next_dirty()).collect();
    dirty.iter().for_each(|task| _ = engine.plan(task, now));
    dirty.sort();
    dirty
}

fn has_cluster(engine: &Engine<Readers>) -> Known<bool> {
    Ok(engine.view(NOW).get::<ClusterSpec>(&key(Kind::Cluster, "c"))?.is_some())
}

#[test]
fn a_change_marks_exactly_the_tasks_that_read_what_changed() {
    let mut engine = engine(&["object", "spec", "index", "nothing"]);
    let warm = json!({"pool": "warm"});
    for (what, change, expected) in [
        ("another object", present(Kind::Cluster, "other", json!({})), &[][..]),
        ("its status", cluster(json!({"generation": 1, "resourceVersion": "2"})), &["object"]),
        ("its spec", cluster(json!({"generation": 2})), &["object", "spec"]),
        ("joining the index", cluster(json!({"generation": 2, "labels": warm})), &["index", "object"]),
        ("staying in it", cluster(json!({"generation": 2, "labels": warm, "resourceVersion": "5"})), &["object"]),
        ("a successor", cluster(json!({"generation": 2, "labels": warm, "uid": "new"})), &["object", "spec"]),
        ("its deletion", Change::Deleted(key(Kind::Cluster, "c"), Meta::default()), &["index", "object", "spec"]),
        ("its return", cluster(json!({})), &["object", "spec"]),
        ("a task's own object", present(Kind::ClusterRequest, "nothing", json!({})), &["nothing"]),
    ] {
        engine.apply(change);
        assert_eq!(plan_dirty(&mut engine, NOW), expected, "{what}");
    }
}

#[test]
fn a_task_is_not_marked_by_what_only_an_earlier_plan_read_or_after_its_object_is_gone() {
    let mut engine = engine(&["early", "object"]);
    engine.apply(Change::Deleted(key(Kind::ClusterRequest, "object"), Meta::default()));
    engine.mark("early".into());
    assert_eq!(plan_dirty(&mut engine, NOW + TimeDelta::seconds(1)), ["early", "object"]);
    engine.apply(cluster(json!({"generation": 2})));
    assert_eq!(engine.backlog(), 0);
}

#[test]
fn unknown_is_never_read_as_absent() {
    let mut engine = engine(&["object"]);
    let task = "object".to_owned();
    engine.apply(Change::Garbled(key(Kind::Cluster, "c")));
    assert_eq!((has_cluster(&engine), engine.plan(&task, NOW).job), (Err(Unknown), None));
    engine.apply(cluster(json!({})));
    assert_eq!((has_cluster(&engine), engine.plan(&task, NOW).job), (Ok(true), Some(())));

    engine.apply(Change::Garbled(Key::marker(&DnsLabel::platform())));
    assert_eq!(has_cluster(&engine), Err(Unknown));
    plan_dirty(&mut engine, NOW);
    engine.apply(Change::synced(&DnsLabel::platform()));
    assert_eq!(plan_dirty(&mut engine, NOW), ["object"], "what waited for the plane must be planned");

    engine.suspend();
    assert_eq!(has_cluster(&engine), Err(Unknown));
    assert!(engine.view(NOW).last_seen::<ClusterSpec>(&key(Kind::Cluster, "c")).is_some());
    engine.reset(vec![]);
    assert_eq!(has_cluster(&engine), Err(Unknown));
    engine.reset(vec![Change::synced(&DnsLabel::platform())]);
    assert_eq!(has_cluster(&engine), Ok(false));
}

#[test]
fn a_request_that_vanishes_is_not_taken_for_a_deleted_one() {
    let mut engine = engine(&["deleted", "vanished", "live"]);
    let deleting = Meta { uid: "deleted".into(), deletion_timestamp: Some(NOW), ..Meta::default() };
    engine.apply(Change::Deleted(key(Kind::ClusterRequest, "deleted"), deleting));
    engine.apply(Change::Deleted(key(Kind::ClusterRequest, "vanished"), Meta::default()));
    let fates = |engine: &Engine<Readers>| {
        ["deleted", "vanished", "live"].map(|uid| {
            match engine.view(NOW).fate::<ClusterRequestSpec>(&DnsLabel::platform(), uid).unwrap() {
                Lookup::Live(_) => "live",
                Lookup::Departed => "departed",
                Lookup::Missing => "missing",
            }
        })
    };
    engine.forget_old_deletions(NOW + TimeDelta::minutes(59));
    assert_eq!(fates(&engine), ["departed", "missing", "live"]);
    engine.forget_old_deletions(NOW + TimeDelta::minutes(61));
    assert_eq!(fates(&engine), ["missing", "missing", "live"]);
}

#[test]
fn an_index_lists_the_oldest_first_and_keeps_an_object_that_stops_parsing() {
    let mut engine = engine(&[]);
    for (name, second, arrival) in [("a", 2, "1"), ("b", 1, "9"), ("d", 1, "3")] {
        let metadata = json!({
            "creationTimestamp": NOW + TimeDelta::seconds(second),
            "labels": {"pool": "warm"},
            "annotations": {crate::well_known::ARRIVAL: arrival},
        });
        engine.apply(present(Kind::Cluster, name, metadata));
    }
    engine.apply(Change::Garbled(key(Kind::Cluster, "b")));
    let view = engine.view(NOW);
    assert_eq!(view.keys("warm".into()).map(Key::name).collect::<Vec<_>>(), ["d", "b", "a"]);
    assert_eq!(view.find::<ClusterSpec>("warm".into()).count(), 2);
}

#[test]
fn a_refusal_marks_its_readers_once_and_ends_with_a_new_spec() {
    let (mut engine, cluster_key) = (engine(&["refusal"]), key(Kind::Cluster, "c"));
    for expected in [1, 0] {
        engine.set_refusal(&cluster_key, Some("no"));
        assert_eq!(plan_dirty(&mut engine, NOW).len(), expected);
    }
    engine.apply(cluster(json!({"generation": 1, "resourceVersion": "2"})));
    assert_eq!(engine.view(NOW).refusal(&cluster_key), Some("no"));
    engine.apply(cluster(json!({"generation": 2})));
    assert_eq!((engine.view(NOW).refusal(&cluster_key), engine.backlog()), (None, 1));
}

#[test]
fn tasks_are_queued_once_in_order_and_a_standby_makes_up_for_those_it_skipped() {
    let mut engine = engine(&["a", "b"]);
    ["b", "a", "b"].into_iter().for_each(|task| engine.mark(task.into()));
    for expected in ["b", "a"] {
        assert_eq!(engine.next_dirty().unwrap(), expected);
        engine.defer(expected.into());
    }
    assert_eq!(engine.backlog(), 0);
    for expected in [2, 0] {
        engine.resume();
        assert_eq!(plan_dirty(&mut engine, NOW).len(), expected);
    }
}

#[test]
fn a_tenant_planes_return_marks_only_the_tasks_that_waited_for_it() {
    let mut engine = engine(&["object", "tenant"]);
    engine.apply(Change::synced(&DnsLabel::fixed("other")));
    assert_eq!(engine.backlog(), 0);
    engine.apply(Change::synced(&DnsLabel::fixed("team")));
    assert_eq!(plan_dirty(&mut engine, NOW), ["tenant"]);
}

#[test]
fn a_large_fleet_is_packed_and_reads_the_same() {
    let (mut engine, count) = (engine(&["object"]), 2 * MAX_PARSED);
    let before = engine.object(&key(Kind::Cluster, "c")).cloned();
    for n in 0..count {
        engine.apply(present(Kind::Cluster, &format!("c{n}"), json!({"labels": {"pool": "warm"}})));
    }
    assert_eq!(engine.parsed(), MAX_PARSED + 1, "the Plane is of a kind that is never packed");
    assert_eq!(engine.object(&key(Kind::Cluster, "c")).cloned(), before);
    assert_eq!(engine.view(NOW).find::<ClusterSpec>("warm".into()).count(), count);

    engine.apply(cluster(json!({"generation": 2})));
    assert_eq!(plan_dirty(&mut engine, NOW), ["object"]);
    assert!(engine.parsed() <= MAX_PARSED + 1, "what a read has unpacked must be packed again");
}
