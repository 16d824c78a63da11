//! Deletes a request whose client, the lease's holder, has stopped renewing its lease, as happens when `berth run` is
//! killed.
//!
//! A holder cannot renew while Berth is down, so a request is not deleted as soon as its lease expires. The scheduler
//! first records the expiry in an annotation on the request, which proves that the plane accepts writes. It then waits
//! a grace period for a renewal.

use berth_model::{Plan, Time, duration, kinds::ClusterRequest, well_known};
use chrono::TimeDelta;
use serde_json::json;

/// How long a holder still has to renew its lease after the scheduler has recorded the expiry.
const GRACE: TimeDelta = TimeDelta::seconds(20);
/// If the scheduler gets to a lapsed lease more than this long after the grace period has ended, Berth was probably
/// down, and the holder could not renew. The grace period then starts again.
const MAX_LATENESS: TimeDelta = TimeDelta::seconds(10);

/// The lease annotation's text, and when the lease expires.
fn lease(request: &ClusterRequest) -> Option<(&str, Time)> {
    let text = request.meta.annotation(well_known::LEASE)?;
    Some((text, request.meta.creation_timestamp.checked_add_signed(duration::parse(text).ok()?)?))
}

/// When the request is deleted unless its lease is renewed; `None` if it has none.
pub(crate) fn end(request: &ClusterRequest) -> Option<Time> {
    lease(request).map(|(_, end)| end + GRACE)
}

/// The next write for an expired lease, or else when to check the lease again.
pub(crate) fn plan(request: &ClusterRequest, now: Time) -> Plan {
    let Some((text, end)) = lease(request) else { return Plan::idle() };
    let note = request.meta.annotation(well_known::LEASE_LAPSED).and_then(|note| note.split_once(' '));
    let recorded_at = note.filter(|(lapsed, _)| *lapsed == text).and_then(|(_, time)| time.parse::<Time>().ok());
    match recorded_at.and_then(|recorded_at| recorded_at.checked_add_signed(GRACE)) {
        _ if now < end => Plan::idle().recheck_at(end),
        Some(due) if now < due => Plan::idle().recheck_at(due),
        Some(due) if now - due < MAX_LATENESS => {
            Plan::of([request.delete().audited("expired", "its lease was not renewed")])
        }
        _ => Plan::of([request.patch(
            json!({"metadata": {"annotations": {well_known::LEASE_LAPSED: format!("{text} {}", now.to_rfc3339())}}}),
        )]),
    }
}

#[cfg(test)]
mod tests {
    use berth_model::{Key, Kind, Object, Op};

    use super::*;

    #[test]
    fn a_holder_gets_its_grace_after_every_outage() {
        let mut request: ClusterRequest =
            Object::local(Key::platform(Kind::ClusterRequest, "a", "b").unwrap(), Default::default());
        let step = |request: &mut ClusterRequest, second: i64| match plan(
            request,
            Time::default() + TimeDelta::seconds(second),
        )
        .chains
        .concat()
        .pop()
        .map(|write| write.op)
        {
            Some(Op::Patch(_, patch)) => {
                let note = patch["metadata"]["annotations"][well_known::LEASE_LAPSED].as_str().unwrap();
                request.meta.annotations.insert(well_known::LEASE_LAPSED.into(), note.into());
                "notes"
            }
            Some(_) => "deletes",
            None => "waits",
        };
        request.meta.annotations.insert(well_known::LEASE.into(), "100s".into());
        assert_eq!(
            [99, 100, 119, 5000, 5019].map(|second| step(&mut request, second)),
            ["waits", "notes", "waits", "notes", "waits"]
        );
        assert_eq!(step(&mut request, 5020), "deletes");
        request.meta.annotations.insert(well_known::LEASE.into(), "5021s".into());
        assert_eq!([5020, 5021].map(|second| step(&mut request, second)), ["waits", "notes"]);
    }
}
