//! Makes one operation of a call, so that its entry in the audit log can be neither lost nor doubled.

use std::time::Duration;

use berth_bus::Role;
use berth_model::{Failure, Key, Kind, Op, Reason, Written, audit::Record, names};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{
    intent::{Intent, NOTE},
    ledger::{Book, Ledger, Open, Stage},
};
use crate::watcher::Watcher;

/// How long a write waits for the log before it fails.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// How long a revocation waits for the journal before it goes ahead. A healthy bus answers well within it, which saves
/// the write of a note.
const REVOCATION_WAIT: Duration = Duration::from_millis(20);
/// How long the answer to an audited read is held back for its entry. A worker's sweep acts on that answer.
const FINDING_WAIT: Duration = Duration::from_secs(1);

/// An open intent. Dropping it, as a call's deadline does, leaves a write that may have been sent in doubt.
struct Running<'a> {
    ledger: &'a Ledger,
    serial: &'a str,
    is_unanswered: bool,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.ledger.change(|book| match book.find(self.serial).filter(|open| open.stage == Stage::Running) {
            Some(open) if self.is_unanswered => open.stage = Stage::InDoubt(None),
            Some(_) => book.close(self.serial),
            None => {}
        });
    }
}

impl Watcher {
    /// Makes an operation, and records it if it succeeds and the caller has sent an entry with it.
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
            None => self.record_finding(key, op, record).await,
        }
    }

    async fn await_earlier_writes(&self, key: &Key) -> Result<(), Failure> {
        let since = Instant::now();
        if self.ledger.read(|book| book.is_settled(key, since)) {
            return Ok(());
        }
        self.ledger.doubted.notify_one();
        self.await_log(|book| book.is_settled(key, since)).await
    }

    async fn await_log(&self, holds: impl Fn(&Book) -> bool) -> Result<(), Failure> {
        timeout(LONGEST_WAIT, self.ledger.until(holds)).await.map_err(|_| {
            Failure::Away(self.ledger.read(|book| match &*book.error {
                "" => "the audit log has not recorded an earlier write yet".into(),
                error => format!("the audit log cannot be written: {error}"),
            }))
        })
    }

    async fn write(&self, intent: &Intent, mut op: Op, is_revocation: bool) -> Result<Written, Failure> {
        let (key, serial, seen) = (&intent.key, &*intent.serial, self.ledger.seen(&intent.key));
        let mut running = Running { ledger: &self.ledger, serial, is_unanswered: false };
        // A write on an outdated version will conflict, and gets no intent. Otherwise the work of a later write could
        // be taken for its own.
        let is_outdated = intent.version().is_some_and(|old| {
            seen.is_none_or(|seen| old.resource_version.parse().is_ok_and(|old: u64| old < seen.version))
        });
        if !is_outdated {
            let open = Open { intent: intent.clone(), stage: Stage::Running, is_saved: false };
            self.ledger.change(|book| book.open.push(open));
            let is_saved = |book: &Book| book.open.iter().any(|open| open.is_saved && open.intent.serial == serial);
            if !is_revocation {
                self.await_log(is_saved).await?;
            } else if (timeout(REVOCATION_WAIT, self.ledger.until(is_saved)).await.is_err()
                || seen.is_some_and(|seen| seen.has_note))
                && key.kind() == Kind::Access
            {
                op = self.with_note(intent, op).await?;
            }
        }
        running.is_unanswered = true;
        let result = self.perform(key, op).await;
        running.is_unanswered = matches!(result, Err(Failure::Away(_)));
        let written = result?;
        // A patch that is answered with the old version has changed nothing, unless it has ended its object.
        let new = written.version.as_ref();
        if new.is_none() || new != intent.version() || intent.sets_only_finalizers() {
            self.ledger.change(|book| book.record(intent, intent.made(new.map_or("", |new| &new.uid))));
        }
        Ok(written)
    }

    /// Stores a revocation's intent in the [`NOTE`] annotation of the Access, so that the revocation need not wait for
    /// the journal. This overwrites the annotation of any earlier attempt. Returns the operation to perform next.
    async fn with_note(&self, intent: &Intent, op: Op) -> Result<Op, Failure> {
        let note = json!(json!(intent).to_string());
        match op {
            Op::Patch(version, mut patch) => {
                // Indexing panics on anything but an object or null, and the patch is the caller's.
                let is_map = |value: &Value| value.is_object() || value.is_null();
                if is_map(&patch["metadata"]) && is_map(&patch["metadata"]["annotations"]) {
                    patch["metadata"]["annotations"][NOTE] = note;
                }
                Ok(Op::Patch(version, patch))
            }
            Op::Delete(version) => {
                let patch = Op::Patch(version, json!({"metadata": {"annotations": {NOTE: note}}}));
                Ok(Op::Delete(self.perform(&intent.key, patch).await?.version.ok_or(Failure::Conflict)?))
            }
            op => Ok(op),
        }
    }

    /// Records an operation that changes no object. It can be repeated, and then has the same id.
    async fn record_finding(&self, key: &Key, op: Op, mut record: Record) -> Result<Written, Failure> {
        record.id = names::long_hash(&[&format!("{key:?} {op:?}"), &record.entry.action, &record.entry.cause]);
        let (id, written) = (record.id.clone(), self.perform(key, op).await?);
        self.ledger.change(|book| book.unstored.push_back((key.clone(), record)));
        let stored = self.ledger.until(|book| book.unstored.iter().all(|(_, waiting)| waiting.id != id));
        let _ = timeout(FINDING_WAIT, stored).await;
        Ok(written)
    }
}

/// Whether access may stay open until this write is made, so that it must not wait for the log.
fn is_revocation(kind: Kind, op: &Op, is_handed_over: bool) -> bool {
    match (kind, op) {
        (Kind::Access, Op::Delete(_)) => true,
        // An edit may take rights away.
        (Kind::Access, Op::Patch(_, patch)) => patch["spec"].is_object(),
        // A worker tries a cluster that is not Ready only once this status is stored.
        (Kind::Access, Op::Status(_, status)) => {
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["reason"] == Reason::RevocationPending.as_str())
        }
        // A foreign provider revokes a grant when its request is deleted.
        (Kind::AccessRequest, Op::Delete(_)) => is_handed_over,
        _ => false,
    }
}

/// A caller's record, with the time and with what the watcher has checked: who asks, and for which object.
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
