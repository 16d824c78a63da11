//! An audited write that is about to be made, and how to tell afterwards whether it was.

use berth_kube::ObjectExt;
use berth_model::{Key, Op, Version, audit::Record};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The annotation in which a revocation leaves its intent on the Access, if it does not wait for the journal.
pub(super) const NOTE: &str = "berth.dev/audit";
/// The most bytes of a cause, or of one field of a patch, that an intent keeps. All intents share one message.
const LARGEST_PART: usize = 16 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Intent {
    /// Tells it from another attempt at the same write.
    pub serial: String,
    pub key: Key,
    change: Change,
    /// For a creation, its id is known only with the object's uid.
    pub record: Record,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Change {
    Create,
    /// A merge patch, of the object or of its status.
    Patch(Version, Value),
    Delete(Version),
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// The object is as it was. The write may still be in flight.
    NotYet,
    Made,
    NotMade,
    /// Someone else has removed the evidence.
    Unknown,
}

impl Intent {
    /// `None` for an operation that changes no object.
    pub fn new(key: &Key, op: &Op, mut record: Record) -> Option<Self> {
        let change = match op {
            Op::Create(_) => Change::Create,
            Op::Patch(version, patch) => Change::Patch(version.clone(), without_large_fields(patch)),
            Op::Status(version, status) => {
                Change::Patch(version.clone(), json!({"status": without_large_fields(status)}))
            }
            Op::Delete(version) => Change::Delete(version.clone()),
            _ => return None,
        };
        let cause = &mut record.entry.cause;
        cause.truncate(cause.floor_char_boundary(LARGEST_PART));
        let mut intent = Self { serial: uuid::Uuid::new_v4().to_string(), key: key.clone(), change, record };
        // At most one write succeeds on one version of an object, so the version names the fact.
        intent.record.id =
            intent.version().map(|old| format!("{}.{}", old.uid, old.resource_version)).unwrap_or_default();
        Some(intent)
    }

    /// The intent that an object's note holds, if its write was made.
    pub fn noted_on(object: &Value) -> Option<Self> {
        let intent: Self = serde_json::from_str(object.annotation(NOTE)?).ok()?;
        let is_made = object.is_deleting() || !matches!(intent.change, Change::Delete(_));
        (is_made && Some(&*intent.version()?.uid) == object.uid()).then_some(intent)
    }

    /// The version that the write replaces.
    pub fn version(&self) -> Option<&Version> {
        match &self.change {
            Change::Create => None,
            Change::Patch(version, _) | Change::Delete(version) => Some(version),
        }
    }

    /// The record of the write, once it is known to have been made on the object with this uid.
    pub fn made(&self, uid: &str) -> Record {
        let mut record = self.record.clone();
        if self.version().is_none() {
            record.id = format!("{uid}.0");
        }
        record
    }

    /// Whether this write's success shows that the other was not made, although the object may look as if it was.
    pub fn rules_out(&self, other: &Self) -> bool {
        let both_delete =
            matches!((&self.change, &other.change), (Change::Delete(a), Change::Delete(b)) if a.uid == b.uid);
        self.key == other.key && (both_delete || self.version() == other.version())
    }

    /// Whether the write is a patch of the finalizers alone, which may end its object.
    pub fn sets_only_finalizers(&self) -> bool {
        let Change::Patch(_, patch) = &self.change else { return false };
        *patch == json!({"metadata": {"finalizers": patch["metadata"]["finalizers"]}})
    }

    /// Judges by a live read of the object.
    pub fn verdict(&self, live: Option<&Value>) -> Verdict {
        let Some(version) = self.version() else { return live.map_or(Verdict::NotYet, |_| Verdict::Made) };
        match (&self.change, live.filter(|live| live.uid() == Some(&version.uid))) {
            (_, Some(live)) if live.resource_version() == Some(&version.resource_version) => Verdict::NotYet,
            (Change::Patch(_, patch), Some(live)) if shows(live, patch) => Verdict::Made,
            (Change::Patch(_, patch), Some(live)) if patch.get("status").is_some() && has_foreign_status(live) => {
                Verdict::Unknown
            }
            (Change::Patch(..), Some(_)) => Verdict::NotMade,
            // An object goes with its last finalizer. Any other patch has left no trace.
            (Change::Patch(..), None) if self.sets_only_finalizers() => Verdict::Made,
            (Change::Patch(..), None) => Verdict::Unknown,
            (_, live) if live.is_none_or(Value::is_deleting) => Verdict::Made,
            // The note comes in a write of its own, which the deletion follows.
            (_, Some(live)) if live.annotation(NOTE).is_some_and(|note| note.contains(&self.serial)) => Verdict::NotYet,
            _ => Verdict::NotMade,
        }
    }
}

/// Whether an object has all that a merge patch sets. An API server drops empty fields, and may add defaults.
fn shows(live: &Value, patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().all(|(name, field)| match (&**name, field, &live[name]) {
            // Others may have removed their own finalizers since.
            ("finalizers", Value::Array(kept), held) => {
                held.as_array().into_iter().flatten().all(|held| kept.contains(held))
            }
            (_, field, live) => shows(live, field),
        }),
        Value::Array(items) => {
            let held = live.as_array().map(Vec::as_slice).unwrap_or_default();
            held.len() == items.len() && held.iter().zip(items).all(|(held, item)| shows(held, item))
        }
        _ => live == patch || live.is_null() && *patch == "",
    }
}

