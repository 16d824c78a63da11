//! Reconciles one Account: which spaces count against its limits, and whether its members' rights are in force in all
//! of them.

use berth_model::{Key, Known, Op, Plan, Readiness, Reason, Time, Write, kinds::*};
use chrono::TimeDelta;

use crate::{
    blocker::Blocker,
    index::{Term, View},
    placement, replication, space,
};

/// How long a reservation for a space counts against the limits before the space exists. The views service creates the
/// namespace just after reserving, with a timeout of 15 s, so if the namespace is still missing after this long, the
/// creation has failed.
const RESERVATION_LIFE: TimeDelta = TimeDelta::seconds(20);

/// Works out the Account's `status.namespaces`: the spaces that count against its limits, each with its cluster.
///
/// Returns that list, the live reads that must succeed before it is stored, and when the next reservation expires.
/// Without those reads, a stale cache could drop the entry of a space that exists, and let the account exceed its
/// limit.
fn reconcile_placements(
    view: &View,
    account: &Account,
    spaces: &[&Space],
) -> Known<(Vec<SpaceReservation>, Vec<Write>, Option<Time>)> {
    let (mut placements, mut confirmations, mut expiries) = (Vec::new(), Vec::new(), Vec::new());
    for placed in &account.status.detail.namespaces {
        let Some(key) = SpaceSpec::key(&placed.name) else { continue };
        let expires_at = placed.pending_since.map(|since| since + RESERVATION_LIFE).filter(|expiry| *expiry > view.now);
        match (view.get::<SpaceSpec>(&key)?, expires_at) {
            (Some(space), _) if space.belongs_to(account) => {
                let cluster = space.cluster().unwrap_or(placed.cluster.clone());
                placements.push(SpaceReservation { name: placed.name.clone(), cluster, pending_since: None });
            }
            (_, Some(expiry)) => {
                placements.push(placed.clone());
                expiries.push(expiry);
            }
            (Some(other), None) => confirmations.push(other.confirm()),
            (None, None) => confirmations.push(Write::new(&key, Op::ConfirmGone(None))),
        }
    }
    let needs_place = |space: &&&Space| {
        account.reservation(space.key.name()).is_none() && !space.meta.is_deleting() && space.request().is_none()
    };
    for space in spaces.iter().filter(needs_place) {
        if let Ok(cluster) = placement::choose_cluster(view, &account.spec, &placements, space) {
            confirmations.push(space.confirm());
            placements.push(SpaceReservation { name: space.key.name().into(), cluster, pending_since: None });
        }
    }
    Ok((placements, confirmations, expiries.into_iter().min()))
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(account) = view.get::<AccountSpec>(key)? else { return Ok(Plan::idle()) };
    let spaces = view.find::<SpaceSpec>(Term::SpacesOf(key.name().into())).map(|space| &**space);
    let spaces: Vec<&Space> = spaces.filter(|space| space.belongs_to(account)).collect();
    let (namespaces, confirmations, recheck) = reconcile_placements(view, account, &spaces)?;

    let (mut blockers, mut are_bindings_current) = (replication::blockers(view, account)?, true);
    for entry in account.spec.space.template_instances.iter().filter(|entry| !entry.spec.template.is_empty()) {
        let template = entry.spec.template_key().map(|key| view.spec_of::<TemplateSpec>(&key)).transpose()?.flatten();
        let message =
            format!("its mandatory Template {:?} does not exist, so it gets no new space", entry.spec.template);
        blockers.extend(template.is_none().then(|| Blocker::stalled(Reason::TemplateNotFound, message)));
    }
    for space in spaces.iter().filter(|space| space.status.detail.is_open && !space.meta.is_deleting()) {
        are_bindings_current &= space::reconcile_member_binding(view, space, Some(account))?.is_none();
        blockers.extend(
            space::blocker(view, space, account)?.map(|blocker| blocker.about(format!("space {}", space.key.name()))),
        );
    }
    let mut detail = AccountStatus { namespaces, ..account.status.detail.clone() };
    let members: Vec<String> =
        account.spec.subjects.iter().map(|member| format!("{}/{}", member.kind, member.principal())).collect();
    let member_was_removed = detail.members.iter().any(|old| !members.contains(old));
    // Incrementing `removals` makes the access-granter replace the tokens in this account's spaces. Do that only after
    // the RoleBindings are updated, or the member who was removed could still read the new tokens from their Secrets.
    if are_bindings_current || !member_was_removed {
        (detail.members, detail.removals) = (members, detail.removals + u32::from(member_was_removed));
    }

    let more_pending = match blockers.len() {
        0 | 1 => String::new(),
        count => format!(" ({} more are pending)", count - 1),
    };
    let status = match (account.spec.check(), Blocker::worst(blockers)) {
        (Err(error), _) => {
            Readiness::stalled("Invalid", Reason::InvalidAccount, format!("{error}. It gets no new space"))
        }
        (_, Some(blocker)) => {
            Blocker { message: format!("{}{more_pending}", blocker.message).into(), ..blocker }.in_phase("Pending")
        }
        _ if !are_bindings_current => Readiness::reconciling(
            "Pending",
            Reason::Binding,
            "its members' rights in the platform plane are being changed",
        ),
        _ => Readiness::ready("Active", Reason::InForce, "its settings are in force in all its spaces"),
    };
    let change = membership_change(&account.status.detail.members, &detail.members);
    let report = account
        .update_status(&status, detail, view.now)
        .map(|write| if change.is_empty() { write } else { write.audited("membership", change) });
    Ok(Plan::of(report.into_iter().flat_map(|report| confirmations.clone().into_iter().chain([report])))
        .recheck_at(recheck))
}

/// Who has joined and who has left, for the audit log.
fn membership_change(old: &[String], new: &[String]) -> String {
    let joined = new.iter().filter(|member| !old.contains(member)).map(|member| format!("{member} has joined"));
    let left = old.iter().filter(|member| !new.contains(member)).map(|member| format!("{member} has left"));
    joined.chain(left).collect::<Vec<_>>().join("; ")
}
