//! The brake guards against mass deletion: when an unusual share of long-lived clusters is deleted at once, they are
//! not destroyed until a person confirms it.
//!
//! Only protected and long-lived clusters count, both among the deleted and in the total. Any other cluster is
//! destroyed at once, however many are deleted with it.

use chrono::TimeDelta;

#[allow(deprecated)]
pub use crate::deprecated::BRAKED;
use crate::{Meta, Time, well_known};

/// Annotation on a Cluster. Its worker sets `"true"` once it is protected or has been in use for [`LONG_LIVED_AFTER`].
/// The annotation stays, so the brake still applies if the protection is later removed. `"false"` exempts an
/// unprotected cluster from the brake.
pub const LONG_LIVED: &str = "berth.dev/long-lived";
/// Annotation on a ProviderConfig: how long its clusters must have been in use to count as long-lived.
pub const LONG_LIVED_AFTER: &str = "berth.dev/long-lived-after";
/// Annotation on a Cluster that confirms its destruction. The value must be its uid, so that a manifest copied from
/// another cluster confirms nothing.
pub const CONFIRMED: &str = "berth.dev/confirmed";
/// Annotation on a restored Cluster whose request has expired according to the backup. The request may have been
/// extended after the backup, so the brake holds the cluster until an admin confirms its destruction.
pub const OVERDUE: &str = "berth.dev/overdue";

/// The default for [`LONG_LIVED_AFTER`].
pub const LONG_LIFE: TimeDelta = TimeDelta::hours(24);
/// Deletions within this time of each other count as one mass deletion.
pub const WINDOW: TimeDelta = TimeDelta::minutes(10);
/// How long to wait before destroying a deleted cluster, in case more deletions follow. A mass deletion arrives one
/// object at a time, and its first clusters would otherwise be destroyed before it is noticed.
const DESTROY_DELAY: TimeDelta = TimeDelta::seconds(5);
/// Up to this many deletions never engage the brake.
const ALWAYS_ALLOWED: usize = 2;
/// The largest share of the clusters, in percent, that may be deleted without confirmation.
const MAX_PERCENT: usize = 25;

/// What to do with a deleted cluster that has no tenants or other reason to stay.
#[derive(Debug, PartialEq)]
pub enum Ruling {
    /// Destroy it.
    Destroy,
    /// More deletions may follow, so decide again at this time.
    Wait(Time),
    /// Keep it running until an admin confirms its destruction.
    Hold {
        /// How many protected or long-lived clusters were deleted at about the same time, including this one.
        deleted: usize,
        /// How many protected or long-lived clusters there are in total, including the `deleted` ones.
        of: usize,
    },
}

/// Whether the brake applies to this cluster.
pub fn counts(cluster: &Meta) -> bool {
    cluster.flag(well_known::PROTECTED) || cluster.flag(LONG_LIVED)
}

/// Whether an admin has confirmed that this cluster may be destroyed.
pub fn is_confirmed(cluster: &Meta) -> bool {
    cluster.annotation(CONFIRMED) == Some(&cluster.uid)
}

/// Decides about one deleted cluster. `fleet` gives every cluster, including this one and those recently destroyed. It
/// is called only if the brake applies, so that short-lived clusters cost no scan.
pub fn rule<'a, Fleet: Iterator<Item = &'a Meta>>(cluster: &Meta, fleet: impl FnOnce() -> Fleet, now: Time) -> Ruling {
    rule_among(cluster, || (fleet(), 0), now)
}

