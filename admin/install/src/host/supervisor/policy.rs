//! Decides when a process is started, killed, or made to accept writes again.
//!
//! Durations are measured by adding up the rounds of the supervisor's loop, and never by reading a clock. One round
//! counts for at most [`MAX_ROUND`], so the time for which a machine was suspended or frozen does not count towards
//! any timeout.

use std::time::Duration;

const MAX_ROUND: Duration = Duration::from_secs(1);
/// The cap on the back-off between restarts, which doubles from one second. It is short, because no access is revoked
/// while a service is down.
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// How long a process may stay suspended by a signal such as SIGSTOP before it is killed.
const STOPPED_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a process may fail its liveness probe before it is killed. Only the time that it spends sleeping or on the
/// CPU counts, and not the time that it waits for the CPU or the disk.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server may refuse writes while its disk has free space.
const WRITE_REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Once a process has been healthy for this long, its count of interventions is reset.
const RECOVERY_PERIOD: Duration = Duration::from_secs(30);
/// The maximum number of times that [`LIVENESS_TIMEOUT`] and [`WRITE_REFUSAL_TIMEOUT`] are doubled.
const MAX_DOUBLINGS: u32 = 5;

/// The state in which a round finds a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    /// It does not run.
    Down,
    /// It answers its liveness probe, or has no probe.
    Healthy,
    /// A signal such as SIGSTOP has stopped it.
    Stopped,
    /// It does not answer its probe although all of its threads are sleeping, so load is not the cause.
    UnresponsiveIdle,
    /// It does not answer its probe, and is running or waiting for the CPU or the disk. The duration is the CPU time
    /// that it has used since the last round.
    UnresponsiveBusy(Duration),
    /// It answers that it has stopped storing data, although its disk has free space.
    Refusing,
    /// It is down or unhealthy for a reason that a restart would not fix: its dependency is down, its disk is full, or
    /// a command has stopped it.
    RestartWouldNotHelp,
}

/// What the supervisor does to a process, given its [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Start,
    /// Kill the process. The string is the cause, for the log.
    Kill(&'static str),
    /// Make a server accept writes again, by restarting NATS or by disarming etcd's NOSPACE alarm.
    Repair,
}

/// What is remembered of one process from round to round.
#[derive(Default)]
pub struct History {
    /// The number of starts since it last ran for [`MAX_BACKOFF`].
    starts: u32,
    since_start: Duration,
    /// How often it was killed for failing its probe, or got [`Action::Repair`], since it was last healthy for
    /// [`RECOVERY_PERIOD`]. Each such intervention doubles the next timeout, so that a server that is slow to load its
    /// data eventually gets enough time.
    interventions: u32,
    streak: Streak,
}

/// How long the same finding has lasted without interruption.
#[derive(Default)]
struct Streak {
    healthy: Duration,
    stopped: Duration,
    unresponsive: Duration,
    refusing: Duration,
}

impl History {
    /// Resets the streak when the pid has changed, because the earlier findings were about another process.
    pub fn replace_process(&mut self) {
        self.streak = Streak::default();
    }

    /// Records the finding of one round, which took `elapsed`, and returns the action that is now due, if any.
    pub fn decide(&mut self, elapsed: Duration, finding: Finding) -> Option<Action> {
        let (elapsed, old) = (elapsed.min(MAX_ROUND), std::mem::take(&mut self.streak));
        self.since_start += elapsed;
        match finding {
            Finding::Down => return self.start_if_due(),
            Finding::RestartWouldNotHelp => return None,
            Finding::Healthy => self.streak.healthy = old.healthy + elapsed,
            Finding::Stopped => self.streak.stopped = old.stopped + elapsed,
            Finding::UnresponsiveIdle => self.streak.unresponsive = old.unresponsive + elapsed,
            // Count only CPU time. A process that waits for the CPU is on an overloaded machine, and a restart would
            // only add to the load.
            Finding::UnresponsiveBusy(cpu_time) => self.streak.unresponsive = old.unresponsive + cpu_time.min(elapsed),
            Finding::Refusing => self.streak.refusing = old.refusing + elapsed,
        }
        if self.since_start >= MAX_BACKOFF {
            self.starts = 0;
        }
        if self.streak.healthy >= RECOVERY_PERIOD {
            self.interventions = 0;
        }
        let timeout_factor: u32 = 1 << self.interventions.min(MAX_DOUBLINGS);
        let action = if self.streak.stopped >= STOPPED_TIMEOUT {
            Action::Kill("a signal has stopped it")
        } else if self.streak.unresponsive >= LIVENESS_TIMEOUT * timeout_factor {
            Action::Kill("it does not answer its liveness probe")
        } else if self.streak.refusing >= WRITE_REFUSAL_TIMEOUT * timeout_factor {
            Action::Repair
        } else {
            return None;
        };
        self.interventions = self.interventions.saturating_add((finding != Finding::Stopped).into());
        self.streak = Streak::default();
        Some(action)
    }

