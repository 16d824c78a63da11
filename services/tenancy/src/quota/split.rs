//! Splits one quota into shares. Pure: the last status and the clusters' reports in, the next status out.
//!
//! Each share's `held` is the most that its cluster may be enforcing or using. It falls only when the cluster reports
//! the share's current serial number, which proves that a *cut*, a reduction of the share, is in force. A share grows
//! only out of quota that no cluster holds. So the sum never exceeds the quota, whichever messages are delayed or lost.

use std::{collections::BTreeMap, sync::LazyLock};

use berth_model::{Amounts, Quantity, Time, kinds::*};
use chrono::{SubsecRound, TimeDelta};
use regex_lite::Regex;

use super::divide::{Demand, Division, divide};

/// When a pod without a controller is refused, no Event tells us which space needs quota. So while there is too little
/// to give every space room for one more object, the spaces take turns at having it. This is the length of the first
/// turn.
const FIRST_TURN: TimeDelta = TimeDelta::milliseconds(800);
/// The length of each later turn.
const TURN: TimeDelta = TimeDelta::milliseconds(1500);
/// The turns stop when usage has not changed for this long, so that an idle quota causes no writes.
pub(super) const TURNS_STOP_AFTER: TimeDelta = TimeDelta::seconds(30);

/// If a cluster has not confirmed a cut within this time, other spaces are asked to give up idle quota.
const CONFIRMED_WITHIN: TimeDelta = TimeDelta::seconds(2);

/// The time after which an unconfirmed share counts as late; `None` if the share is not waiting for confirmation. A
/// share's serial is the time of its last change, in milliseconds.
pub(super) fn overdue_at(share: &Share) -> Option<Time> {
    Time::from_timestamp_millis(share.serial)
        .filter(|_| share.state == ShareState::Moving)?
        .checked_add_signed(CONFIRMED_WITHIN)
}

/// A space or child plane that has a share, or should.
#[derive(Clone, Debug, Default)]
pub(super) struct Holder {
    pub namespace: String,
    pub cluster: Ref,
    /// The serial and the share in its Delivery.
    pub delivered: Option<(i64, Amounts)>,
    /// The limits and the usage that its cluster last reported.
    pub report: Option<QuotaReport>,
    /// The share that it asks for by annotation.
    pub asked: Amounts,
    pub is_reachable: bool,
    /// Whether an admin has released its share, so that other holders may have it without this cluster's confirmation.
    pub is_released: bool,
}

impl Holder {
    pub fn has(&self, share: &Share) -> bool {
        self.namespace == share.namespace && self.cluster == share.cluster
    }
}

/// A holder with its share, while the next split is worked out.
struct Entry<'a> {
    holder: &'a Holder,
    share: Share,
    has_grown: bool,
    is_late: bool,
}

fn amount(amounts: &Amounts, resource: &str) -> i128 {
    amounts.get(resource).map_or(0, |amount| amount.0)
}

/// One resource of the quota.
struct Limit<'a> {
    resource: &'a String,
    quota: i128,
    /// The smallest amount that an even split hands out; `None` for a resource that counts whole objects.
    granularity: Option<i128>,
}

impl<'a> Limit<'a> {
    fn new((resource, Quantity(quota)): (&'a String, &Quantity)) -> Self {
        static MEASURED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(Limits::MEASURED).expect("it is a valid pattern"));
        let mebibyte = Quantity::ONE.0 << 20;
        let granularity = MEASURED.is_match(resource).then(|| match *quota {
            _ if resource.ends_with("cpu") => 1,
            quota if quota >= 64 * mebibyte => mebibyte,
            _ => Quantity::ONE.0,
        });
        Self { resource, quota: *quota, granularity }
    }

    /// This resource's amount in what a tenant has asked for. A count of objects is rounded down, since a ResourceQuota
    /// does not accept a fractional count.
    fn asked(&self, amounts: &Amounts) -> i128 {
        let asked = amount(amounts, self.resource);
        asked - if self.granularity.is_none() { asked % Quantity::ONE.0 } else { 0 }
    }
}

