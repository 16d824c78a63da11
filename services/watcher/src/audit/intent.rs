//! An *intent* is a write-ahead record of an audited write. This file also infers, from a later read of the object,
//! whether that write was applied.

use berth_kube::ObjectExt;
use berth_model::{Key, Op, Version, audit::Record};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The annotation that stores a revocation's intent on the Access itself, for when the revocation goes ahead before the
/// journal is saved.
pub(super) const INTENT_ANNOTATION: &str = "berth.dev/audit";
/// The most bytes of a cause, or of one field of a patch, that an intent keeps. It is limited because the journal
/// stores all open intents in one bus message.
const LARGEST_PART: usize = 16 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Intent {
    /// A random id that distinguishes this attempt from other attempts at the same write.
    pub serial: String,
    pub key: Key,
    change: Change,
    /// The audit entry to store if the write is applied. For a creation its id is still empty, because that is derived
    /// from the new object's uid.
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
pub(super) enum WriteOutcome {
    /// The object is as it was. The write may still be in flight.
    NotYet,
    Made,
    NotMade,
    /// The object was deleted, or another writer may have overwritten its status, so it no longer shows whether the
    /// write was applied.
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
        // At most one conditional write succeeds against a given uid and resourceVersion. So they make a unique id for
        // the entry, which is the same for every attempt at this write.
        intent.record.id =
            intent.version().map(|old| format!("{}.{}", old.uid, old.resource_version)).unwrap_or_default();
        Some(intent)
    }

    /// The intent in an object's [`INTENT_ANNOTATION`], if its write was applied to this object.
    pub fn from_annotation(object: &Value) -> Option<Self> {
        let intent: Self = serde_json::from_str(object.annotation(INTENT_ANNOTATION)?).ok()?;
        let is_made = object.is_deleting() || !matches!(intent.change, Change::Delete(_));
        (is_made && Some(&*intent.version()?.uid) == object.uid()).then_some(intent)
    }

    /// The uid and resourceVersion on which the write is conditional; `None` for a creation.
    pub fn version(&self) -> Option<&Version> {
        match &self.change {
            Change::Create => None,
            Change::Patch(version, _) | Change::Delete(version) => Some(version),
        }
    }

    /// The audit entry to store, once the write is known to have been applied to the object with this uid.
    pub fn made(&self, uid: &str) -> Record {
        let mut record = self.record.clone();
        if self.version().is_none() {
            record.id = format!("{uid}.0");
        }
        record
    }

    /// Whether this write's success proves that `other` was not applied, although the object may look as if it was.
    /// That is the case if both create or both delete the same object, or if both are conditional on the same version.
    pub fn rules_out(&self, other: &Self) -> bool {
        let both_delete =
            matches!((&self.change, &other.change), (Change::Delete(a), Change::Delete(b)) if a.uid == b.uid);
        self.key == other.key && (both_delete || self.version() == other.version())
    }

    /// Whether the write patches nothing but the finalizers. Removing the last finalizer of a terminating object makes
    /// the object disappear.
    pub fn sets_only_finalizers(&self) -> bool {
        let Change::Patch(_, patch) = &self.change else { return false };
        *patch == json!({"metadata": {"finalizers": patch["metadata"]["finalizers"]}})
    }

    /// Infers whether the write was applied from a live read of the object. `live` is `None` if the object does not
    /// exist.
    pub fn outcome(&self, live: Option<&Value>) -> WriteOutcome {
        let Some(version) = self.version() else { return live.map_or(WriteOutcome::NotYet, |_| WriteOutcome::Made) };
        match (&self.change, live.filter(|live| live.uid() == Some(&version.uid))) {
            (_, Some(live)) if live.resource_version() == Some(&version.resource_version) => WriteOutcome::NotYet,
            (Change::Patch(_, patch), Some(live)) if reflects_patch(live, patch) => WriteOutcome::Made,
            (Change::Patch(_, patch), Some(live)) if patch.get("status").is_some() && has_foreign_status(live) => {
                WriteOutcome::Unknown
            }
            (Change::Patch(..), Some(_)) => WriteOutcome::NotMade,
            // The object is gone. Removing its last finalizer would explain that, so such a patch counts as applied.
            // For any other patch there is no way to tell.
            (Change::Patch(..), None) if self.sets_only_finalizers() => WriteOutcome::Made,
            (Change::Patch(..), None) => WriteOutcome::Unknown,
            (_, live) if live.is_none_or(Value::is_deleting) => WriteOutcome::Made,
            // The intent annotation is patched in a separate write just before the deletion. That explains the new
            // resourceVersion, and the deletion may still be in flight.
            (_, Some(live))
                if live.annotation(INTENT_ANNOTATION).is_some_and(|annotation| annotation.contains(&self.serial)) =>
            {
                WriteOutcome::NotYet
            }
            _ => WriteOutcome::NotMade,
        }
    }
}

