//! One Account: which spaces count against its limits, and whether its members' rights are in force everywhere.

use berth_model::{Key, Kind, Known, Op, Plan, Time, Verdict, Write, kinds::*, seating};
use chrono::TimeDelta;

use crate::{Steps, Term, View, child, delivery::Lag, space};

/// Views makes a space just after it has reserved its seat, and gives the call 15 s.
const RESERVATION_LIFE: TimeDelta = TimeDelta::seconds(20);

/// Finds a cluster for a space that views has not seated, as when an admin has labelled a namespace.
pub(crate) fn admit(
    view: &View,
    account: &AccountSpec,
    seats: &[Seat],
    space: &Space,
) -> Result<Ref, seating::Refusal> {
    let wanted = space.cluster();
    // One that is in use counts, whatever the limits.
    if let Some(cluster) = wanted.clone().filter(|_| space.status.detail.is_open) {
        return Ok(cluster);
    }
    let clusters = view.find::<ClusterSpec>(Term::All(Kind::Cluster)).map(|cluster| &**cluster);
    let load = |cluster: &Ref| cluster.cluster().map_or(0, |key| view.count(Term::SpacesOn(key)));
    seating::choose((space.account(), account), seats, clusters, wanted.as_ref(), load)
        .map(|cluster| (&cluster.key).into())
}

/// The seats as they should be, with the live reads that must show the dropped ones' spaces gone.
fn square(view: &View, account: &Account, spaces: &[&Space]) -> Known<(Vec<Seat>, Vec<Write>, Option<Time>)> {
    let (mut seats, mut proofs, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    for seat in &account.status.detail.namespaces {
        let Some(key) = SpaceSpec::key(&seat.name) else { continue };
        let runs_out = seat.pending_since.map(|since| since + RESERVATION_LIFE).filter(|end| *end > view.now);
        match (view.get::<SpaceSpec>(&key)?, runs_out) {
            (Some(space), _) if space.belongs_to(account) => {
                let cluster = space.cluster().unwrap_or(seat.cluster.clone());
                seats.push(Seat { name: seat.name.clone(), cluster, pending_since: None });
            }
            (_, Some(end)) => {
                seats.push(seat.clone());
                ends.push(end);
            }
            (Some(other), None) => proofs.push(other.confirm()),
            (None, None) => proofs.push(Write::new(&key, Op::ConfirmGone(None))),
        }
    }
    for space in spaces.iter().filter(|space| account.seat(space.key.name()).is_none() && !space.meta.is_deleting()) {
        if let Ok(cluster) = admit(view, &account.spec, &seats, space) {
            proofs.push(space.confirm());
            seats.push(Seat { name: space.key.name().into(), cluster, pending_since: None });
        }
    }
    Ok((seats, proofs, ends.into_iter().min()))
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Steps> {
    let Some(account) = view.get::<AccountSpec>(key)? else { return Ok(Plan::idle()) };
    let spaces = view.find::<SpaceSpec>(Term::SpacesOf(key.name().into())).map(|space| &**space);
    let spaces: Vec<&Space> = spaces.filter(|space| space.belongs_to(account)).collect();
    let (namespaces, proofs, recheck) = square(view, account, &spaces)?;

    let (mut lags, mut is_bound) = (child::lags(view, account)?, true);
    for entry in account.spec.space.template_instances.iter().filter(|entry| !entry.spec.template.is_empty()) {
        let template = entry.spec.template_key().map(|key| view.spec_of::<TemplateSpec>(&key)).transpose()?.flatten();
        let message =
            format!("its mandatory Template {:?} does not exist, so it gets no new space", entry.spec.template);
        lags.extend(template.is_none().then(|| Lag::stalled("TemplateNotFound", message)));
    }
    for space in spaces.iter().filter(|space| space.status.detail.is_open && !space.meta.is_deleting()) {
        is_bound &= space::bind(view, space, Some(account))?.is_none();
        lags.extend(space::lag(view, space, account)?.map(|lag| lag.about(format!("space {}", space.key.name()))));
    }
    let mut holdings = Holdings { namespaces, ..account.status.detail.clone() };
    let members: Vec<String> =
        account.spec.subjects.iter().map(|member| format!("{}/{}", member.kind, member.principal())).collect();
    let has_lost_one = holdings.members.iter().any(|old| !members.contains(old));
    // Tokens are issued anew only when whoever was removed can no longer read them.
    if is_bound || !has_lost_one {
        (holdings.members, holdings.removals) = (members, holdings.removals + u32::from(has_lost_one));
    }

    let others = match lags.len() {
        0 | 1 => String::new(),
        count => format!(" ({} more are pending)", count - 1),
    };
    let verdict = match (account.spec.check(), Lag::worst(lags)) {
        (Err(fault), _) => Verdict::stalled("Invalid", "InvalidAccount", format!("{fault}. It gets no new space")),
        (_, Some(lag)) => Lag { message: lag.message.clone() + &others, ..lag }.verdict("Pending"),
        _ if !is_bound => {
            Verdict::working("Pending", "Binding", "its members' rights in the platform plane are being changed")
        }
        _ => Verdict::ready("Active", "InForce", "its settings are in force in all its spaces"),
    };
    let report = account.report(&verdict, holdings, view.now);
    Ok(Plan::of(report.into_iter().flat_map(|report| proofs.clone().into_iter().chain([report]))).recheck_at(recheck))
}
