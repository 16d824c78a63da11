//! Batches outgoing states and replies while the plane is under load.
//!
//! Each message that is sent alone wakes the bus and every service that follows it, which costs more than the work
//! itself. Under load a call takes longer than the batching interval anyway, so the wait adds little.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

const INTERVAL: Duration = Duration::from_millis(50);
/// From this many calls at once, the plane counts as loaded.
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

    /// When the present batch is sent; `None` if the load is too low for batching.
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

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::pending};

    use super::*;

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