/// Whether an object has every value that a merge patch sets. It is not a test for equality, because an API server
/// drops empty fields and may add defaults.
fn reflects_patch(live: &Value, patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().all(|(name, field)| match (&**name, field, &live[name]) {
            // Other controllers may have removed their own finalizers since the patch. So check only that the object
            // has no finalizer which the patch left out.
            ("finalizers", Value::Array(kept), actual) => {
                actual.as_array().into_iter().flatten().all(|actual| kept.contains(actual))
            }
            (_, field, live) => reflects_patch(live, field),
        }),
        Value::Array(items) => {
            let actual = live.as_array().map(Vec::as_slice).unwrap_or_default();
            actual.len() == items.len() && actual.iter().zip(items).all(|(actual, item)| reflects_patch(actual, item))
        }
        _ => live == patch || live.is_null() && *patch == "",
    }
}

/// Whether someone besides Berth writes the object's status, as a third-party provider does.
fn has_foreign_status(live: &Value) -> bool {
    let mut writers = live.object_meta().managed_fields.into_iter().flatten();
    writers.any(|writer| writer.subresource.as_deref() == Some("status") && writer.manager.as_deref() != Some("berth"))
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
        use WriteOutcome::*;
        let (create, delete) = (intent(Op::Create(json!({}))), intent(Op::Delete(version(1))));
        let status = json!({"phase": "Granted", "cluster": null, "conditions": [{"type": "Ready", "reason": ""}]});
        let report = intent(Op::Status(version(1), status));
        let release = intent(Op::Patch(version(1), json!({"metadata": {"finalizers": ["theirs"]}})));
        let reported = json!({"status": {"phase": "Granted", "conditions": [{"type": "Ready"}]}});
        let foreign = json!({"metadata": {"managedFields": [{"manager": "other", "subresource": "status"}]}});
        let successor = Some(json!({"metadata": {"uid": "other", "resourceVersion": "1"}}));
        let annotation = json!({"metadata": {"annotations": {INTENT_ANNOTATION: json!(delete).to_string()}}});
        for (intent, live, outcome) in [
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
            (&delete, at(2, annotation), NotYet),
            (&delete, at(2, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})), Made),
            (&delete, successor, Made),
        ] {
            assert_eq!(intent.outcome(live.as_ref()), outcome, "{:?} {live:?}", intent.change);
        }
    }

    #[test]
    fn a_note_counts_only_once_its_deletion_is_made() {
        let annotation = json!(intent(Op::Delete(version(1)))).to_string();
        let mut access = at(2, json!({"metadata": {"annotations": {INTENT_ANNOTATION: annotation}}})).unwrap();
        assert!(Intent::from_annotation(&access).is_none());
        access["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        assert_eq!(Intent::from_annotation(&access).unwrap().made("uid").id, "uid.1");
    }

    #[test]
    fn a_large_patch_makes_a_small_intent() {
        let patch = json!({"spec": {"cluster": "c", "rules": vec!["get"; 100_000]}});
        let change = intent(Op::Patch(version(1), patch)).change;
        assert!(matches!(change, Change::Patch(_, kept) if kept == json!({"spec": {"cluster": "c"}})));
    }
}
