//! Performs one operation of a call in such a way that its entry in the audit log is neither lost nor duplicated.

use std::time::Duration;

use berth_bus::Role;
use berth_model::{
    Failure, Key, Kind, Op, Reason, Written,
    audit::Record,
    json::{ObjectMutExt, to_text},
    names,
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{
    intent::{INTENT_ANNOTATION, Intent},
    ledger::{Ledger, OpenIntent, Stage},
};
use crate::watcher::Watcher;

/// How long a write waits for the log before it fails.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// How long a revocation waits for its intent to be saved in the journal before it goes ahead anyway. A healthy bus
/// answers well within this time, which avoids having to store the intent in an annotation.
const REVOCATION_WAIT: Duration = Duration::from_millis(20);
/// How long the reply to an audited read waits for its audit entry to be stored. A worker deletes leftover objects in a
/// target once it has that reply, so the entry should be stored first.
const AUDITED_READ_WAIT: Duration = Duration::from_secs(1);

/// A guard for an open intent. If it is dropped after the write was sent but without a response, as when the call's
/// deadline passes, the intent is marked as in doubt. If the write was never sent or was refused, the intent is closed.
struct IntentGuard<'a> {
    ledger: &'a Ledger,
    serial: &'a str,
    is_unanswered: bool,
}

impl Drop for IntentGuard<'_> {
    fn drop(&mut self) {
        self.ledger.change(|state| match state.find(self.serial).filter(|open| open.stage == Stage::Running) {
            Some(open) if self.is_unanswered => open.stage = Stage::InDoubt(None),
            Some(_) => state.close(self.serial),
            None => {}
        });
    }
}

impl Watcher {
    /// Performs an operation. If it succeeds and the caller has sent an audit record with it, the record is written to
    /// the audit log.
    pub(crate) async fn perform_audited(
        &self,
        role: &Role,
        key: &Key,
        op: Op,
        record: Option<&Record>,
    ) -> Result<Written, Failure> {
        let is_handed_over = self.ledger.seen(key).is_some_and(|seen| seen.is_handed_over);
        let is_revocation = is_revocation(key.kind(), &op, is_handed_over);
        if op.changes_object() && !is_revocation {
            self.await_earlier_writes(key).await?;
        }
        let Some(record) = record.map(|record| attributed(record, role, key)).transpose()? else {
            return self.perform(key, op).await;
        };
        match Intent::new(key, &op, record.clone()) {
            Some(intent) => self.write(&intent, op, is_revocation).await,
            None => self.record_read(key, op, record).await,
        }
    }

    async fn await_earlier_writes(&self, key: &Key) -> Result<(), Failure> {
        let since = Instant::now();
        if self.ledger.read(|state| state.is_settled(key, since)) {
            return Ok(());
        }
        self.ledger.resolve_now.notify_one();
        self.await_audit_log(self.ledger.until(|state| state.is_settled(key, since))).await
    }

    async fn await_audit_log(&self, wait: impl Future<Output = ()>) -> Result<(), Failure> {
        timeout(LONGEST_WAIT, wait).await.map_err(|_| {
            Failure::Away(self.ledger.read(|state| match &*state.error {
                "" => "the audit log has not recorded an earlier write yet".into(),
                error => format!("the audit log cannot be written: {error}"),
            }))
        })
    }

    async fn write(&self, intent: &Intent, mut op: Op, is_revocation: bool) -> Result<Written, Failure> {
        let (key, serial, seen) = (&intent.key, &*intent.serial, self.ledger.seen(&intent.key));
        let mut guard = IntentGuard { ledger: &self.ledger, serial, is_unanswered: false };
        // A write against an outdated resourceVersion will conflict, so it gets no intent. Otherwise the effect of
        // another write could later be mistaken for this one's.
        let is_outdated = intent.version().is_some_and(|old| {
            seen.is_none_or(|seen| old.resource_version.parse().is_ok_and(|old: u64| old < seen.version))
        });
        if !is_outdated {
            let open = OpenIntent { intent: intent.clone(), stage: Stage::Running, is_saved: false };
            self.ledger.change(|state| state.open.push(open));
            let saved = self.ledger.until_saved(serial);
            if !is_revocation {
                self.await_audit_log(saved).await?;
            } else if (timeout(REVOCATION_WAIT, saved).await.is_err()
                || seen.is_some_and(|seen| seen.has_intent_annotation))
                && key.kind() == Kind::Access
            {
                op = self.with_intent_annotation(intent, op).await?;
            }
        }
        guard.is_unanswered = true;
        let result = self.perform(key, op).await;
        guard.is_unanswered = matches!(result, Err(Failure::Away(_)));
        let written = result?;
        // A patch that returns the old resourceVersion has changed nothing, and gets no entry. The exception is a patch
        // of the finalizers, which may have removed the last one and so deleted the object.
        let new = written.version.as_ref();
        if new.is_none() || new != intent.version() || intent.sets_only_finalizers() {
            self.ledger.change(|state| state.record(intent, intent.made(new.map_or("", |new| &new.uid))));
        }
        Ok(written)
    }