/// Updates a holder's stored share with what its cluster has reported.
fn observe<'a>(limits: &[Limit], old: Option<&Share>, holder: &'a Holder, now: Time) -> Entry<'a> {
    let blank = Share { namespace: holder.namespace.clone(), cluster: holder.cluster.clone(), ..Share::default() };
    let mut share = old.cloned().unwrap_or(blank);
    // If the status was lost or restored from a backup, the Delivery has the newer share. Continue from the Delivery's
    // share.
    if let Some((serial, delivered)) = holder.delivered.as_ref().filter(|(serial, _)| *serial > share.serial) {
        (share.serial, share.status.hard) = (*serial, delivered.clone());
    }
    let before = std::mem::take(&mut share.status);
    let is_released = !holder.is_reachable && (holder.is_released || share.state == ShareState::Released);
    let empty_report = QuotaReport::default();
    let report = holder.report.as_ref().filter(|_| !is_released).unwrap_or(&empty_report);
    let is_confirmed = holder.report.is_some() && report.serial == share.serial && share.serial > 0;
    share.state = match (holder.is_reachable, is_confirmed) {
        _ if is_released => ShareState::Released,
        (false, _) => ShareState::Unreachable,
        (true, true) => ShareState::Confirmed,
        (true, false) => ShareState::Moving,
    };
    let rise =
        |resource: &str| before.used.get(resource).map_or(0, |old| amount(&report.status.used, resource) - old.0);
    let new_pods = (rise("pods").max(rise("count/pods")) / Quantity::ONE.0).max(1);
    for &Limit { resource, granularity, .. } in limits {
        let hard_limit = if is_released { 0 } else { amount(&before.hard, resource) };
        // Drop the previous `held` amount once the cluster has confirmed this share. Also drop it if the cluster
        // reports a later serial, as after a restore of the plane, because the worker never applies an earlier share
        // over a later one.
        let earlier_held = if is_confirmed || is_released || report.serial > share.serial {
            0
        } else {
            amount(&before.held, resource)
        };
        let Usage { hard, used, held, wanted } = &report.status;
        let held_at_most = [hard, used, held]
            .map(|amounts| amount(amounts, resource))
            .into_iter()
            .fold(hard_limit.max(earlier_held), i128::max);
        share.status.hard.insert(resource.clone(), Quantity(hard_limit));
        share.status.held.insert(resource.clone(), Quantity(held_at_most));
        share.status.used.extend(used.get_key_value(resource).map(|(resource, used)| (resource.clone(), *used)));
        share.status.wanted.extend(wanted.get_key_value(resource).map(|(resource, room)| (resource.clone(), *room)));
        // Estimate the size of the space's next object as the smallest increase in usage per pod seen so far.
        if rise(resource) > 0 && granularity.is_some() {
            let step = Quantity((rise(resource) / new_pods).max(1));
            share.step.entry(resource.clone()).and_modify(|old| *old = step.min(*old)).or_insert(step);
        }
    }
    share.step.retain(|resource, _| limits.iter().any(|limit| limit.resource == resource));
    Entry {
        holder,
        is_late: overdue_at(&share).is_some_and(|late| late <= now),
        has_grown: limits.iter().any(|limit| rise(limit.resource) > 0),
        share,
    }
}

fn divide_all<'a>(limits: &[Limit<'a>], entries: &[Entry]) -> Vec<(&'a String, Division)> {
    let division = |limit @ Limit { resource, .. }: &Limit<'a>| {
        let unit = limit.granularity.unwrap_or(Quantity::ONE.0);
        let default_step =
            entries.iter().filter_map(|entry| entry.share.step.get(*resource)).min().map_or(unit, |step| step.0);
        let demand = |Entry { holder, share, is_late, .. }: &Entry| Demand {
            is_late: *is_late,
            share: amount(&share.status.hard, resource),
            held: amount(&share.status.held, resource),
            used: amount(&share.status.used, resource),
            step: share.step.get(*resource).map_or(default_step, |step| step.0),
            refused: limit.asked(&share.status.wanted),
            asked: limit.asked(&holder.asked),
            // After a restore, `held` is a pessimistic guess until the cluster has reported. Treat the holder as
            // unreachable until then, or its share could grow into that guess, which other holders may be using.
            is_reachable: holder.is_reachable && (holder.report.is_some() || share.status.held == share.status.hard),
        };
        (*resource, divide(limit.quota, unit, &entries.iter().map(demand).collect::<Vec<_>>()))
    };
    limits.iter().map(division).collect()
}

