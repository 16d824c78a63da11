//! Sets each plan's priority, so that revoking access never waits behind granting it.

use berth_model::{Lane, Op, Plan, Priority, Write, kinds::*, well_known};

use crate::{Task, index::View};

/// How many of one plane's tasks run at once. The others wait in that plane's work queue (its [`Lane`]).
const LANE_WIDTH: usize = 8;

pub(crate) fn of(view: &View, task: &Task, plan: &Plan) -> Priority {
    let is_deleted = |key| view.last_seen::<AccessRequestSpec>(key).is_some_and(|request| request.meta.is_deleting());
    match task {
        // A deleted request is urgent even if its plan only writes the status, because a foreign provider does not
        // start to revoke until that write is made.
        Task::Request(key) if is_deleted(key) => Priority::Urgent,
        Task::Request(_) | Task::Grant(_) | Task::TenantNamespace(_)
            if plan.chains.iter().flatten().any(revokes_access) =>
        {
            Priority::Urgent
        }
        // Each plane has its own work queue, so that an unresponsive plane delays no other.
        Task::Request(key) | Task::Grant(key) => {
            Priority::Queued(Lane { name: key.plane().to_string(), width: LANE_WIDTH })
        }
        _ => Priority::Normal,
    }
}

fn revokes_access(write: &Write) -> bool {
    match &write.op {
        Op::Delete(_) | Op::Withdraw(_) => true,
        Op::Patch(_, patch) => patch["metadata"]["annotations"][well_known::NARROWED].is_string(),
        _ => false,
    }
}
