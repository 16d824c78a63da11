//! Tells the plans that may take a member's access away, which go first, from the others.

use berth_model::Plan;
use berth_model::{Kind, Lane, Op, Priority, Write, kinds::*};

use crate::index::View;

/// How many tasks write at once. It is the runtime's limit on calls to one plane, so tasks wait in the lane, where a
/// removal can overtake them, and not in the writer.
const LANE_WIDTH: usize = 64;

pub(crate) fn of(view: &View, plan: &Plan) -> Priority {
    if plan.chains.iter().flatten().any(|write| may_take_away(view, write)) {
        Priority::Urgent
    } else if plan.job.is_some() {
        // Rendering a chart can take long, and would hold up the lane.
        Priority::Normal
    } else {
        Priority::Queued(Lane { name: "platform".into(), width: LANE_WIDTH })
    }
}

/// Whether a write changes the bindings that a space's members already have, or has their tokens replaced.
fn may_take_away(view: &View, write: &Write) -> bool {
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
