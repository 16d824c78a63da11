//! Checks that each provider group has a worker, and that a worker manages every cluster.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use anyhow::ensure;
use berth_bus::{Bus, Role};
use berth_kube::Api;
use berth_model::kinds::{ClusterSpec, ProviderConfigSpec};
use futures::StreamExt;

use super::report::Report;
use crate::objects;

/// How long to wait for a group's heartbeats. Its workers send a heartbeat every second.
const TIMEOUT: Duration = Duration::from_secs(4);

pub async fn check(report: &mut Report, platform: &Api, bus: &Bus) {
    let start_remedy = report.start_remedy;
    match provider_groups(platform, bus).await {
        Ok(groups) => {
            for (group, has_heartbeat) in groups {
                let remedy = match &*group {
                    "default" => format!("{start_remedy}, with at least one worker: see `berth scale`"),
                    _ => format!("Start one with `berth provider --group {group}`, or delete its ProviderConfigs"),
                };
                let found = if has_heartbeat {
                    Ok("a worker runs".into())
                } else {
                    Err(anyhow::anyhow!("no worker is running"))
                };
                report.add(format!("provider group {group}"), found, &remedy);
            }
        }
        Err(error) => {
            let remedy = format!("{start_remedy}. NATS servers of your own need the current bus/accounts.conf");
            report.add("provider groups", Err(error), &remedy);
        }
    }
    let remedy = "Start a worker on their host. `berth get clusters` shows which they are";
    report.add("clusters' workers", all_clusters_have_workers(platform).await, remedy);
}

/// The groups that a ProviderConfig names, each with whether one of its workers has sent a heartbeat.
async fn provider_groups(platform: &Api, bus: &Bus) -> anyhow::Result<Vec<(String, bool)>> {
    let configs = objects::list_valid::<ProviderConfigSpec>(platform).await?;
    let groups: BTreeSet<String> = configs.into_iter().map(|config| config.spec.provider).collect();
    let (mut silent, mut has_any_heartbeat) = (groups.clone(), false);
    let mut beats = pin!(bus.all_beats().await?.take_until(tokio::time::sleep(TIMEOUT)));
    while !silent.is_empty()
        && let Some((role, beat)) = beats.next().await
    {
        has_any_heartbeat = true;
        if let (Role::Provider(group), false) = (role, beat.leaving) {
            silent.remove(&*group);
        }
    }
    ensure!(has_any_heartbeat || groups.is_empty(), "no service's heartbeats can be heard");
    Ok(groups.iter().map(|group| (group.clone(), !silent.contains(group))).collect())
}

/// Checks that no Cluster reports `NoWorker`. That can happen even if its group has workers, because a `local` cluster
/// needs one on its own host.
async fn all_clusters_have_workers(platform: &Api) -> anyhow::Result<String> {
    let clusters = objects::list_valid::<ClusterSpec>(platform).await?;
    let count = clusters.iter().filter(|cluster| cluster.has_no_live_worker() && !cluster.meta.is_ignored()).count();
    ensure!(count == 0, "no worker looks after {count} of the clusters");
    Ok("no cluster is reported to have none".into())
}
