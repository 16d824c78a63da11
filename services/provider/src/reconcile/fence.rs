//! Two retry loops that keep a worker from starting a driver for a cluster that another worker now owns.
//!
//! Both take the call to the plane as a closure, so that tests can supply its results.

use std::time::{Duration, Instant};

use berth_model::Failure;

/// How long the result of a fence, the check that this worker still owns the Cluster, stays valid for starting a
/// driver. It is less than half of the time after which another worker may take over a silent worker's clusters.
pub(super) const FENCE_VALIDITY: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_millis(200);

/// Repeats the ownership check until one that was sent within the last [`FENCE_VALIDITY`] has succeeded. An older check
/// proves nothing: during a long wait for a driver slot, or a pause of this process, another worker may have taken the
/// cluster over without this worker's cache showing it.
///
/// `fenced` is when the last check was sent. `fence` makes a new check, and returns whether it succeeded. It returns an
/// error if the cluster has changed so that this reconcile must stop.
pub(super) async fn renew_fence(
    mut fenced: Instant,
    now: impl Fn() -> Instant,
    mut fence: impl AsyncFnMut() -> Result<bool, Failure>,
) -> Result<(), Failure> {
    while now() - fenced > FENCE_VALIDITY {
        // The age is measured from when the check was sent, because the answer may be seconds old when it comes.
        let sent = now();
        if fence().await? {
            fenced = sent;
        } else {
            tokio::time::sleep(RETRY).await;
        }
    }
    Ok(())
}

/// Makes the write that passes a queued cluster to another worker, and returns whether it has succeeded.
///
/// A write that got no answer may still be applied, until the Cluster's resourceVersion changes. No driver may start
/// until the outcome is known, so such a write is repeated until it succeeds or conflicts.
pub(super) async fn hand_over(mut write: impl AsyncFnMut() -> Result<(), Failure>) -> bool {
    let mut may_still_apply = false;
    loop {
        match write().await {
            Ok(()) => return true,
            Err(Failure::Conflict) => return false,
            Err(failure) => may_still_apply |= matches!(failure, Failure::Away(_)),
        }
        if !may_still_apply {
            return false;
        }
        tokio::time::sleep(RETRY).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn no_driver_starts_on_an_old_fence_or_on_a_late_answer_to_a_new_one() {
        // The last fence's age, then each further fence's answer and how long that takes, all in seconds.
        for (age, answers) in [
            (4, vec![]),
            (5, vec![(Ok(true), 0)]),
            (5, vec![(Ok(false), 0), (Ok(true), 0)]),
            (5, vec![(Ok(true), 5), (Ok(true), 4)]),
            (5, vec![(Ok(true), 5), (Err(Failure::Conflict), 0)]),
        ] {
            let fenced = Instant::now();
            let clock = Cell::new(fenced + Duration::from_secs(age));
            let mut left = answers.iter().cloned();
            let fence = async || {
                let (answer, seconds) = left.next().expect("a valid fence was renewed");
                clock.set(clock.get() + Duration::from_secs(seconds));
                answer
            };
            let result = renew_fence(fenced, || clock.get(), fence).await;
            assert_eq!(left.len(), 0, "the driver would start before the last of {answers:?}");
            assert_eq!(result.is_ok(), answers.iter().all(|(answer, _)| answer.is_ok()));
        }
    }

    #[tokio::test]
    async fn no_driver_starts_while_an_unanswered_hand_over_may_still_land() {
        let (away, refused) = (Err(Failure::Away("silent".into())), Err(Failure::Refused("no".into())));
        for answers in [
            vec![Ok(())],
            vec![Err(Failure::Conflict)],
            vec![refused.clone()],
            vec![away.clone(), Ok(())],
            // A refusal of the second write says nothing about the first.
            vec![away, refused, Err(Failure::Conflict)],
        ] {
            let mut left = answers.iter().cloned();
            let is_handed_over = hand_over(async || left.next().expect("a settled write was repeated")).await;
            assert_eq!(left.len(), 0, "the driver would start before the last of {answers:?}");
            assert_eq!(is_handed_over, answers.contains(&Ok(())));
        }
    }
}
