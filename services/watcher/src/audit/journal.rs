//! The ledger's three background loops. One saves the open intents in the journal on the bus. One resolves the intents
//! that are *in doubt*, which means that it is unknown whether their write was applied. One stores the audit entries.
//!
//! Each loop handles everything that has accumulated since its last pass as one batch, so a burst of writes needs only
//! a few syncs of the bus' disk.

use std::{convert::Infallible, time::Duration};

use anyhow::{anyhow, ensure};
use berth_kube::ObjectExt;
use berth_runtime::Backoff;
use futures::{StreamExt, future::join_all};
use tokio::time::{Instant, sleep, timeout};

use super::{
    intent::{Intent, WriteOutcome},
    ledger::{Journal, LedgerState, Stage},
};
use crate::watcher::Watcher;

/// How often the journal is read again while there is nothing to save, and how often the intents in doubt are checked
/// against the plane.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long an intent stays in doubt while the object shows no sign of its write. A paused watcher or a stalled
/// connection may still deliver the write late.
const MAX_TIME_IN_DOUBT: Duration = Duration::from_secs(600);
const IN_FLIGHT: usize = 256;

fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(50), INTERVAL)
}

fn in_doubt(state: &LedgerState) -> Vec<Intent> {
    let unresolved = state.open.iter().filter(|open| matches!(open.stage, Stage::InDoubt(_)));
    unresolved.map(|open| open.intent.clone()).collect()
}

impl Watcher {
    /// Runs on the leader. Loads the previous leader's journal, and then saves the ledger's open intents whenever there
    /// are new ones.
    pub(crate) async fn maintain_journal(&self) -> Infallible {
        self.ledger.change(|state| state.term = uuid::Uuid::new_v4().to_string());
        let (mut backoff, mut needs_reload) = (backoff(), true);
        loop {
            let work = async {
                if needs_reload {
                    self.load_journal().await?;
                }
                self.save_journal().await
            };
            needs_reload = if self.succeeds(work).await {
                backoff.reset();
                let has_unsaved = |state: &LedgerState| state.open.iter().any(|open| !open.is_saved);
                timeout(INTERVAL, self.ledger.until(has_unsaved)).await.is_err()
            } else {
                sleep(backoff.fail()).await;
                true
            };
        }
    }

    /// Runs work that uses the bus, and returns whether it succeeded. Any error is kept in the ledger, so that writes
    /// which time out waiting for the log can report it. A reconnect counts as a failure, because replies in flight are
    /// lost.
    async fn succeeds(&self, work: impl Future<Output = anyhow::Result<()>>) -> bool {
        let result = tokio::select! {
            result = work => result,
            () = self.bus.reconnected() => Err(anyhow!("the bus has reconnected")),
        };
        let error = result.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        if self.ledger.read(|state| state.error != error) {
            // Do not warn before the journal was first loaded. In a new installation the streams do not exist for a
            // moment, and there is nothing to write yet.
            if result.is_err() && self.ledger.read(|state| state.is_loaded) {
                tracing::warn!("cannot write the audit log: {error}");
            }
            self.ledger.change(|state| state.error = error);
        }
        result.is_ok()
    }

    /// Reads the journal. Returns its sequence number, its contents, and whether another watcher has written it since
    /// this one did.
    async fn read_journal(&self) -> anyhow::Result<(u64, Journal<Intent>, bool)> {
        let (sequence, contents) = self.bus.read_journal(&self.plane).await?;
        let journal = serde_json::from_slice(&contents).unwrap_or(Journal { term: String::new(), intents: vec![] });
        let is_taken_over =
            self.ledger.read(|state| state.is_loaded && sequence > state.sequence && journal.term != state.term);
        Ok((sequence, journal, is_taken_over))
    }

    async fn load_journal(&self) -> anyhow::Result<()> {
        let (mut sequence, mut journal, is_taken_over) = self.read_journal().await?;
        if is_taken_over {
            // Another watcher has most likely become the leader. Wait, so that this watcher has time to notice and step
            // down instead of overwriting the journal.
            sleep(2 * INTERVAL).await;
            (sequence, journal, _) = self.read_journal().await?;
        }
        self.ledger.change(|state| state.load(sequence, journal));
        if self.ledger.read(|state| state.open.iter().any(|open| open.stage == Stage::InDoubt(None))) {
            self.ledger.resolve_now.notify_one();
        }
        Ok(())
    }

    async fn save_journal(&self) -> anyhow::Result<()> {
        if self.ledger.read(|state| !state.is_outdated && state.open.iter().all(|open| open.is_saved)) {
            return Ok(());
        }
        let (journal, expected) = self.ledger.read(|state| (state.journal(), state.sequence));
        let (contents, serials) = journal?;
        let sequence = self.bus.write_journal(&self.plane, contents, expected).await?;
        self.ledger.mark_saved(sequence, &serials);
        Ok(())
    }

