//! Updates the status of Clusters that no live worker is reconciling. A dead worker cannot report its own failure, so
//! its last status would otherwise stay for ever. A worker overwrites this status as soon as it reconciles the Cluster.

use berth_model::{
    Explanation, Key, Known, Plan, Readiness, Reason,
    kinds::{cluster_phase::*, *},
    well_known,
};
use chrono::TimeDelta;

use crate::{
    heartbeats::{own_key, worker_key},
    index::{Term, View},
};

/// How long a Cluster waits for a busy worker before its status says so. In a burst of new Clusters, a status write for
/// each would slow the workers' own writes.
const REPORT_DELAY: TimeDelta = TimeDelta::seconds(15);

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(cluster) = view.get::<ClusterSpec>(key)?.filter(|cluster| needs_report(cluster)) else {
        return Ok(Plan::idle());
    };
    let Some(group) = provider_group(view, cluster)? else { return Ok(Plan::idle()) };
    let meta = &cluster.meta;
    let has_provider_finalizer = meta.has_finalizer(well_known::PROVIDER_FINALIZER);
    let owner = cluster.claim().filter(|(claimed_by, _)| *claimed_by == group).map(|(_, worker)| worker);
    if owner.and_then(|id| view.last_seen::<WorkerSpec>(&worker_key(group, id)?)).is_some() {
        return Ok(Plan::idle());
    }

    let host = meta.annotation(well_known::HOST).filter(|_| has_provider_finalizer);
    let mut workers = view.find::<WorkerSpec>(Term::Workers(group.into()));
    let readiness = if !workers.any(|worker| host.is_none_or(|host| host == worker.spec.host)) {
        if !view.last_seen::<WorkerSpec>(&own_key()).is_some_and(|own| own.spec.settled) {
            return Ok(Plan::idle());
        }
        let has_others = view.count(Term::Workers(group.into())) > 0;
        Readiness::stalled(phase_without_worker(cluster), Reason::NoWorker, no_worker(group, has_others))
    } else if owner.is_some()
        || cluster.has_been_ready()
        || !(cluster.status.phase.is_empty() || cluster.has_no_live_worker())
    {
        // The Cluster was already being reconciled, and a live worker is about to take it over.
        return Ok(Plan::idle());
    } else if view.now < meta.creation_timestamp + REPORT_DELAY {
        return Ok(Plan::idle().recheck_at(meta.creation_timestamp + REPORT_DELAY));
    } else {
        let message = format!("waiting until a worker of the provider group {group} has a free slot");
        Readiness::reconciling(PROGRESSING, Reason::WaitingForWorker, message)
    };
    Ok(Plan::of(cluster.set_conditions(&readiness.unknown(), view.now)))
}

fn needs_report(cluster: &Cluster) -> bool {
    let meta = &cluster.meta;
    let needs_no_worker =
        meta.is_ignored() || meta.is_deleting() && !meta.has_finalizer(well_known::PROVIDER_FINALIZER);
    // Leave the status alone while the brake, the guard against mass deletions, holds the cluster back. The reason
    // `Braked` is the only record of that, so overwriting it could let the deletion go ahead.
    !needs_no_worker && cluster.status.reason() != Reason::Braked
}

/// The group whose workers serve a cluster; `None` if its provider is not Berth's.
fn provider_group<'a>(view: &View<'a>, cluster: &Cluster) -> Known<Option<&'a str>> {
    Ok(match view.follow::<ClusterProfileSpec>(cluster.spec.profile_key())? {
        Some(profile) => profile.is_ours().then_some(profile.spec.provider_ref.name.as_str()),
        // Workers create the ClusterProfiles, so the profile is missing if its group has never had a worker. Find the
        // group through the ProviderConfig instead.
        None => {
            let mut configs = view.find::<ProviderConfigSpec>(Term::Offering(cluster.spec.profile.clone()));
            configs.next().map(|config| config.spec.provider.as_str())
        }
    })
}

/// The phase for a cluster that has no worker. It is `Unknown`, unless the current phase records something that must
/// not be forgotten: that the cluster had failed, or that its removal had begun.
fn phase_without_worker(cluster: &Cluster) -> &'static str {
    match &*cluster.status.phase {
        _ if cluster.is_being_removed() => TERMINATING,
        NOT_READY => NOT_READY,
        ERROR => ERROR,
        _ => UNKNOWN,
    }
}

/// `has_others` says that the group has workers, but on other hosts than the one that has the cluster's data.
fn no_worker(group: &str, has_others: bool) -> Explanation {
    let place = if has_others { " on the cluster's host" } else { "" };
    let remedy = match group {
        "default" => "Start one with `berth up`, or `berth scale provider=1`".into(),
        _ => format!("Start one with `berth provider --group {group}`"),
    };
    Explanation::new(format!("no worker of the provider group {group} is running{place}"), remedy)
}
