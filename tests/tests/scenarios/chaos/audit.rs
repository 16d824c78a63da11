//! Checks that the audit log matches what happened, by the plane's history and the driver's log. It uses no code of
//! Berth's.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

use super::{
    Log,
    check::{Seen, finalizers, is_deleting, text},
    etcd::Record,
    rig::Rig,
};

type Time = DateTime<Utc>;

/// The audit actions that can be checked against a run's history.
const ACTIONS: [&str; 10] =
    ["ordered", "assigned", "released", "retired", "created", "destroyed", "granted", "issued", "revoked", "withdrawn"];
/// The longest delay between a write and the time that the history records for it. It is longer than etcd is ever
/// paused.
const DELAY: TimeDelta = TimeDelta::seconds(20);

/// Reads the log as an admin would, and compares it with the history.
pub async fn check(rig: &Rig, log: &Log) -> BTreeSet<String> {
    let exported = rig.berth.ok("audit -o json").await;
    std::fs::write(rig.berth.folder.join("logs/audit"), &exported).unwrap();
    let entries: Vec<Value> = exported.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let started = Utc::now() - log.started.elapsed();
    let history: Vec<_> = log.history.borrow().iter().map(|(time, seen)| (started + *time, seen.clone())).collect();
    let (facts, gaps) = (facts(&history), entries.iter().filter(|entry| entry["action"] == "gap").count());
    println!("checked {} audit entries with {gaps} gaps against {} facts", entries.len(), facts.len());
    let mut found = violations(&history, &entries);
    found.extend(facts.is_empty().then(|| "the run proves nothing: no audited facts".into()));
    found
}

/// Whether this field of the status is set, and is not an empty list.
fn has_status(object: &Value, field: &str) -> bool {
    let value = &object["status"][field];
    !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
}

fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    finalizers(object).any(|own| own == finalizer)
}

/// Something that happened to an object.
struct StateMessage {
    time: Time,
    action: &'static str,
    uid: String,
    /// Whether the audit log must have an entry for it. False where the history cannot tell whether Berth caused it.
    needs_entry: bool,
    /// The name of the real cluster, if it belongs to the stand-in driver, which logs what it makes and destroys.
    real: Option<String>,
}

fn facts(history: &[(Time, Seen)]) -> Vec<StateMessage> {
    let (mut objects, mut known, mut facts) = (BTreeMap::<&str, &Value>::new(), BTreeSet::new(), Vec::new());
    for (time, seen) in history {
        let (old, new) = match seen {
            Seen::Plane(Record::Put(key, new)) => (objects.insert(key, new).unwrap_or(&Value::Null), new),
            Seen::Plane(Record::Removed(key)) => (objects.remove(&**key).unwrap_or(&Value::Null), &Value::Null),
            Seen::Plane(Record::Restored) => {
                objects.clear();
                continue;
            }
            _ => continue,
        };
        let object = if new.is_null() { old } else { new };
        let uid = text(&object["metadata"]["uid"]);
        // An object that a restore brings back was not created again, so it needs no entry.
        if !known.insert(uid) && old.is_null() {
            continue;
        }
        let is_stand_in = ["own", "few"].contains(&text(&object["spec"]["purposes"][0]));
        let real = object["metadata"]["annotations"]["berth.dev/identity"].as_str().filter(|_| is_stand_in);
        let has_been_ready = |cluster: &&Value| {
            cluster["metadata"]["uid"] == object["spec"]["clusterUid"] && has_status(cluster, "endpoints")
        };
        for action in actions(old, new) {
            let needs_entry = match action {
                // The test itself imports or adopts all other Clusters, and deletes the adopted ones.
                "ordered" | "retired" => is_stand_in || object["spec"]["purposes"][0] == "pods",
                // Nothing has to be withdrawn from a cluster that is gone, or has never served.
                "withdrawn" => objects.values().any(has_been_ready),
                _ => true,
            };
            facts.push(StateMessage { time: *time, action, uid: uid.into(), needs_entry, real: real.map(Into::into) });
        }
    }
    facts
}

/// The audit actions that one write implies, from the object before and after it. A missing object is `null`.
fn actions(old: &Value, new: &Value) -> Vec<&'static str> {
    let gains = |field: &str| !has_status(old, field) && has_status(new, field);
    let loses = |finalizer: &str| is_deleting(old) && has_finalizer(old, finalizer) && !has_finalizer(new, finalizer);
    let is_deleted = !is_deleting(old) && (is_deleting(new) || new.is_null());
    let conditions = new["status"]["conditions"].as_array().map(Vec::as_slice).unwrap_or_default();
    let is_issued = old["status"] != new["status"] && conditions.iter().any(|own| own["reason"] == "Issued");
    let candidates = match text(&(if new.is_null() { old } else { new })["kind"]) {
        "ClusterRequest" => vec![("assigned", gains("cluster")), ("released", loses("clusters.openmcp.cloud/request"))],
        "Cluster" => vec![
            ("ordered", old.is_null()),
            ("created", gains("endpoints")),
            ("retired", is_deleted),
            ("destroyed", loses("berth.dev/provider")),
        ],
        "Access" => vec![
            ("granted", old.is_null() && !new["spec"]["token"].is_null()),
            ("issued", is_issued),
            ("revoked", is_deleted),
            ("withdrawn", loses("berth.dev/access")),
        ],
        _ => vec![],
    };
    candidates.into_iter().filter_map(|(action, happens)| happens.then_some(action)).collect()
}

