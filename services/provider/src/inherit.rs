//! Takes over a dead worker's clusters. A worker does not cache other workers' clusters, so it reads them from the dead
//! worker's inbox on the bus.

use std::time::Duration;

use berth_model::{DnsLabel, Write, routing::Inbox};
use futures::{StreamExt, stream};

use crate::worker::Worker;

const IN_FLIGHT: usize = 16;
const RETRY: Duration = Duration::from_millis(500);
/// How soon to check the dead worker's remaining clusters again. One may have been assigned to it just before it died.
/// Another may have no live worker that can host it, until an admin edits it.
const RECHECK: Duration = Duration::from_secs(5);

impl Worker {
    /// Claims those of the dead worker's clusters for which this worker is the preferred one. Returns how long to wait
    /// before checking again.
    pub(crate) async fn inherit_from(&self, dead: DnsLabel) -> Option<Duration> {
        let inbox = Inbox { group: self.me.group.clone(), worker: Some(dead.clone()) };
        let clusters = match self.bus.clusters_in(&inbox).await {
            Ok(clusters) => clusters,
            Err(error) => {
                tracing::warn!("cannot read the clusters of worker {dead}: {error:#}");
                return Some(RETRY);
            }
        };
        // Each claim is decided just before it is written, in case the dead worker has come back meanwhile.
        let claims = stream::iter(clusters).map(async |cluster| {
            let claim: Option<Write> = self.controller.read(|view| self.me.inherit(view, &cluster));
            self.controller.write(claim).await.is_ok()
        });
        let outcomes: Vec<bool> = claims.buffer_unordered(IN_FLIGHT).collect().await;
        Some(if outcomes.contains(&false) { RETRY } else { RECHECK })
    }
}