    /// Runs on the leader. Finds out whether the writes in doubt were applied: those that got no response, and those
    /// that an earlier leader left open.
    pub(crate) async fn resolve_doubts(&self) -> Infallible {
        loop {
            let _ = timeout(INTERVAL, self.ledger.resolve_now.notified()).await;
            let _ = self.examine_doubts().await;
        }
    }

    async fn examine_doubts(&self) -> anyhow::Result<()> {
        let (started, intents) = (Instant::now(), self.ledger.read(in_doubt));
        if intents.is_empty() {
            return Ok(());
        }
        // An API server that is starting may answer that an object is missing.
        ensure!(self.groups().is_some(), "the plane is not synced");
        ensure!(!self.read_journal().await?.2, "another watcher has taken over");
        let api = &self.api();
        // Examine the newest intents first. If one deletion was attempted several times, the last attempt is the one
        // that succeeded, and recording it closes the others.
        let read = |intent: Intent| async move { (api.get(&(&intent.key).into()).await, intent) };
        let mut reads = futures::stream::iter(intents.into_iter().rev()).map(read).buffered(16);
        while let Some((live, intent)) = reads.next().await {
            let Ok(live) = live else { continue };
            let is_recent = intent.record.entry.time + MAX_TIME_IN_DOUBT > chrono::Utc::now();
            self.ledger.change(|state| {
                let Some(open) = state.find(&intent.serial).filter(|open| matches!(open.stage, Stage::InDoubt(_)))
                else {
                    return;
                };
                match intent.outcome(live.as_ref()) {
                    WriteOutcome::NotYet if is_recent => open.stage = Stage::InDoubt(Some(started)),
                    WriteOutcome::NotYet | WriteOutcome::NotMade => state.close(&intent.serial),
                    WriteOutcome::Unknown => state.record(&intent, intent.record.as_attempt()),
                    WriteOutcome::Made => state
                        .record(&intent, intent.made(live.as_ref().and_then(|live| live.uid()).unwrap_or_default())),
                }
            });
        }
        Ok(())
    }

    /// Stores the audit entries of the writes that were applied. This runs on every replica, so that a watcher which is
    /// no longer the leader still stores the entries that it has queued.
    pub(crate) async fn store_entries(&self) -> Infallible {
        let mut backoff = backoff();
        loop {
            self.ledger.until(|state| !state.unstored.is_empty()).await;
            if self.succeeds(self.store_waiting()).await {
                backoff.reset();
            } else {
                sleep(backoff.fail()).await;
            }
        }
    }

    async fn store_waiting(&self) -> anyhow::Result<()> {
        let waiting: Vec<_> =
            self.ledger.read(|state| state.unstored.iter().take(IN_FLIGHT).map(|(_, record)| record.clone()).collect());
        let results = join_all(waiting.iter().map(|record| {
            self.bus.store_record(berth_bus::subjects::audit_by(&record.entry.actor, &record.entry.action), record)
        }))
        .await;
        self.ledger.change(|state| state.stored(results.iter().take_while(|result| result.is_ok()).count()));
        results.into_iter().collect()
    }

    /// Called when the leader shuts down. Resolves the open intents, so as to leave an empty journal. The plane may be
    /// restored from a backup before the next watcher starts, and its objects would then no longer show which writes
    /// were applied.
    pub(crate) async fn close_journal(&self) {
        let started = Instant::now();
        loop {
            let (is_overdue, read_started) = (started.elapsed() > INTERVAL, Instant::now());
            let is_examined = self.examine_doubts().await.is_ok();
            if is_overdue {
                // These writes were cancelled over a second ago, and a read just now shows that the plane has not
                // applied them. Assume that it never will, and drop their intents.
                let is_unapplied =
                    |stage: &Stage| matches!(stage, Stage::InDoubt(Some(checked_at)) if *checked_at >= read_started);
                self.ledger.change(|state| {
                    state.open.retain(|open| !is_unapplied(&open.stage));
                    state.is_outdated = true;
                });
            }
            while self.ledger.read(|state| !state.unstored.is_empty()) && self.store_waiting().await.is_ok() {}
            if is_overdue || !is_examined || self.ledger.read(|state| in_doubt(state).is_empty()) {
                break;
            }
            sleep(INTERVAL / 10).await;
        }
        // A save that was cancelled at shutdown may still have reached the bus. Read the sequence number again, because
        // the final save is conditional on it.
        if let Ok((sequence, _, false)) = self.read_journal().await {
            self.ledger.change(|state| {
                state.is_outdated |= state.sequence != sequence;
                state.sequence = sequence;
            });
            let _ = self.save_journal().await;
        }
    }
}