fn violations(history: &[(Time, Seen)], entries: &[Value]) -> BTreeSet<String> {
    let (mut found, facts) = (BTreeSet::new(), facts(history));
    let time = |value: &Value| text(value).parse::<Time>().unwrap();
    let gaps = entries.iter().filter(|entry| entry["action"] == "gap");
    let gaps: Vec<(Time, Time)> = gaps.map(|gap| (time(&gap["from"]), time(&gap["time"]))).collect();
    let losses = history.iter().filter(|(_, seen)| matches!(seen, Seen::BusLost));
    for (from, to) in &gaps {
        if !losses.clone().any(|(lost, _)| from <= lost && *lost <= *to + DELAY) {
            found.insert(format!("the audit log has a gap without a loss: {from} to {to}"));
        }
    }

    // For each action and uid: the number of entries, the least that there must be, and the most that there may be. An
    // entry's id begins with its object's uid.
    let mut counts = BTreeMap::<(&str, &str), [usize; 3]>::new();
    for entry in entries {
        // If its driver finds nothing to destroy, a worker logs `forgotten`. It removes the same finalizer, so the
        // history cannot tell the two apart.
        let action = if entry["action"] == "forgotten" { "destroyed" } else { text(&entry["action"]) };
        if ACTIONS.contains(&action) {
            counts.entry((action, text(&entry["id"]).split('.').next().unwrap_or_default())).or_default()[0] += 1;
        }
    }
    for fact in &facts {
        let is_excused = gaps.iter().any(|(from, to)| (*from..=*to + DELAY).contains(&fact.time));
        let count = counts.entry((fact.action, &fact.uid)).or_default();
        count[1] += usize::from(fact.needs_entry && !is_excused);
        count[2] += 1;
    }
    for ((action, uid), [logged, least, most]) in &counts {
        if logged < least {
            found.insert(format!("a fact has no audit entry: {uid} was {action} {least} times, and has {logged}"));
        } else if logged > most {
            found.insert(format!("an audit entry has no fact: {uid} was {action} {most} times, and has {logged}"));
        }
    }

    let driver_count = |verb: &str, real: &str| {
        history
            .iter()
            .filter(|(_, seen)| matches!(seen, Seen::Driver(line) if *line == format!("{verb} {real}")))
            .count()
    };
    for StateMessage { action, real, .. } in facts.iter().filter(|fact| counts[&(fact.action, &*fact.uid)][0] > 0) {
        let Some(real) = real else { continue };
        let (made, destroyed) = (driver_count("made", real), driver_count("destroyed", real));
        if *action == "created" && made == 0 || *action == "destroyed" && made > 0 && destroyed == 0 {
            found.insert(format!("the audit log says what the driver did not do: {action} {real}"));
        }
    }
    found
}

#[test]
fn each_rule_can_fail() {
    use serde_json::json;
    let at = |minute: i64| Time::default() + TimeDelta::minutes(minute);
    let cluster = |status: Value| {
        let metadata = json!({"uid": "c", "annotations": {"berth.dev/identity": "real"}});
        let object = json!({"kind": "Cluster", "metadata": metadata, "spec": {"purposes": ["own"]}, "status": status});
        Seen::Plane(Record::Put("c".into(), object))
    };
    let serving = || cluster(json!({"endpoints": [{}]}));
    let history = [
        (at(0), Seen::Driver("made real".into())),
        (at(1), cluster(Value::Null)),
        (at(5), serving()),
        (at(6), Seen::BusLost),
        (at(8), Seen::Plane(Record::Restored)),
        (at(8), serving()),
    ];
    let entry = |action: &str| json!({"action": action, "id": "c.1"});
    let gap = |from, to| json!({"action": "gap", "from": at(from), "time": at(to)});
    assert_eq!(violations(&history, &[entry("ordered"), entry("created")]), BTreeSet::new());
    assert_eq!(violations(&history, &[entry("ordered"), gap(4, 7)]), BTreeSet::new());
    for (words, history, entries) in [
        ("no audit entry", &history[..], vec![entry("created"), gap(4, 7)]),
        ("no fact", &history[..], vec![entry("ordered"), entry("created"), entry("created"), gap(4, 7)]),
        ("no fact", &history[..], vec![entry("ordered"), entry("created"), entry("destroyed")]),
        ("without a loss", &history[..], vec![entry("created"), gap(0, 2)]),
        ("did not do", &history[1..], vec![entry("ordered"), entry("created")]),
    ] {
        let found = violations(history, &entries);
        assert!(found.len() == 1 && found.iter().all(|found| found.contains(words)), "{words}: {found:?}");
    }
}
