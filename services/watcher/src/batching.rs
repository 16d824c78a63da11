//! Under load, states and replies leave together, on a beat.
//!
//! Sent one by one, each wakes the bus and every service that follows it, which costs more than the work itself.
//! While the plane has many calls to answer, each takes longer than a beat anyway.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

const BEAT: Duration = Duration::from_millis(50);
/// From this many calls at once, the plane counts as loaded.
const LOADED: usize = 16;

pub(crate) struct Pace {
    start: Instant,
    calls: AtomicUsize,
}

struct Counted<'a>(&'a AtomicUsize);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Pace {
    pub fn new() -> Self {
        Self { start: Instant::now(), calls: AtomicUsize::new(0) }
    }

    /// The next beat, or `None` if nothing should wait.
    pub fn next_beat(&self) -> Option<Instant> {
        let into_beat = Duration::from_nanos((self.start.elapsed().as_nanos() % BEAT.as_nanos()) as u64);
        (self.calls.load(Relaxed) >= LOADED).then(|| Instant::now() + BEAT - into_beat)
    }

    /// Counts a call as load, and holds its answer until the next beat.
    pub async fn call<T>(&self, call: impl Future<Output = T>) -> T {
        self.calls.fetch_add(1, Relaxed);
        let _counted = Counted(&self.calls);
        let answer = call.await;
        if let Some(beat) = self.next_beat() {
            sleep_until(beat).await;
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
        let pace = Pace::new();
        let mut calls: Vec<_> = (0..LOADED).map(|_| Box::pin(pace.call(pending::<()>()))).collect();
        assert_eq!(pace.call(async {}).now_or_never(), Some(()));
        calls.iter_mut().for_each(|call| assert_eq!(call.now_or_never(), None));
        assert!(pace.next_beat().is_some_and(|beat| beat <= Instant::now() + BEAT));
        drop(calls);
        assert_eq!(pace.next_beat(), None);
    }
}
