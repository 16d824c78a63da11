//! Batches outgoing states and replies while the plane is under load.
//!
//! Each message that is sent alone wakes the bus and every service that subscribes to it, which costs more than the
//! work itself. Under load a call takes longer than the batching interval anyway, so the wait adds little. Changes that
//! may revoke access are sent at once.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use berth_kube::{ObjectExt, WatchEvent};
use berth_model::{Kind, kinds::phase};
use serde::Deserialize;
use tokio::time::{Instant, sleep_until};

const INTERVAL: Duration = Duration::from_millis(50);
/// The plane counts as under load while at least this many calls are in progress.
const LOAD_THRESHOLD: usize = 16;

pub(crate) struct Batching {
    start: Instant,
    calls: AtomicUsize,
}

/// Counts a call until it is dropped, so that a cancelled call does not count as load for ever.
struct InFlight<'a>(&'a AtomicUsize);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Batching {
    pub fn new() -> Self {
        Self { start: Instant::now(), calls: AtomicUsize::new(0) }
    }

    /// When the current batch is sent; `None` if the load is too low for batching.
    pub fn next_flush(&self) -> Option<Instant> {
        let into_interval = Duration::from_nanos((self.start.elapsed().as_nanos() % INTERVAL.as_nanos()) as u64);
        (self.calls.load(Relaxed) >= LOAD_THRESHOLD).then(|| Instant::now() + INTERVAL - into_interval)
    }

    /// Runs a call and counts it as load. Under load, its answer is held until the next flush.
    pub async fn call<T>(&self, call: impl Future<Output = T>) -> T {
        self.calls.fetch_add(1, Relaxed);
        let _in_flight = InFlight(&self.calls);
        let answer = call.await;
        if let Some(flush) = self.next_flush() {
            sleep_until(flush).await;
        }
        answer
    }
}

/// Whether a change may take access away, so that its batch is sent at once.
///
/// A ClusterRequest's deletion does not count as urgent. Such deletions come in bursts, which need the batching, and
/// each is delayed by one interval at most, however much work is queued.
pub(crate) fn is_urgent(kind: Kind, WatchEvent { change, object }: &WatchEvent) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Progress<'a> {
        observed_generation: Option<i64>,
        phase: &'a str,
    }
    // Parsed only for the kinds that need it: most events in a burst are of other kinds.
    let status = || object.status_as::<Progress>().unwrap_or_default();
    let is_changed = |status: &Progress| status.observed_generation != object.generation();
    match kind {
        _ if change == "BOOKMARK" => false,
        Kind::AccessPolicy | Kind::AccessApproval | Kind::Account => change == "DELETED" || is_changed(&status()),
        Kind::AccessRequest | Kind::Access if change != "DELETED" => {
            let status = status();
            is_changed(&status) && (object.is_deleting() || status.phase == phase::GRANTED)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::pending};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deletion_or_an_edit_is_sent_at_once_and_the_steps_of_a_grant_are_batched() {
        for (kind, metadata, phase, expected) in [
            (Kind::AccessRequest, json!({"generation": 2, "deletionTimestamp": "now"}), "Pending", true),
            (Kind::Access, json!({"generation": 2}), "Granted", true),
            (Kind::AccessPolicy, json!({"generation": 2}), "Active", true),
            (Kind::AccessRequest, json!({"generation": 2}), "Pending", false),
            (Kind::Access, json!({"generation": 1}), "Granted", false),
        ] {
            let object = json!({"metadata": metadata, "status": {"observedGeneration": 1, "phase": phase}});
            assert_eq!(
                is_urgent(kind, &WatchEvent { change: "MODIFIED".into(), object }),
                expected,
                "{kind:?} {metadata}"
            );
        }
    }

    #[tokio::test]
    async fn only_a_loaded_plane_holds_answers_and_a_dropped_call_is_no_load() {
        let batching = Batching::new();
        let mut calls: Vec<_> = (0..LOAD_THRESHOLD).map(|_| Box::pin(batching.call(pending::<()>()))).collect();
        assert_eq!(batching.call(async {}).now_or_never(), Some(()));
        calls.iter_mut().for_each(|call| assert_eq!(call.now_or_never(), None));
        assert!(batching.next_flush().is_some_and(|flush| flush <= Instant::now() + INTERVAL));
        drop(calls);
        assert_eq!(batching.next_flush(), None);
    }
}