/// Sorts the entries, lowest rank first. That is the order in which they get quota when it is scarce. The arguments of
/// `rank` are whether an entry is starved (see [`Division::is_starved`]), and whether its usage has just grown.
fn reorder(limits: &[Limit], entries: &mut Vec<Entry>, rank: impl Fn(bool, bool) -> u8) {
    let divisions = divide_all(limits, entries);
    let is_starved = |i: usize| divisions.iter().any(|(_, division)| division.is_starved[i]);
    let mut ranked: Vec<_> = entries.drain(..).enumerate().collect();
    ranked.sort_by_key(|(i, entry)| rank(is_starved(*i), entry.has_grown));
    entries.extend(ranked.into_iter().map(|(_, entry)| entry));
}

/// Works out the quota's next status. `is_edited` says that the quota's spec has changed since `old` was written.
pub(super) fn split(
    hard: &Amounts,
    old: &AccountQuotaStatus,
    holders: &[Holder],
    is_edited: bool,
    now: Time,
) -> AccountQuotaStatus {
    let limits = &hard.iter().map(Limit::new).collect::<Vec<_>>();
    let stored: BTreeMap<(&str, &Ref), (usize, &Share)> =
        old.namespaces.iter().enumerate().map(|(i, share)| ((&*share.namespace, &share.cluster), (i, share))).collect();
    let stored = |holder: &Holder| stored.get(&(&*holder.namespace, &holder.cluster)).copied();
    let mut entries: Vec<Entry> =
        holders.iter().map(|holder| observe(limits, stored(holder).map(|(_, share)| share), holder, now)).collect();
    entries.sort_by_key(|entry| stored(entry.holder).map_or(usize::MAX, |(position, _)| position));

    let (now, mut turn_ends_at, mut rests_at) = (now.trunc_subsecs(3), old.turn_ends_at, old.rests_at);
    let has_same_usage =
        |entry: &Entry| stored(entry.holder).is_some_and(|(_, old)| old.status.used == entry.share.status.used);
    if is_edited || entries.len() != old.namespaces.len() || !entries.iter().all(has_same_usage) {
        // The spec, the set of spaces or their usage has changed, so the turns start again. Spaces that have room keep
        // it for now, and those that have just filled their shares come next.
        reorder(limits, &mut entries, |is_starved, has_grown| u8::from(is_starved) * (2 - u8::from(has_grown)));
        turn_ends_at = turn_ends_at.into_iter().chain([now + FIRST_TURN]).min();
        rests_at = Some(now + TURNS_STOP_AFTER);
    } else if turn_ends_at.is_some_and(|end| end <= now) {
        reorder(limits, &mut entries, |is_starved, _| u8::from(!is_starved));
        turn_ends_at = Some(now + TURN).filter(|end| Some(*end) < rests_at);
    }
    let divisions = divide_all(limits, &entries);
    if !divisions.iter().any(|(_, division)| division.is_scarce) {
        (turn_ends_at, rests_at) = (None, None);
    } else if rests_at.is_none() {
        (turn_ends_at, rests_at) = (Some(now + FIRST_TURN), Some(now + TURNS_STOP_AFTER));
    }

    for (i, Entry { holder, share, .. }) in entries.iter_mut().enumerate() {
        for (resource, division) in &divisions {
            let new = Quantity(division.shares[i]);
            share.status.hard.insert((*resource).clone(), new);
            share.status.held.entry((*resource).clone()).and_modify(|held| *held = new.max(*held));
        }
        let stored_share = stored(holder).map(|(_, old)| old).filter(|old| old.serial == share.serial);
        let reported_serial = holder.report.as_ref().map_or(0, |report| report.serial);
        if is_edited
            || reported_serial > share.serial
            || stored_share.is_none_or(|old| old.status.hard != share.status.hard)
        {
            // Derive the serial from the current time. With a plain counter, a restored plane would reuse serials that
            // its clusters have already confirmed for other shares.
            share.serial = share.serial.max(reported_serial).saturating_add(1).max(now.timestamp_millis());
            if share.state == ShareState::Confirmed {
                share.state = ShareState::Moving;
            }
        }
    }
    // A share that is zero only because others' cuts are unconfirmed does not count as confirmed. Otherwise a new space
    // would open with no quota at all.
    let is_moving = entries.iter().any(|entry| entry.share.state == ShareState::Moving);
    for (i, Entry { share, .. }) in entries.iter_mut().enumerate() {
        let has_nothing = |resource: &String| amount(&share.status.hard, resource) == 0;
        if is_moving && divisions.iter().any(|(resource, division)| division.is_due_more[i] && has_nothing(resource)) {
            share.state = ShareState::Moving;
        }
    }
    let mut next = sums(hard, &entries);
    next.namespaces = entries.into_iter().map(|entry| entry.share).collect();
    AccountQuotaStatus { turn_ends_at, rests_at, ..next }
}

