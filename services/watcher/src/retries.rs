//! Decides when to stop retrying an object that keeps failing, and when to skip the remaining objects of its event.
//!
//! Only failures while the plane is ready count. While the plane is unavailable, an object is retried without a limit.

use std::time::Duration;

/// How many times an object is retried after errors from a plane that is ready. After that the object or a webhook is
/// the likely cause, and more retries would block the user's later events.
const SERVER_ERROR_RETRIES: u32 = 3;
/// How long one object may be answered with status 429 while the plane serves the user's other calls.
const THROTTLING_LIMIT: Duration = Duration::from_secs(30);
/// The limit on the total time spent retrying objects that failed in the end. Once an event reaches it, its remaining
/// objects are not tried.
pub(crate) const EVENT_LIMIT: Duration = Duration::from_secs(300);

/// Why an attempt failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    /// The plane is unreachable, is not ready, or is too busy to serve this user at all.
    PlaneUnavailable,
    /// The plane has refused the object.
    Refused,
    /// The plane has failed on this object, or has not answered.
    ServerError,
    /// The plane has answered this object with status 429.
    Throttled,
}

/// The failures of one event.
#[derive(Default)]
pub(crate) struct Retries {
    /// The time that was spent on objects which were then given up.
    wasted: Duration,
    object: ObjectFailures,
}

/// One object's failures since the plane was last unavailable.
#[derive(Default)]
struct ObjectFailures {
    last: Option<Cause>,
    errors: u32,
    time: Duration,
}

impl Retries {
    /// Resets the counts for the event's next object. Returns false if the event has reached [`EVENT_LIMIT`], so that
    /// the object must be skipped.
    pub fn begin_object(&mut self) -> bool {
        self.object = ObjectFailures::default();
        self.wasted < EVENT_LIMIT
    }

    /// Records a failure that came `elapsed` after the one before. Returns whether to try the object again.
    pub fn allow_after(&mut self, cause: Cause, elapsed: Duration) -> bool {
        let object = &mut self.object;
        let last = object.last.replace(cause);
        // Count the elapsed time only if the plane was ready at the previous failure. If it is unavailable now, the
        // time is reset below.
        if last.is_some_and(|last| last != Cause::PlaneUnavailable) {
            object.time += elapsed;
        }
        let is_allowed = match cause {
            Cause::PlaneUnavailable => {
                (object.errors, object.time) = (0, Duration::ZERO);
                true
            }
            Cause::Refused if last.is_none() => false,
            // Retry a refusal that follows another failure, because it may come from a plane that has only just become
            // ready.
            Cause::Refused | Cause::ServerError => {
                object.errors += 1;
                object.errors <= SERVER_ERROR_RETRIES
            }
            Cause::Throttled => object.time < THROTTLING_LIMIT,
        };
        if !is_allowed {
            self.wasted += object.time;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::{Cause::*, *};

    const SECOND: Duration = Duration::from_secs(1);

    /// The number of attempts after which an object is given up, if they fail a second apart and cycle through these
    /// causes. `None` if it is still retried after 1,000.
    fn attempts(retries: &mut Retries, causes: &[Cause]) -> Option<usize> {
        assert!(retries.begin_object());
        causes.iter().cycle().take(1000).position(|&cause| !retries.allow_after(cause, SECOND)).map(|last| last + 1)
    }

    #[test]
    fn an_object_that_always_fails_in_a_ready_plane_is_given_up() {
        let ends = |causes: &[Cause]| attempts(&mut Retries::default(), causes);
        assert_eq!([Refused, ServerError, Throttled].map(|cause| ends(&[cause])), [Some(1), Some(4), Some(31)]);
        assert_eq!(ends(&[Throttled, ServerError]), Some(8));
    }

    #[test]
    fn time_in_which_the_plane_is_away_never_counts() {
        let mut retries = Retries::default();
        assert_eq!(attempts(&mut retries, &[PlaneUnavailable, Refused, ServerError, Throttled]), None);
        for cause in [PlaneUnavailable, Throttled, PlaneUnavailable, ServerError] {
            assert!(retries.allow_after(cause, 100 * EVENT_LIMIT));
        }
        assert_eq!(attempts(&mut retries, &[Throttled]), Some(31));
    }

    #[test]
    fn only_objects_that_were_given_up_end_their_event() {
        let mut retries = Retries::default();
        for _ in 0..1000 {
            assert!(retries.begin_object());
            assert!((0..20).all(|_| retries.allow_after(Throttled, SECOND)));
            assert_eq!(attempts(&mut retries, &[Refused]), Some(1));
        }
        for _ in 0..EVENT_LIMIT.as_secs() / THROTTLING_LIMIT.as_secs() {
            attempts(&mut retries, &[Throttled]);
        }
        assert!(!retries.begin_object());
    }
}
