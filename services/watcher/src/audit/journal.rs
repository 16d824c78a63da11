//! The ledger's three loops: one saves the open intents, one resolves those in doubt, and one stores the entries.
//!
//! Each takes all that has gathered while it was busy, so a burst of writes shares few syncs of the bus' disk.

use std::{convert::Infallible, time::Duration};

use anyhow::{anyhow, ensure};
use berth_kube::ObjectExt;
use berth_runtime::Backoff;
use futures::{StreamExt, future::join_all};
use tokio::time::{Instant, sleep, timeout};

use super::{
    intent::{Intent, Verdict},
    ledger::{Book, Journal, Stage},
};
use crate::watcher::Watcher;

/// How often an idle journal is checked, and an intent in doubt examined.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long a write that has not arrived is waited for. A paused watcher or a silent link may still deliver it.
const LONGEST_DOUBT: Duration = Duration::from_secs(600);
const IN_FLIGHT: usize = 256;

fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(50), INTERVAL)
}

fn in_doubt(book: &Book) -> Vec<Intent> {
    let doubted = book.open.iter().filter(|open| matches!(open.stage, Stage::InDoubt(_)));
    doubted.map(|open| open.intent.clone()).collect()
}

impl Watcher {
    /// For the leader: takes over the journal, and keeps it equal to the ledger.
    pub(crate) async fn keep_journal(&self) -> Infallible {
        self.ledger.change(|book| book.term = uuid::Uuid::new_v4().to_string());
        let (mut backoff, mut is_due) = (backoff(), true);
        loop {
            let work = async {
                if is_due {
                    self.load_journal().await?;
                }
                self.save_journal().await
            };
            is_due = if self.succeeds(work).await {
                backoff.reset();
                let is_wanted = |book: &Book| book.open.iter().any(|open| !open.is_saved);
                timeout(INTERVAL, self.ledger.until(is_wanted)).await.is_err()
            } else {
                sleep(backoff.fail()).await;
                true
            };
        }
    }

    /// Runs work on the bus, and keeps its error for the writes that wait. A reconnect loses the answers in flight.
    async fn succeeds(&self, work: impl Future<Output = anyhow::Result<()>>) -> bool {
        let result = tokio::select! {
            result = work => result,
            () = self.bus.reconnected() => Err(anyhow!("the bus has reconnected")),
        };
        let error = result.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        if self.ledger.read(|book| book.error != error) {
            // A new installation has no streams for a moment, and nothing to write yet either.
            if result.is_err() && self.ledger.read(|book| book.is_loaded) {
                tracing::warn!("cannot write the audit log: {error}");
            }
            self.ledger.change(|book| book.error = error);
        }
        result.is_ok()
    }

    /// The journal, and whether another watcher has written it since this one did.
    async fn read_journal(&self) -> anyhow::Result<(u64, Journal<Intent>, bool)> {
        let (sequence, contents) = self.bus.read_journal(&self.plane).await?;
        let journal = serde_json::from_slice(&contents).unwrap_or(Journal { term: String::new(), intents: vec![] });
        let is_taken = self.ledger.read(|book| book.is_loaded && sequence > book.sequence && journal.term != book.term);
        Ok((sequence, journal, is_taken))
    }

    async fn load_journal(&self) -> anyhow::Result<()> {
        let (mut sequence, mut journal, is_taken) = self.read_journal().await?;
        if is_taken {
            // Most likely this watcher has been replaced, and is about to hear so.
            sleep(2 * INTERVAL).await;
            (sequence, journal, _) = self.read_journal().await?;
        }
        self.ledger.change(|book| book.load(sequence, journal));
        if self.ledger.read(|book| book.open.iter().any(|open| open.stage == Stage::InDoubt(None))) {
            self.ledger.doubted.notify_one();
        }
        Ok(())
    }