/// Like [`rule`], for a caller that does not have every cluster's metadata. `fleet` also returns how many other
/// clusters are protected or long-lived, and not deleted.
pub fn rule_among<'a, Fleet: Iterator<Item = &'a Meta>>(
    cluster: &Meta,
    fleet: impl FnOnce() -> (Fleet, usize),
    now: Time,
) -> Ruling {
    let Some(deleted_at) = cluster.deletion_timestamp.filter(|_| counts(cluster) && !is_confirmed(cluster)) else {
        return Ruling::Destroy;
    };
    let ((fleet, mut total), mut deleted) = (fleet(), 0);
    for other in fleet.filter(|other| counts(other)) {
        match other.deletion_timestamp {
            None => total += 1,
            Some(time) if (time - deleted_at).abs() <= WINDOW && !is_confirmed(other) => {
                (deleted, total) = (deleted + 1, total + 1)
            }
            Some(_) => {}
        }
    }
    if deleted > ALWAYS_ALLOWED && deleted * 100 > total * MAX_PERCENT {
        Ruling::Hold { deleted, of: total }
    } else if total > ALWAYS_ALLOWED && now < deleted_at + DESTROY_DELAY {
        Ruling::Wait(deleted_at + DESTROY_DELAY)
    } else {
        Ruling::Destroy
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NOW: Time = Time::UNIX_EPOCH;

    /// A cluster with one annotation set to `"true"`, deleted `ago` seconds ago.
    fn cluster(annotation: &str, ago: Option<i64>) -> Meta {
        let deletion_timestamp = ago.map(|ago| NOW - TimeDelta::seconds(ago));
        let annotations = [(annotation.into(), "true".into())].into();
        Meta { uid: "u".into(), deletion_timestamp, annotations, ..Meta::default() }
    }

    fn confirmed(mut cluster: Meta, uid: &str) -> Meta {
        cluster.annotations.insert(CONFIRMED.into(), uid.into());
        cluster
    }

    #[test]
    fn an_unusual_share_is_held() {
        let (old, gone) = (cluster(LONG_LIVED, None), cluster(LONG_LIVED, Some(10)));
        let hold = |deleted, of| Ruling::Hold { deleted, of };
        let fresh = cluster(LONG_LIVED, Some(1));
        for (what, own, others, expected) in [
            ("all", &gone, vec![(2, gone.clone())], hold(3, 3)),
            ("two are few", &gone, vec![(1, gone.clone())], Ruling::Destroy),
            ("a quarter", &gone, vec![(2, gone.clone()), (9, old.clone())], Ruling::Destroy),
            ("over a quarter", &gone, vec![(2, gone.clone()), (8, old.clone())], hold(3, 11)),
            ("protected ones", &gone, vec![(2, cluster(well_known::PROTECTED, Some(9)))], hold(3, 3)),
            ("among churn", &gone, vec![(2, gone.clone()), (99, cluster("ci", None))], hold(3, 3)),
            ("with churn", &gone, vec![(99, cluster("ci", Some(10)))], Ruling::Destroy),
            ("long before", &gone, vec![(5, cluster(LONG_LIVED, Some(611)))], Ruling::Destroy),
            ("the rest was meant", &gone, vec![(5, confirmed(gone.clone(), "u"))], Ruling::Destroy),
            ("confirmed", &confirmed(gone.clone(), "u"), vec![(5, gone.clone())], Ruling::Destroy),
            ("a copy's word", &confirmed(gone.clone(), "other"), vec![(5, gone.clone())], hold(6, 6)),
            ("the first of many?", &fresh, vec![(2, old.clone())], Ruling::Wait(NOW + TimeDelta::seconds(4))),
            ("too few to wait for", &fresh, vec![(1, old.clone())], Ruling::Destroy),
        ] {
            let fleet = || others.iter().flat_map(|(count, other)| std::iter::repeat_n(other, *count)).chain([own]);
            assert_eq!(rule(own, fleet, NOW), expected, "{what}");
        }
    }

    #[test]
    fn churn_is_destroyed_without_a_look_at_the_fleet() {
        let fleet = || -> std::iter::Empty<&Meta> { panic!("the fleet was read") };
        assert_eq!(rule(&cluster("ci", Some(0)), fleet, NOW), Ruling::Destroy);
    }

    proptest! {
        /// Each cluster is checked at the earliest time at which it could be destroyed, when later deletions are not
        /// known yet.
        #[test]
        fn a_sweep_through_the_fleet_destroys_at_most_the_usual_share(gaps in prop::collection::vec(0..15_i64, 3..40)) {
            let times: Vec<i64> = gaps.iter().scan(0, |time, gap| { *time += gap; Some(*time) }).collect();
            let is_destroyed = |own: &&i64| {
                let now = **own + DESTROY_DELAY.num_seconds();
                let seen = |time: &i64| cluster(LONG_LIVED, (*time <= now).then_some(now - time));
                let fleet: Vec<Meta> = times.iter().map(seen).collect();
                rule(&seen(own), || fleet.iter(), NOW) == Ruling::Destroy
            };
            let allowed = ALWAYS_ALLOWED.max(times.len() * MAX_PERCENT / 100);
            prop_assert!(times.iter().filter(is_destroyed).count() <= allowed);
        }
    }
}
