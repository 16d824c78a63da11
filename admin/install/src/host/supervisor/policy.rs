//! Decides when a process is started, killed or mended.
//!
//! All times are sums of rounds, and never read from a clock. A round counts for [`LONGEST_ROUND`] at most, so a
//! machine that slept or froze has used up nobody's time.

use std::time::Duration;

const LONGEST_ROUND: Duration = Duration::from_secs(1);
/// The least time from one start to the next doubles from one second up to this. It is short, because access stays
/// open while a service is down.
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// How long a process may be stopped by a signal.
const STOPPED: Duration = Duration::from_secs(5);
/// How much time a process may have had, asleep or computing, without answering its probe.
const SILENT: Duration = Duration::from_secs(30);
/// How long a server may refuse writes while its disk has room.
const REFUSING: Duration = Duration::from_secs(2);
/// After this long in good health, earlier interventions are forgotten.
const RECOVERED: Duration = Duration::from_secs(30);
/// How often [`SILENT`] and [`REFUSING`] are doubled at most.
const MOST_DOUBLINGS: u32 = 5;

/// What a round finds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    /// It does not run.
    Down,
    /// It answers, or has no probe.
    Healthy,
    /// A signal such as SIGSTOP has stopped it.
    Stopped,
    /// It does not answer, though it is asleep and so has nothing else to do.
    SilentAsleep,
    /// It does not answer, and wants the processor or the disk. It has computed for this long since the last round.
    SilentBusy(Duration),
    /// It answers that it has stopped storing data, and its disk has room.
    Refusing,
    /// It is down or unwell for a cause outside itself: what it depends on is down, its disk is full, or a command has
    /// stopped it.
    Excused,
}

/// What to do about it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Start,
    /// With the cause, for the log.
    Kill(&'static str),
    /// Make it store data again.
    Mend,
}

/// What is remembered of one process from round to round.
#[derive(Default)]
pub struct History {
    /// The starts since it last ran for [`LONGEST_BACKOFF`].
    starts: u32,
    since_start: Duration,
    /// The kills for silence and the mendings since it was last [`RECOVERED`]. Each doubles the next wait, so that a
    /// server that needs long to open its data gets the time in the end.
    interventions: u32,
    streak: Streak,
}

/// For how long the findings have been of one sort.
#[derive(Default)]
struct Streak {
    healthy: Duration,
    stopped: Duration,
    silent: Duration,
    refusing: Duration,
}

impl History {
    /// Notes that another process has taken the place of the one that the last findings were about.
    pub fn replace_process(&mut self) {
        self.streak = Streak::default();
    }

    /// Counts one round, which took `elapsed`.
    pub fn decide(&mut self, elapsed: Duration, finding: Finding) -> Option<Action> {
        let (elapsed, old) = (elapsed.min(LONGEST_ROUND), std::mem::take(&mut self.streak));
        self.since_start += elapsed;
        match finding {
            Finding::Down => return self.start_if_due(),
            Finding::Excused => return None,
            Finding::Healthy => self.streak.healthy = old.healthy + elapsed,
            Finding::Stopped => self.streak.stopped = old.stopped + elapsed,
            Finding::SilentAsleep => self.streak.silent = old.silent + elapsed,
            // Time spent waiting for its turn is the machine's fault, and a restart would only add to the load.
            Finding::SilentBusy(computed) => self.streak.silent = old.silent + computed.min(elapsed),
            Finding::Refusing => self.streak.refusing = old.refusing + elapsed,
        }
        if self.since_start >= LONGEST_BACKOFF {
            self.starts = 0;
        }
        if self.streak.healthy >= RECOVERED {
            self.interventions = 0;
        }
        let leniency: u32 = 1 << self.interventions.min(MOST_DOUBLINGS);
        let action = if self.streak.stopped >= STOPPED {
            Action::Kill("a signal has stopped it")
        } else if self.streak.silent >= SILENT * leniency {
            Action::Kill("it does not answer its liveness probe")
        } else if self.streak.refusing >= REFUSING * leniency {
            Action::Mend
        } else {
            return None;
        };
        self.interventions = self.interventions.saturating_add((finding != Finding::Stopped).into());
        self.streak = Streak::default();
        Some(action)
    }

    fn start_if_due(&mut self) -> Option<Action> {
        let backoff = Duration::from_secs((1u64 << self.starts.min(16)) / 2).min(LONGEST_BACKOFF);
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
        let hung = [Finding::Stopped, Finding::SilentAsleep, Finding::SilentBusy(SECOND)];
        assert_eq!(hung.map(|finding| rounds(&mut History::default(), finding)), [Some(5), Some(30), Some(30)]);
    }

    #[test]
    fn a_process_that_is_starved_or_lacks_a_dependency_is_left_alone() {
        for finding in [Finding::SilentBusy(Duration::ZERO), Finding::SilentBusy(SECOND / 200), Finding::Excused] {
            assert_eq!(rounds(&mut History::default(), finding), None, "{finding:?}");
        }
    }

    #[test]
    fn a_night_of_sleep_is_one_round() {
        let history = &mut History::default();
        for finding in [Finding::Stopped, Finding::SilentAsleep, Finding::Refusing] {
            assert_eq!(history.decide(SECOND * 36_000, finding), None);
        }
    }

    #[test]
    fn a_slow_process_that_answers_now_and_then_is_left_alone() {
        let history = &mut History::default();
        for round in 0..3600 {
            let finding = if round % 25 == 0 { Finding::Healthy } else { Finding::SilentAsleep };
            assert_eq!(history.decide(SECOND, finding), None);
        }
    }

    #[test]
    fn an_intervention_that_does_not_help_doubles_the_next_wait() {
        let history = &mut History::default();
        assert_eq!([Finding::SilentAsleep; 3].map(|silent| rounds(history, silent)), [30, 60, 120].map(Some));
        assert_eq!(rounds(history, Finding::Healthy), None);
        let waits = [Finding::Refusing; 7].map(|refusing| rounds(history, refusing));
        assert_eq!(waits, [2, 4, 8, 16, 32, 64, 64].map(Some));
    }
}