/// Whether someone besides Berth writes the object's status, as a foreign provider does.
fn has_foreign_status(live: &Value) -> bool {
    let mut writers = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    writers.any(|writer| writer["subresource"] == "status" && writer["manager"] != "berth")
}

fn without_large_fields(patch: &Value) -> Value {
    let Value::Object(fields) = patch else { return patch.clone() };
    let fields = fields.iter().map(|(name, field)| (name.clone(), without_large_fields(field)));
    Value::Object(fields.filter(|(_, field)| field.to_string().len() <= LARGEST_PART).collect())
}

#[cfg(test)]
pub(super) mod tests {
    use berth_model::Kind;

    use super::*;

    pub fn version(number: u32) -> Version {
        Version { uid: "uid".into(), resource_version: number.to_string() }
    }

    pub fn intent(op: Op) -> Intent {
        Intent::new(&Key::platform(Kind::Access, "ns", "a").unwrap(), &op, Record::default()).unwrap()
    }

    fn at(number: u32, mut object: Value) -> Option<Value> {
        (object["metadata"]["uid"], object["metadata"]["resourceVersion"]) = (json!("uid"), json!(number.to_string()));
        Some(object)
    }

    #[test]
    fn an_object_shows_whether_a_write_was_made() {
        use Verdict::*;
        let (create, delete) = (intent(Op::Create(json!({}))), intent(Op::Delete(version(1))));
        let status = json!({"phase": "Granted", "cluster": null, "conditions": [{"type": "Ready", "reason": ""}]});
        let report = intent(Op::Status(version(1), status));
        let release = intent(Op::Patch(version(1), json!({"metadata": {"finalizers": ["theirs"]}})));
        let reported = json!({"status": {"phase": "Granted", "conditions": [{"type": "Ready"}]}});
        let foreign = json!({"metadata": {"managedFields": [{"manager": "other", "subresource": "status"}]}});
        let successor = Some(json!({"metadata": {"uid": "other", "resourceVersion": "1"}}));
        let note = json!({"metadata": {"annotations": {NOTE: json!(delete).to_string()}}});
        for (intent, live, verdict) in [
            (&create, None, NotYet),
            (&create, at(1, json!({})), Made),
            (&report, at(1, json!({})), NotYet),
            (&report, at(2, reported), Made),
            (&report, at(2, json!({"status": {"phase": "Granted"}})), NotMade),
            (&report, at(2, foreign), Unknown),
            (&report, None, Unknown),
            (&release, at(2, json!({"metadata": {"finalizers": ["ours", "theirs"]}})), NotMade),
            (&release, at(2, json!({})), Made),
            (&release, None, Made),
            (&delete, at(2, json!({})), NotMade),
            (&delete, at(2, note), NotYet),
            (&delete, at(2, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})), Made),
            (&delete, successor, Made),
        ] {
            assert_eq!(intent.verdict(live.as_ref()), verdict, "{:?} {live:?}", intent.change);
        }
    }

    #[test]
    fn a_note_counts_only_once_its_deletion_is_made() {
        let note = json!(intent(Op::Delete(version(1)))).to_string();
        let mut access = at(2, json!({"metadata": {"annotations": {NOTE: note}}})).unwrap();
        assert!(Intent::noted_on(&access).is_none());
        access["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        assert_eq!(Intent::noted_on(&access).unwrap().made("uid").id, "uid.1");
    }

    #[test]
    fn a_large_patch_makes_a_small_intent() {
        let patch = json!({"spec": {"cluster": "c", "rules": vec!["get"; 100_000]}});
        let change = intent(Op::Patch(version(1), patch)).change;
        assert!(matches!(change, Change::Patch(_, kept) if kept == json!({"spec": {"cluster": "c"}})));
    }
}
