//! Keeps a cluster still while a backup or a restore works on its volumes.
//!
//! Its containers are paused, and an empty volume tells the workers that this is no fault to repair. The mark is in
//! Docker, because the planes may be down, or be replaced meanwhile.

use std::collections::HashMap;

use berth_model::Explanation;
use bollard::{Docker, models::VolumeCreateRequest};
use chrono::{TimeDelta, Utc};

use super::engine::{self, CLUSTER_LABEL, unless_missing};

/// Label on a backup's mark: when it lapses, in seconds since 1970. So a backup that is killed leaves no cluster paused
/// for ever. A restore's mark has none, because half-written volumes must never be started.
const UNTIL_LABEL: &str = "dev.berth.held-until";
pub(super) const LONGEST_BACKUP: TimeDelta = TimeDelta::minutes(15);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holder {
    Backup,
    Restore,
}

/// The name of the volume that is the mark.
pub(super) fn name(identity: &str) -> String {
    format!("{}-hold", engine::name_of(identity))
}

/// The ids of the cluster's containers that are in this state.
async fn containers(docker: &Docker, identity: &str, state: &str) -> anyhow::Result<Vec<String>> {
    let mut all = engine::containers(docker, &engine::of_cluster(identity)).await?;
    all.retain(|container| container.state.as_ref().is_some_and(|own| own.to_string() == state));
    Ok(all.into_iter().filter_map(|container| container.id).collect())
}

/// Marks the cluster, in place of any earlier mark, and pauses its containers.
pub(super) async fn take(docker: &Docker, identity: &str, holder: Holder) -> anyhow::Result<()> {
    let mut labels = HashMap::from([(CLUSTER_LABEL.to_owned(), identity.to_owned())]);
    if holder == Holder::Backup {
        labels.insert(UNTIL_LABEL.into(), (Utc::now() + LONGEST_BACKUP).timestamp().to_string());
    }
    engine::remove_volume(docker, &name(identity)).await?;
    let mark = VolumeCreateRequest { name: Some(name(identity)), labels: Some(labels), ..Default::default() };
    docker.create_volume(mark).await?;
    for id in containers(docker, identity, "running").await? {
        docker.pause_container(&id).await?;
    }
    Ok(())
}

/// Lets the cluster go on.
pub(super) async fn release(docker: &Docker, identity: &str) -> anyhow::Result<()> {
    for id in containers(docker, identity, "paused").await? {
        docker.unpause_container(&id).await?;
    }
    Ok(engine::remove_volume(docker, &name(identity)).await?)
}

/// Who holds the cluster. A mark that has lapsed is released.
pub(super) async fn holder(docker: &Docker, identity: &str) -> anyhow::Result<Option<Holder>> {
    let Some(mark) = unless_missing(docker.inspect_volume(&name(identity)).await)? else { return Ok(None) };
    match mark.labels.get(UNTIL_LABEL).map(|until| until.parse::<i64>().unwrap_or_default()) {
        None => Ok(Some(Holder::Restore)),
        Some(until) if Utc::now().timestamp() < until => Ok(Some(Holder::Backup)),
        Some(_) => release(docker, identity).await.map(|()| None),
    }
}

/// Whether a backup has held the cluster still until now.
pub(super) async fn is_still(docker: &Docker, identity: &str) -> anyhow::Result<bool> {
    let is_marked = holder(docker, identity).await? == Some(Holder::Backup);
    Ok(is_marked && containers(docker, identity, "running").await?.is_empty())
}

/// Why a worker must leave the cluster alone; `None` if it need not.
pub(super) async fn cause(docker: &Docker, identity: &str) -> anyhow::Result<Option<Explanation>> {
    Ok(holder(docker, identity).await?.map(|holder| match holder {
        Holder::Backup => {
            format!("it is paused while `berth backup` reads it, for {} minutes at most", LONGEST_BACKUP.num_minutes())
                .into()
        }
        Holder::Restore => {
            Explanation::new("`berth restore` is putting its data back", "If that has ended, run it again")
        }
    }))
}