    fn start_if_due(&mut self) -> Option<Action> {
        let backoff = Duration::from_secs((1u64 << self.starts.min(16)) / 2).min(MAX_BACKOFF);
        if self.since_start < backoff {
            return None;
        }
        (self.starts, self.since_start) = (self.starts.saturating_add(1), Duration::ZERO);
        Some(Action::Start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// After how many rounds of a second the same finding leads to an action; `None` if not within an hour.
    fn rounds(history: &mut History, finding: Finding) -> Option<u32> {
        (1..=3600).find(|_| history.decide(SECOND, finding).is_some())
    }

    #[test]
    fn a_crash_loop_backs_off_and_a_process_that_ran_well_starts_at_once() {
        let history = &mut History::default();
        let waits: Vec<_> = (0..100).filter_map(|_| rounds(history, Finding::Down)).collect();
        assert_eq!(waits[..7], [1, 1, 2, 4, 8, 10, 10]);
        assert_eq!(waits[99], 10);
        assert_eq!(rounds(history, Finding::Healthy), None);
        assert_eq!([Finding::Down; 2].map(|down| rounds(history, down)), [Some(1); 2]);
    }

    #[test]
    fn a_process_hangs_if_it_is_stopped_or_stays_silent_asleep_or_spinning() {
        let hung = [Finding::Stopped, Finding::UnresponsiveIdle, Finding::UnresponsiveBusy(SECOND)];
        assert_eq!(hung.map(|finding| rounds(&mut History::default(), finding)), [Some(5), Some(30), Some(30)]);
    }

    #[test]
    fn a_process_that_is_starved_or_lacks_a_dependency_is_left_alone() {
        for finding in [
            Finding::UnresponsiveBusy(Duration::ZERO),
            Finding::UnresponsiveBusy(SECOND / 200),
            Finding::RestartWouldNotHelp,
        ] {
            assert_eq!(rounds(&mut History::default(), finding), None, "{finding:?}");
        }
    }

    #[test]
    fn a_night_of_sleep_is_one_round() {
        let history = &mut History::default();
        for finding in [Finding::Stopped, Finding::UnresponsiveIdle, Finding::Refusing] {
            assert_eq!(history.decide(SECOND * 36_000, finding), None);
        }
    }

    #[test]
    fn a_slow_process_that_answers_now_and_then_is_left_alone() {
        let history = &mut History::default();
        for round in 0..3600 {
            let finding = if round % 25 == 0 { Finding::Healthy } else { Finding::UnresponsiveIdle };
            assert_eq!(history.decide(SECOND, finding), None);
        }
    }

    #[test]
    fn an_intervention_that_does_not_help_doubles_the_next_wait() {
        let history = &mut History::default();
        assert_eq!([Finding::UnresponsiveIdle; 3].map(|silent| rounds(history, silent)), [30, 60, 120].map(Some));
        assert_eq!(rounds(history, Finding::Healthy), None);
        let waits = [Finding::Refusing; 7].map(|refusing| rounds(history, refusing));
        assert_eq!(waits, [2, 4, 8, 16, 32, 64, 64].map(Some));
    }
}