    async fn save_journal(&self) -> anyhow::Result<()> {
        if self.ledger.read(|book| !book.is_outdated && book.open.iter().all(|open| open.is_saved)) {
            return Ok(());
        }
        let (journal, expected) = self.ledger.read(|book| (book.journal(), book.sequence));
        let (contents, serials) = journal?;
        let sequence = self.bus.write_journal(&self.plane, contents, expected).await?;
        self.ledger.change(|book| {
            // Intents may have been opened and closed meanwhile.
            let mut held = 0;
            for open in book.open.iter_mut().filter(|open| serials.contains(&open.intent.serial)) {
                (open.is_saved, held) = (true, held + 1);
            }
            (book.sequence, book.is_outdated) = (sequence, held < serials.len());
        });
        Ok(())
    }

    /// For the leader: finds out how the writes ended that got no answer, or that an earlier leader has left open.
    pub(crate) async fn resolve_doubts(&self) -> Infallible {
        loop {
            let _ = timeout(INTERVAL, self.ledger.doubted.notified()).await;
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
        // The newest go first. Of several tries at one deletion, the last is the one that succeeded.
        let read = |intent: Intent| async move { (api.get(&(&intent.key).into()).await, intent) };
        let mut reads = futures::stream::iter(intents.into_iter().rev()).map(read).buffered(16);
        while let Some((live, intent)) = reads.next().await {
            let Ok(live) = live else { continue };
            let is_recent = intent.record.entry.time + LONGEST_DOUBT > chrono::Utc::now();
            self.ledger.change(|book| {
                let Some(open) = book.find(&intent.serial).filter(|open| matches!(open.stage, Stage::InDoubt(_)))
                else {
                    return;
                };
                match intent.verdict(live.as_ref()) {
                    Verdict::NotYet if is_recent => open.stage = Stage::InDoubt(Some(started)),
                    Verdict::NotYet | Verdict::NotMade => book.close(&intent.serial),
                    Verdict::Unknown => book.record(&intent, intent.record.as_attempt()),
                    Verdict::Made => {
                        book.record(&intent, intent.made(live.as_ref().and_then(|live| live.uid()).unwrap_or_default()))
                    }
                }
            });
        }
        Ok(())
    }

    /// Stores the entries of the writes that were made. A watcher that has lost the lead still stores its own.
    pub(crate) async fn store_entries(&self) -> Infallible {
        let mut backoff = backoff();
        loop {
            self.ledger.until(|book| !book.unstored.is_empty()).await;
            if self.succeeds(self.store_waiting()).await {
                backoff.reset();
            } else {
                sleep(backoff.fail()).await;
            }
        }
    }

    async fn store_waiting(&self) -> anyhow::Result<()> {
        let waiting: Vec<_> =
            self.ledger.read(|book| book.unstored.iter().take(IN_FLIGHT).map(|(_, record)| record.clone()).collect());
        let results = join_all(waiting.iter().map(|record| {
            self.bus.store_record(berth_bus::subjects::audit_by(&record.entry.actor, &record.entry.action), record)
        }))
        .await;
        self.ledger.change(|book| book.stored(results.iter().take_while(|result| result.is_ok()).count()));
        results.into_iter().collect()
    }

    /// For a leader that stops: leaves an empty journal. The plane may be restored before another watcher starts, and
    /// then could not show how a write ended.
    pub(crate) async fn close_journal(&self) {
        let started = Instant::now();
        loop {
            let (is_late, read) = (started.elapsed() > INTERVAL, Instant::now());
            let is_examined = self.examine_doubts().await.is_ok();
            if is_late {
                // The plane answers, and has not seen these writes in the second since they were cancelled.
                let is_void = |stage: &Stage| matches!(stage, Stage::InDoubt(Some(own)) if *own >= read);
                self.ledger.change(|book| {
                    book.open.retain(|open| !is_void(&open.stage));
                    book.is_outdated = true;
                });
            }
            while self.ledger.read(|book| !book.unstored.is_empty()) && self.store_waiting().await.is_ok() {}
            if is_late || !is_examined || self.ledger.read(|book| in_doubt(book).is_empty()) {
                break;
            }
            sleep(INTERVAL / 10).await;
        }
        // A save that was cancelled may have arrived, so the sequence is read again.
        if let Ok((sequence, _, false)) = self.read_journal().await {
            self.ledger.change(|book| {
                book.is_outdated |= book.sequence != sequence;
                book.sequence = sequence;
            });
            let _ = self.save_journal().await;
        }
    }
}
