//! Tells the plans that take access away, which go first, from those that give it.

use berth_model::{Lane, Op, Plan, Priority, Write, kinds::*, well_known};

use crate::{Task, index::View};

/// How many of one plane's requests are worked on at once.
const LANE_WIDTH: usize = 8;

pub(crate) fn of(view: &View, task: &Task, plan: &Plan) -> Priority {
    let is_deleted = |key| view.last_seen::<AccessRequestSpec>(key).is_some_and(|request| request.meta.is_deleting());
    match task {
        // A foreign provider starts to revoke only after a write to the deleted request's status.
        Task::Request(key) if is_deleted(key) => Priority::Urgent,
        Task::Request(_) | Task::Grant(_) | Task::TenantNamespace(_)
            if plan.chains.iter().flatten().any(takes_away) =>
        {
            Priority::Urgent
        }
        // Each plane has its own lane, so that a frozen one delays no other.
        Task::Request(key) | Task::Grant(key) => {
            Priority::Queued(Lane { name: key.plane().to_string(), width: LANE_WIDTH })
        }
        Task::TenantNamespace(_) | Task::Policy(_) | Task::Approval(_) => Priority::Normal,
    }
}

fn takes_away(write: &Write) -> bool {
    match &write.op {
        Op::Delete(_) | Op::Withdraw(_) => true,
        Op::Patch(_, patch) => patch["metadata"]["annotations"][well_known::NARROWED].is_string(),
        _ => false,
    }
}
