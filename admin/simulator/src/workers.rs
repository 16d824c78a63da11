//! Works out from the planes which provider workers there are, and starts a simulated one for each.

use std::collections::{BTreeMap, BTreeSet};

use berth_memory_plane::{Planes, Runner};
use berth_model::{Any, Change, DnsLabel, Key, Kind, Object, kinds::*, well_known};
use berth_provider::plan::Provider;
use chrono::TimeDelta;

use crate::jobs;

/// A simulated driver takes no time, so a limit on its operations would only cost more rounds.
const CONCURRENCY: usize = 1024;
/// A worker waits a few seconds before it starts a warm cluster, or destroys a long-lived one. Setting the workers'
/// clocks this far ahead skips those waits. Advancing every service's clock would instead trigger unrelated expiries.
const CLOCK_AHEAD: TimeDelta = TimeDelta::seconds(6);

/// The workers that have claimed a cluster, and one for each group whose workers have claimed none.
pub(crate) fn discover(planes: &Planes) -> Vec<Provider> {
    // A worker puts its finalizer on every ProviderConfig of its group.
    let served =
        planes.all::<ProviderConfigSpec>().filter(|config| config.meta.has_finalizer(well_known::PROVIDER_FINALIZER));
    let groups: BTreeSet<DnsLabel> = served.filter_map(|config| config.spec.provider.parse().ok()).collect();
    let mut workers = Vec::new();
    for group in groups {
        let mut hosts = hosts_by_worker(planes, &group);
        if hosts.is_empty() {
            hosts.insert(DnsLabel::fixed("simulated"), None);
        }
        let versions = installed_versions(planes, &group);
        workers.extend(hosts.into_iter().map(|(id, host)| Provider {
            host: host.unwrap_or(&id).to_owned(),
            id,
            group: group.clone(),
            concurrency: CONCURRENCY,
            versions: versions.clone(),
        }));
    }
    workers
}

/// The workers that a group's clusters name. A worker's host is known only if it has a `local` cluster.
fn hosts_by_worker<'a>(planes: &'a Planes, group: &str) -> BTreeMap<DnsLabel, Option<&'a str>> {
    let mut hosts = BTreeMap::<DnsLabel, Option<&str>>::new();
    for cluster in planes.all::<ClusterSpec>().filter(|cluster| cluster.meta.label(well_known::PROVIDER) == Some(group))
    {
        if let Some(id) = cluster.meta.annotation(well_known::WORKER).and_then(|id| id.parse().ok()) {
            let host = hosts.entry(id).or_default();
            *host = host.or(cluster.meta.annotation(well_known::HOST));
        }
    }
    hosts
}

/// The Kubernetes releases on a group's hosts. Workers publish them in each `local` or `docker` profile that lists no
/// versions of its own. If there is no such profile, the list is empty, and any version is taken to be installed.
fn installed_versions(planes: &Planes, group: &str) -> Vec<String> {
    let configs = planes.all::<ProviderConfigSpec>().filter(|config| config.spec.provider == group);
    let published = configs
        .filter(|config| config.spec.local.is_some() || config.spec.docker.is_some())
        .flat_map(|config| &config.spec.profiles)
        .filter(|profile| profile.versions.is_empty())
        .find_map(|profile| {
            planes.follow::<ClusterProfileSpec>(Key::platform(Kind::ClusterProfile, "", &profile.name).ok())
        });
    let offers = published.into_iter().flat_map(|profile| &profile.spec.supported_versions);
    offers.map(|offer| offer.version.clone()).collect()
}

/// Runs one worker's real planner with simulated jobs. It assumes that every worker of its group is alive.
pub(crate) fn start(worker: &Provider, all: &[Provider]) -> Runner<Provider> {
    let mut runner =
        Runner::new(worker.clone()).with_inbox(worker.inbox()).with_jobs(jobs::simulate).with_clock_ahead(CLOCK_AHEAD);
    for peer in all.iter().filter(|peer| peer.group == worker.group) {
        let key = Key::local(&DnsLabel::platform(), Kind::Worker, &peer.id);
        let spec = WorkerSpec { host: peer.host.clone(), ..WorkerSpec::default() };
        runner.engine.apply(Change::Present(Any::Worker(Object::local(key, spec).into())));
    }
    runner
}
