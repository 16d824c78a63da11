//! What an admin may choose about a restore.

/// The flags of `berth restore`.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Discards the events that are queued on the bus. Otherwise they are applied to the restored planes.
    pub drop_events: bool,
    /// Restores even if the backup is another installation's, and this one has clusters.
    pub replace: bool,
    /// Also overwrites the data of clusters that still have theirs. What was written to them since the backup is lost.
    pub replace_clusters: bool,
}