/// A status with only the usage totals: for the whole quota, and for each cluster.
fn sums(hard: &Amounts, entries: &[Entry]) -> AccountQuotaStatus {
    let (mut total, mut clusters) = (Usage::default(), BTreeMap::<&Ref, Usage>::new());
    total.used = hard.keys().map(|resource| (resource.clone(), Quantity(0))).collect();
    for Entry { holder, share: Share { status, .. }, .. } in entries {
        for sum in [&mut total, clusters.entry(&holder.cluster).or_default()] {
            for (sum, part) in
                [(&mut sum.hard, &status.hard), (&mut sum.used, &status.used), (&mut sum.held, &status.held)]
            {
                part.iter().for_each(|(resource, part)| sum.entry(resource.clone()).or_default().0 += part.0);
            }
            // Report the largest single request and not their sum. A parent plane may be able to meet one even if it
            // cannot meet them all.
            for resource in hard.keys() {
                let asked = amount(&holder.asked, resource) - amount(&status.used, resource);
                let room = asked.max(amount(&status.wanted, resource)).max(amount(&sum.wanted, resource));
                sum.wanted.extend((room > 0).then(|| (resource.clone(), Quantity(room))));
            }
        }
    }
    let clusters = clusters.into_iter().map(|(cluster, status)| ClusterUsage { cluster: cluster.clone(), status });
    AccountQuotaStatus {
        total: Usage { hard: hard.clone(), ..total },
        clusters: clusters.collect(),
        ..AccountQuotaStatus::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pods(count: i128) -> Amounts {
        [("pods".into(), Quantity(count * Quantity::ONE.0))].into()
    }

    #[test]
    fn after_a_restore_no_share_grows_until_every_cluster_has_reported() {
        let status = Usage { hard: pods(0), held: pods(8), ..Usage::default() };
        let share =
            |name: &str| Share { namespace: name.into(), serial: 1, status: status.clone(), ..Share::default() };
        let restored = AccountQuotaStatus { namespaces: vec![share("a"), share("b")], ..AccountQuotaStatus::default() };
        let holder = |name: &str, has: Option<i128>| Holder {
            namespace: name.into(),
            report: has.map(|has| QuotaReport {
                serial: 2,
                status: Usage { hard: pods(has), used: pods(has), ..Usage::default() },
            }),
            is_reachable: true,
            ..Holder::default()
        };
        let shares = |a, b| {
            let next = split(&pods(8), &restored, &[holder("a", a), holder("b", b)], false, Time::default());
            next.namespaces.iter().map(|share| amount(&share.status.hard, "pods") / Quantity::ONE.0).sum::<i128>()
        };
        assert_eq!([shares(None, None), shares(Some(2), None), shares(Some(2), Some(4))], [0, 0, 8]);
    }
}