    /// Stores a revocation's intent in the [`INTENT_ANNOTATION`] of the Access, so that the revocation need not wait
    /// for the journal. This overwrites the annotation of any earlier attempt. Returns the operation to perform next.
    async fn with_intent_annotation(&self, intent: &Intent, op: Op) -> Result<Op, Failure> {
        let annotation = to_text(intent);
        match op {
            Op::Patch(version, mut patch) => {
                // The patch comes from the caller and may have any shape. Setting a key panics on a JSON value that is
                // neither an object nor null, so check first.
                let is_map = |value: &Value| value.is_object() || value.is_null();
                if is_map(&patch["metadata"]) && is_map(&patch["metadata"]["annotations"]) {
                    patch.set_annotation(INTENT_ANNOTATION, &annotation);
                }
                Ok(Op::Patch(version, patch))
            }
            Op::Delete(version) => {
                let patch = Op::Patch(version, json!({"metadata": {"annotations": {INTENT_ANNOTATION: annotation}}}));
                Ok(Op::Delete(self.perform(&intent.key, patch).await?.version.ok_or(Failure::Conflict)?))
            }
            op => Ok(op),
        }
    }

    /// Performs and records an operation that changes no object. It needs no intent, because it is safe to repeat, and
    /// the entry then has the same id.
    async fn record_read(&self, key: &Key, op: Op, mut record: Record) -> Result<Written, Failure> {
        record.id = names::long_hash(&[&format!("{key:?} {op:?}"), &record.entry.action, &record.entry.cause]);
        let (id, written) = (record.id.clone(), self.perform(key, op).await?);
        self.ledger.change(|state| state.unstored.push_back((key.clone(), record)));
        let stored = self.ledger.until(|state| state.unstored.iter().all(|(_, waiting)| waiting.id != id));
        let _ = timeout(AUDITED_READ_WAIT, stored).await;
        Ok(written)
    }
}

/// Whether a write may be needed to revoke access. Such a write must not be blocked while the audit log is unavailable.
fn is_revocation(kind: Kind, op: &Op, is_handed_over: bool) -> bool {
    match (kind, op) {
        (Kind::Access, Op::Delete(_)) => true,
        // An edit may take rights away.
        (Kind::Access, Op::Patch(_, patch)) => patch["spec"].is_object(),
        // A worker attempts a revocation in a cluster that is not Ready only after it has stored the reason
        // `RevocationPending`.
        (Kind::Access, Op::Status(_, status)) => {
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["reason"] == Reason::RevocationPending.as_str())
        }
        // A third-party provider revokes a grant when its request is deleted.
        (Kind::AccessRequest, Op::Delete(_)) => is_handed_over,
        _ => false,
    }
}

/// Completes a caller's record with the time, the caller's role and the object's key. The watcher sets these itself, so
/// that a caller cannot forge them.
fn attributed(record: &Record, role: &Role, key: &Key) -> Result<Record, Failure> {
    let mut record = record.clone();
    let entry = &mut record.entry;
    if entry.action.is_empty() || !entry.action.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-') {
        return Err(Failure::Refused(format!("{:?} is not an action of the audit log: use one word", entry.action)));
    }
    (entry.time, entry.actor, entry.plane) = (chrono::Utc::now(), role.to_string(), key.plane().to_string());
    (entry.kind, entry.namespace, entry.name) = (key.kind().name().into(), key.namespace().into(), key.name().into());
    record.from = None;
    Ok(record)
}

#[cfg(test)]
mod tests {
    use super::{super::intent::tests::version, *};

    #[test]
    fn each_write_on_the_way_to_a_revocation_passes_the_log_and_no_grant_does() {
        let status = |reason: &str| Op::Status(version(1), json!({"conditions": [{"reason": reason}]}));
        let ops = [Op::Delete(version(1)), status("RevocationPending"), status("Issued"), Op::Create(json!({}))];
        assert_eq!(ops.map(|op| is_revocation(Kind::Access, &op, false)), [true, true, false, false]);
    }
}
