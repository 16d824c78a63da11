//! Real clusters that no Cluster names, as after a restore from a backup that is older than they are.

use anyhow::Context as _;
use berth_kube::{Api, Resource};
use berth_model::{DnsLabel, Kind, well_known};
use berth_provider::drivers::Found;
use serde_json::{Value, json};

use berth_install::{Home, compose::Project};

/// The stray clusters, as items of the kind `StrayCluster`.
pub async fn strays(home: &Home) -> anyhow::Result<Vec<Value>> {
    let api = home.admin(&DnsLabel::platform(), None).await?;
    Ok(find(home, &api).await?.iter().map(item).collect())
}

pub(super) async fn find(home: &Home, platform: &Api) -> anyhow::Result<Vec<Found>> {
    // An identity is stored before its cluster is made, and stays until that is removed.
    // So only what is there both before and after the Clusters are read is a stray.
    let mut found = real(home, platform).await?;
    let clusters = platform.list(&Resource::from(Kind::Cluster).within("")).await?;
    let is_named =
        |identity: &str| clusters.iter().any(|own| own["metadata"]["annotations"][well_known::IDENTITY] == identity);
    found.retain(|found| !is_named(&found.identity));
    if !found.is_empty() {
        let later = real(home, platform).await?;
        found.retain(|found| later.iter().any(|later| later.identity == found.identity));
    }
    Ok(found)
}

async fn real(home: &Home, platform: &Api) -> anyhow::Result<Vec<Found>> {
    let mut found = [Found::local(&home.folder), Found::recorded(&home.folder)].concat();
    let containers = async {
        let network = Project::of(home).await?.map(|project| project.clusters_network());
        Found::containers(&home.folder, network.as_deref()).await
    };
    match containers.await {
        Ok(containers) => found.extend(containers),
        // Most hosts that do not use the docker driver have no Docker either.
        Err(error) => {
            let configs = platform.list(&Resource::from(Kind::ProviderConfig).within("")).await?;
            if configs.iter().any(|config| !config["spec"]["docker"].is_null()) {
                crate::ui::waiting(format!("stray containers are not listed: {error:#}"));
            }
        }
    }
    Ok(found)
}

pub(super) async fn named(home: &Home, platform: &Api, name: &str) -> anyhow::Result<Found> {
    let stray = find(home, platform).await?.into_iter().find(|stray| stray.identity == name);
    stray.with_context(|| format!("there is no stray cluster named {name}. `berth get orphans` lists them"))
}

fn item(stray: &Found) -> Value {
    let Found { identity, driver, place, object, profile, created, is_running } = stray;
    let made_for = object.as_ref().map(|object| format!(", made for Cluster {object},")).unwrap_or_default();
    let message = format!(
        "{place}{made_for} holds a cluster that no Cluster names. \
         Run `berth adopt stray/{identity}` or `berth destroy stray/{identity}`"
    );
    let created = created.map(|time| time.format("%FT%TZ").to_string());
    json!({
        "apiVersion": Kind::Access.api_version(),
        "kind": "StrayCluster",
        "metadata": {"name": identity, "creationTimestamp": created},
        "spec": {"driver": driver, "cluster": object, "profile": profile},
        "status": {
            "phase": match (*driver, is_running) { ("other", _) => "Unknown", (_, true) => "Running", _ => "Stopped" },
            "conditions": [{"type": "Ready", "status": "False", "reason": "Stray", "message": message}],
        },
    })
}
