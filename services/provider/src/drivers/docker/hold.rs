//! Keeps a cluster paused while a backup, a snapshot or a restore works on its volumes. This is called a *hold*.
//!
//! The cluster's containers are paused, and an empty *marker* volume tells the workers that this is deliberate, so that
//! they do not repair the cluster. The marker is stored in Docker because the planes may be down, or be replaced by a
//! restore in the meantime.

use std::collections::HashMap;

use berth_model::Explanation;
use bollard::{Docker, models::VolumeCreateRequest};
use chrono::{TimeDelta, Utc};

use super::engine::{self, CLUSTER_LABEL, unless_missing};

/// Label on the marker volume of a [`Hold::Pause`]: when the hold expires, in seconds since 1970.
const UNTIL_LABEL: &str = "dev.berth.held-until";
pub(super) const LONGEST_PAUSE: TimeDelta = TimeDelta::minutes(15);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hold {
    /// The cluster's data is intact. This hold expires, so that a command that is killed does not leave the cluster
    /// paused for ever.
    Pause,
    /// A restore is replacing the data. This hold never expires, because a cluster must not start from half-written
    /// volumes.
    Refill,
}

impl Hold {
    pub const ALL: [Self; 2] = [Self::Pause, Self::Refill];

    /// The name of this hold's marker volume.
    pub fn mark(self, identity: &str) -> String {
        format!("{}-{}", engine::name_of(identity), if self == Self::Pause { "pause" } else { "refill" })
    }
}

/// The ids of the cluster's containers that are in this state.
async fn containers(docker: &Docker, identity: &str, state: &str) -> anyhow::Result<Vec<String>> {
    let mut all = engine::containers(docker, &engine::of_cluster(identity)).await?;
    all.retain(|container| container.state.as_ref().is_some_and(|own| own.to_string() == state));
    Ok(all.into_iter().filter_map(|container| container.id).collect())
}

/// Creates the marker volume, and pauses the cluster's containers.
pub(super) async fn take(docker: &Docker, identity: &str, hold: Hold) -> anyhow::Result<()> {
    let mut labels = HashMap::from([(CLUSTER_LABEL.to_owned(), identity.to_owned())]);
    if hold == Hold::Pause {
        labels.insert(UNTIL_LABEL.into(), (Utc::now() + LONGEST_PAUSE).timestamp().to_string());
        // Remove any earlier marker. Docker cannot change a volume's labels, so it would keep its old expiry.
        engine::remove_volume(docker, &hold.mark(identity)).await?;
    }
    let marker = VolumeCreateRequest { name: Some(hold.mark(identity)), labels: Some(labels), ..Default::default() };
    docker.create_volume(marker).await?;
    for id in containers(docker, identity, "running").await? {
        docker.pause_container(&id).await?;
    }
    Ok(())
}

/// Unpauses the cluster's containers, and removes its marker volumes.
pub(super) async fn release(docker: &Docker, identity: &str) -> anyhow::Result<()> {
    for id in containers(docker, identity, "paused").await? {
        docker.unpause_container(&id).await?;
    }
    for hold in Hold::ALL {
        engine::remove_volume(docker, &hold.mark(identity)).await?;
    }
    Ok(())
}

/// The cluster's current hold, if it has one. A pause that has expired is released first.
pub(super) async fn current(docker: &Docker, identity: &str) -> anyhow::Result<Option<Hold>> {
    let find = async |hold: Hold| unless_missing(docker.inspect_volume(&hold.mark(identity)).await);
    if find(Hold::Refill).await?.is_some() {
        return Ok(Some(Hold::Refill));
    }
    let Some(marker) = find(Hold::Pause).await? else { return Ok(None) };
    match marker.labels.get(UNTIL_LABEL).and_then(|until| until.parse::<i64>().ok()) {
        Some(until) if Utc::now().timestamp() < until => Ok(Some(Hold::Pause)),
        _ => release(docker, identity).await.map(|()| None),
    }
}

/// Whether the pause is still in force: it has not expired, and none of the cluster's containers is running.
pub(super) async fn is_still_paused(docker: &Docker, identity: &str) -> anyhow::Result<bool> {
    let is_marked = current(docker, identity).await? == Some(Hold::Pause);
    Ok(is_marked && containers(docker, identity, "running").await?.is_empty())
}

/// The status message that says why a worker must not start or repair the cluster now; `None` if it has no hold.
pub(super) async fn wait_reason(docker: &Docker, identity: &str) -> anyhow::Result<Option<Explanation>> {
    Ok(current(docker, identity).await?.map(|hold| match hold {
        Hold::Pause => {
            format!("it is paused for a backup or a restore, for {} minutes at most", LONGEST_PAUSE.num_minutes())
                .into()
        }
        Hold::Refill => crate::drivers::saved::being_restored(),
    }))
}
