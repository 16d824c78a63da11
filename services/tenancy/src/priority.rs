//! Sets each plan's priority, so that removing a member's access never waits behind other work.

use berth_model::Plan;
use berth_model::{Kind, Lane, Op, Priority, Write, kinds::*};

use crate::index::View;

/// How many tasks that are not urgent run at once. It equals the runtime's limit on concurrent calls to one plane, so
/// that the rest wait in the [`Lane`] and not in the runtime's writer. A task in the lane is planned again when its
/// inputs change, and leaves at once if it has become urgent.
const LANE_WIDTH: usize = 64;

pub(crate) fn of(view: &View, plan: &Plan) -> Priority {
    if plan.chains.iter().flatten().any(|write| may_revoke_access(view, write)) {
        Priority::Urgent
    } else {
        Priority::Queued(Lane { name: "platform".into(), width: LANE_WIDTH })
    }
}

/// Whether a write changes the bindings that a space's members already have, or makes the access-granter replace their
/// tokens.
fn may_revoke_access(view: &View, write: &Write) -> bool {
    match (write.key.kind(), &write.op) {
        (Kind::RoleBinding, Op::Patch(..) | Op::Delete(_)) => true,
        (Kind::Delivery, Op::Patch(..) | Op::Delete(_)) => {
            view.last_seen::<DeliverySpec>(&write.key).is_some_and(|delivery| delivery.has_bound_members())
        }
        (Kind::Account, Op::Status(_, status)) => view
            .last_seen::<AccountSpec>(&write.key)
            .is_some_and(|account| status["removals"].as_u64() > Some(account.status.detail.removals.into())),
        _ => false,
    }
}
