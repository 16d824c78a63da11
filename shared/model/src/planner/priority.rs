//! When a plan may start. Taking access away never waits behind giving it.

/// How a plan competes with its service's other work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Priority {
    /// It takes access away. It starts at once, and its writes and those of its job have concurrency limits and
    /// back-offs of their own, in the service and in the plane's watcher.
    Urgent,
    /// It starts at once, and its writes queue with the service's others.
    Normal,
    /// It starts when the lane has room, in order of arrival. This is for work that comes in bursts, such as grants.
    ///
    /// A task keeps no plan while it waits. It is planned again when its turn comes, and whenever what it read changes,
    /// so it leaves the queue as soon as it has something urgent to do.
    Queued(Lane),
}

/// A queue of tasks. Urgent work takes no room in it, so neither can starve the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    /// What its tasks share, such as a plane or a cluster. A slow lane delays no other.
    pub name: String,
    /// How many of its tasks run at once. An API server is as slow for a revocation as for the grants that saturate it,
    /// so a lane should be no wider than it takes to keep the server busy.
    pub width: usize,
}
