//! Priorities, which decide when a plan may start. They ensure that revoking access never waits behind granting it.

/// How a plan competes with its service's other work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Priority {
    /// The plan revokes or reduces access, and starts at once. Its writes, including those of its job, have separate
    /// concurrency limits and back-offs, both in the service and in the plane's watcher.
    Urgent,
    /// The plan starts at once. Its writes share their concurrency limits with the service's other non-urgent writes.
    Normal,
    /// The plan waits in a [`Lane`], and starts in order of arrival. This is for work that comes in bursts, such as
    /// grants.
    ///
    /// A waiting task's plan is discarded. The task is planned again when its turn comes, and whenever something that
    /// it read changes, so it leaves the queue as soon as it has something urgent to do.
    Queued(Lane),
}

/// A first-in, first-out work queue with a concurrency limit. Urgent work does not count against that limit, so urgent
/// and queued work cannot starve each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    /// What its tasks share, such as a plane or a cluster. A slow lane delays no other.
    pub name: String,
    /// The concurrency limit: how many of its tasks run at once. Grants that saturate an API server slow down
    /// revocations too, so the limit should be no higher than it takes to keep the server busy.
    pub width: usize,
}
