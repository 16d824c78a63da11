//! Finds unmanaged clusters: real clusters that no Cluster object refers to. A restore leaves one for each cluster
//! that was made after the backup.
//!
//! On the command line one is `stray/NAME`, and `berth get orphans` lists it with the kind `StrayCluster`.

use anyhow::Context as _;
use berth_install::{StateFolder, compose::Project};
use berth_kube::{Api, ObjectExt, Resource};
use berth_model::{DnsLabel, Kind, kinds::ProviderConfigSpec, well_known};
use berth_provider::drivers::Found;
use serde::Serialize;
use serde_json::Value;

use crate::objects;

/// The unmanaged clusters, in the shape of Kubernetes objects, so that they can be printed beside real ones.
pub async fn list(state: &StateFolder) -> anyhow::Result<Vec<Value>> {
    let platform = state.admin(&DnsLabel::platform(), None).await?;
    find(state, &platform).await?.iter().map(|cluster| Ok(serde_json::to_value(Item::of(cluster))?)).collect()
}

/// The unmanaged cluster with this identity.
pub(crate) async fn get(state: &StateFolder, platform: &Api, identity: &str) -> anyhow::Result<Found> {
    let found = find(state, platform).await?.into_iter().find(|cluster| cluster.identity == identity);
    found.with_context(|| format!("there is no stray cluster named {identity}. `berth get orphans` lists them"))
}

async fn find(state: &StateFolder, platform: &Api) -> anyhow::Result<Vec<Found>> {
    let mut found = real_clusters(state, platform).await?;
    // Only the metadata is read, so that a Cluster whose spec does not parse still counts as its cluster's owner.
    let objects = platform.list(&Resource::from(Kind::Cluster).within("")).await?;
    let is_managed = |identity: &str| objects.iter().any(|own| own.annotation(well_known::IDENTITY) == Some(identity));
    found.retain(|cluster| !is_managed(&cluster.identity));
    if !found.is_empty() {
        // A cluster that was deleted normally between the two reads above would look unmanaged. Its Cluster object
        // goes only after the real cluster, so looking at the real ones again rules that out.
        let later = real_clusters(state, platform).await?;
        found.retain(|cluster| later.iter().any(|later| later.identity == cluster.identity));
    }
    Ok(found)
}

/// Every cluster that this installation's workers have made and not removed.
async fn real_clusters(state: &StateFolder, platform: &Api) -> anyhow::Result<Vec<Found>> {
    let mut found = [Found::local(&state.path), Found::recorded(&state.path)].concat();
    let containers = async {
        let network = Project::of(state).await?.map(|project| project.clusters_network());
        Found::containers(&state.path, network.as_deref()).await
    };
    match containers.await {
        Ok(containers) => found.extend(containers),
        // Most hosts that do not use the docker driver have no Docker either, and need no warning about it.
        Err(error) => {
            let configs = objects::list_valid::<ProviderConfigSpec>(platform).await?;
            if configs.iter().any(|config| config.spec.docker.is_some()) {
                berth_terminal::waiting(format!("unmanaged clusters in Docker are not listed: {error:#}"));
            }
        }
    }
    Ok(found)
}

/// A `StrayCluster`. No plane stores that kind.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item<'a> {
    api_version: String,
    kind: &'static str,
    metadata: ItemMeta<'a>,
    spec: ItemSpec<'a>,
    status: ItemStatus,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ItemMeta<'a> {
    name: &'a str,
    creation_timestamp: Option<String>,
}

#[derive(Serialize)]
struct ItemSpec<'a> {
    driver: &'static str,
    cluster: Option<&'a str>,
    profile: Option<&'a str>,
}

#[derive(Serialize)]
struct ItemStatus {
    phase: &'static str,
    conditions: [ItemCondition; 1],
}

#[derive(Serialize)]
struct ItemCondition {
    r#type: &'static str,
    status: &'static str,
    reason: &'static str,
    message: String,
}

impl<'a> Item<'a> {
    fn of(cluster: &'a Found) -> Self {
        let Found { identity, driver, place, object, profile, created, is_running } = cluster;
        let made_for = object.as_ref().map(|object| format!(", made for Cluster {object},")).unwrap_or_default();
        let message = format!(
            "{place}{made_for} holds a cluster that no Cluster names. \
             Run `berth adopt stray/{identity}` or `berth destroy stray/{identity}`"
        );
        let phase = match (*driver, is_running) {
            // It is known only from a worker's record, which does not say whether it runs.
            ("other", _) => "Unknown",
            (_, true) => "Running",
            (_, false) => "Stopped",
        };
        let creation_timestamp = created.map(|time| time.format("%FT%TZ").to_string());
        Self {
            api_version: Kind::Access.api_version(),
            kind: "StrayCluster",
            metadata: ItemMeta { name: identity, creation_timestamp },
            spec: ItemSpec { driver, cluster: object.as_deref(), profile: profile.as_deref() },
            status: ItemStatus {
                phase,
                conditions: [ItemCondition { r#type: "Ready", status: "False", reason: "Stray", message }],
            },
        }
    }
}
