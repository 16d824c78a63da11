//! Exponential back-off with jitter.

use std::time::Duration;

use tokio::time::Instant;

/// Doubles the delay after each failure, up to a limit. Each delay is shortened by up to a quarter at random, so that
/// things that failed together do not retry together.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
    until: Instant,
}

impl Backoff {
    /// Starts with no failures. `first` is the delay after the first failure, and `longest` is the maximum delay.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0, until: Instant::now() }
    }

    /// Counts a failure, and returns how long to wait.
    pub fn fail(&mut self) -> Duration {
        let full = self.first.saturating_mul(1 << self.failures.min(20)).min(self.longest);
        let delay = full.mul_f64(0.75 + fastrand::f64() / 4.0);
        self.failures = self.failures.saturating_add(1);
        self.until = Instant::now() + delay;
        delay
    }

    /// Forgets all failures.
    pub fn reset(&mut self) {
        *self = Self::new(self.first, self.longest);
    }

    /// How much of the last delay is left, if any.
    pub fn remaining(&self) -> Option<Duration> {
        self.until.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
    }

    /// Whether there was a failure since the last reset.
    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    /// Whether the last delay ended so long ago that nobody is retrying any more.
    pub(crate) fn is_idle(&self) -> bool {
        self.until.elapsed() > self.longest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_limit_and_no_further() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        let delays: Vec<f64> = (0..100).map(|_| backoff.fail().as_secs_f64()).collect();
        assert!(delays[..6].is_sorted() && delays[0] <= 1.0);
        assert!(delays[6..].iter().all(|delay| (45.0..=60.0).contains(delay)));
        backoff.reset();
        assert_eq!(backoff.remaining(), None);
    }
}
