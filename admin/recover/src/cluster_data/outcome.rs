//! Reports what a restore has done about the clusters' data, once they run again.

use std::time::Duration;

use anyhow::ensure;
use berth_install::StateFolder;
use berth_kube::Api;
use berth_model::{DnsLabel, kinds::*};
use berth_terminal::{done, failed, waiting};
use tokio::time::{Instant, sleep, timeout_at};

use crate::objects;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Outcome {
    pub(super) restored: Vec<Cluster>,
    /// The clusters whose data is neither on this host nor in the backup, each with a description of what is missing.
    pub(super) lost: Vec<(Cluster, String)>,
    /// The clusters whose data is in the backup and could not be put back, each with the error.
    pub(super) failed: Vec<String>,
}

impl Outcome {
    /// Prints the outcome for each cluster. This needs no running Berth, so call it even if Berth has not started.
    pub fn report(&self) {
        for (cluster, cause) in &self.lost {
            let key = &cluster.key;
            failed(format!(
                "{key} has lost its data: {cause}, and the backup does not have it. It is made again without"
            ));
        }
        for cluster in &self.restored {
            done(format!("{} has its data back. Its users need new kubeconfigs", cluster.key));
        }
        self.failed.iter().for_each(|error| failed(format!("cannot put back the data of {error}")));
    }

    /// Waits until the clusters serve and their grants work. Fails if saved data was not put back.
    pub async fn finish(self, state: &StateFolder) -> anyhow::Result<()> {
        let (deadline, mut platform) = (Instant::now() + START_TIMEOUT, None);
        let has_workers = state.read_settings()?.is_none_or(|settings| settings.workers > 0);
        for cluster in self.restored.iter().chain(self.lost.iter().map(|(cluster, _)| cluster)).filter(|_| has_workers)
        {
            let settles = async {
                loop {
                    match &platform {
                        Some(api) if is_settled(api, cluster).await.unwrap_or_default() => break,
                        Some(_) => {}
                        None => platform = state.admin(&DnsLabel::platform(), None).await.ok(),
                    }
                    sleep(POLL).await;
                }
            };
            if timeout_at(deadline, settles).await.is_err() {
                waiting(format!("{} is not ready yet; its status says why", cluster.key));
            }
        }
        ensure!(
            self.failed.is_empty(),
            "the planes are restored, and the data of {} clusters is not. Mend the cause, and restore again",
            self.failed.len()
        );
        Ok(())
    }
}

/// Whether there is nothing more to wait for: the cluster and its grants work, or have failed or gone.
async fn is_settled(platform: &Api, cluster: &Cluster) -> anyhow::Result<bool> {
    let Some(current) = objects::get::<ClusterSpec>(platform, &cluster.key).await? else { return Ok(true) };
    if current.meta.is_deleting() || current.meta.is_ignored() || current.status.phase == cluster_phase::ERROR {
        return Ok(true);
    }
    let accesses = objects::list::<AccessSpec>(platform, cluster.key.namespace()).await?;
    let is_awaited = |access: &Access| access.spec.cluster_uid == current.meta.uid && access.status.is_reconciling();
    Ok(current.is_already_used() || current.status.is_ready() && !accesses.iter().any(is_awaited))
}
