//! Reconciles Bundles. Each cluster that a Bundle selects gets one Delivery of its objects.
//!
//! A roll-out stores no progress of its own. Its current stage is computed each time, as the first stage with a cluster
//! on which the current revision is not healthy. So after a restart it continues where it was.

mod dependencies;
mod progress;

use std::collections::BTreeSet;

use berth_model::{
    Explanation, Key, Kind, Known, Plan, Readiness, Reason, Write, kinds::*, well_known::TENANCY_FINALIZER,
};
use progress::ClusterProgress;

use crate::{
    blocker::Blocker,
    delivery,
    index::{Term, View},
};

/// The writes that bring one cluster's Bundles up to date, except those that a roll-out makes. If a Bundle is invalid,
/// the cluster keeps its last valid objects.
pub(crate) fn reconcile_cluster(view: &View, cluster: &Cluster) -> Known<Vec<Write>> {
    let mut writes = Vec::new();
    for key in &candidate_bundles(view, cluster)? {
        let Some(bundle) = view.spec_of::<BundleSpec>(key)? else { continue };
        let Some(key) = bundle.delivery_key(&cluster.key) else { continue };
        let old = view.spec_of::<DeliverySpec>(&key)?;
        let is_current_or_has_rollout =
            bundle.spec.rollout.is_some() || old.is_some_and(|old| old.spec.revision == bundle.revision());
        if is_current_or_has_rollout && bundle.selects(cluster) || bundle.spec.check().is_err() {
            continue;
        }
        // So far only the Delivery's spec was read, so that its status changes do not trigger a new plan. Now read the
        // whole object: the write is conditional on its resourceVersion, so after any change to it the write fails and
        // must be planned again.
        let old = view.get::<DeliverySpec>(&key)?;
        if !bundle.selects(cluster) {
            writes.extend(old.and_then(|old| delivery::delete(old)));
        } else if view
            .get::<BundleSpec>(&bundle.key)?
            .is_some_and(|bundle| bundle.meta.has_finalizer(TENANCY_FINALIZER))
        {
            writes.extend(deliver(view, bundle, &bundle.payload(), cluster, old.map(|old| &**old))?);
        }
    }
    Ok(writes)
}

/// The Bundles whose selectors may match a cluster, according to the label index, and those that already have a
/// Delivery to it.
fn candidate_bundles(view: &View, cluster: &Cluster) -> Known<BTreeSet<Key>> {
    let labels = cluster.meta.labels.clone().into_iter().map(Some).chain([None]);
    let mut bundles: BTreeSet<Key> = labels.flat_map(|label| view.keys(Term::Selecting(label))).cloned().collect();
    for key in view.keys(Term::DeliveriesTo(cluster.key.clone(), Kind::Bundle)) {
        bundles.extend(view.spec_of::<DeliverySpec>(key)?.and_then(|delivery| delivery.source_key()));
    }
    Ok(bundles)
}

/// The clusters that a Bundle's selector may match, according to the label index. The caller still has to apply the
/// whole selector.
fn candidate_clusters<'a>(view: &View<'a>, bundle: &Bundle) -> Vec<&'a Cluster> {
    let index_labels: BTreeSet<_> = bundle.spec.clusters.index_labels().into_iter().collect();
    let any = index_labels.is_empty().then_some(Term::All(Kind::Cluster));
    let terms = index_labels.into_iter().map(|(key, value)| Term::Labelled(key.into(), value.into())).chain(any);
    terms.flat_map(|term| view.find::<ClusterSpec>(term)).map(|cluster| &**cluster).collect()
}

/// The write that delivers the Bundle's current revision to a cluster; `None` if it is delivered already, or the
/// Bundle's dependencies are not healthy there yet.
fn deliver(
    view: &View,
    bundle: &Bundle,
    payload: &DeliverySpec,
    cluster: &Cluster,
    old: Option<&Delivery>,
) -> Known<Option<Write>> {
    if old.is_some_and(|old| old.spec.revision == bundle.revision())
        || dependencies::blocker(view, bundle, cluster)?.is_some()
    {
        return Ok(None);
    }
    let DeliverySpec { objects, content, helm, namespace, .. } = payload.clone();
    let spec = DeliverySpec {
        revision: bundle.revision(),
        objects,
        content,
        helm,
        namespace,
        ..delivery::new_spec(cluster, &bundle.key, [])
    };
    Ok(bundle.delivery_key(&cluster.key).and_then(|key| delivery::create_or_update(&key, old, &spec)))
}

/// Adds a Bundle's finalizer, advances its roll-out, and reports the progress of its clusters in its status.
pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(bundle) = view.get::<BundleSpec>(key)? else { return Ok(Plan::idle()) };
    if bundle.meta.is_deleting() {
        return delivery::finalize_all(view, bundle);
    }
    if let Some(add_finalizer) = bundle.add_finalizer(TENANCY_FINALIZER) {
        return Ok(Plan::of([add_finalizer]));
    }
    let cycle = dependencies::is_circular(view, bundle)?.then(|| "spec.dependsOn: it leads back to this Bundle".into());
    if let Some(error) = bundle.spec.check().err().or(cycle) {
        let status =
            Readiness::stalled("Invalid", Reason::InvalidBundle, format!("{error}. The clusters keep what they have"));
        return Ok(Plan::of(bundle.set_conditions(
            &status.with_condition(Delivery::HEALTHY, false, Reason::InvalidBundle, &error),
            view.now,
        )));
    }
    let stages = bundle.stages(candidate_clusters(view, bundle).into_iter());
    let progress_of =
        |stage: Vec<_>| stage.into_iter().map(|cluster| ClusterProgress::of(view, bundle, cluster)).collect();
    let stages: Vec<Vec<ClusterProgress>> = stages.into_iter().map(progress_of).collect::<Known<_>>()?;
    let current_stage =
        stages.iter().position(|stage| stage.iter().any(|progress| progress.rollout_blocker().is_some()));
    let plan =
        if bundle.spec.rollout.is_some() { roll_out(view, bundle, &stages, current_stage)? } else { Plan::idle() };
    let (status, counts) = report(bundle, &stages, current_stage.filter(|_| bundle.spec.rollout.is_some()));
    Ok(plan.and(bundle.update_status(&status, counts, view.now)))
}

/// Delivers the current revision to the clusters of each stage up to and including `current_stage`. `None` means that
/// no stage is blocking, and every cluster gets it.
fn roll_out(
    view: &View,
    bundle: &Bundle,
    stages: &[Vec<ClusterProgress>],
    current_stage: Option<usize>,
) -> Known<Plan> {
    let (payload, mut plan) = (bundle.payload(), Plan::idle());
    for (number, stage) in stages.iter().enumerate() {
        for &ClusterProgress { cluster, delivery, .. } in stage {
            let is_stage_due =
                current_stage.is_none_or(|current_stage| number <= current_stage && !cluster.is_asleep());
            // Two kinds of cluster need not wait for their stage, because the change cannot break them: one that is
            // newer than the Bundle and has no Delivery yet, and one that already has exactly these objects.
            let is_harmless = match delivery {
                None => cluster.meta.creation_timestamp > bundle.meta.creation_timestamp,
                Some(old) => old.spec.has_payload_of(&payload),
            };
            if is_stage_due || is_harmless {
                plan = plan.and(deliver(view, bundle, &payload, cluster, delivery)?);
            }
        }
    }
    Ok(plan)
}

fn report(bundle: &Bundle, stages: &[Vec<ClusterProgress>], current_stage: Option<usize>) -> (Readiness, BundleStatus) {
    let all = || stages.iter().flatten();
    let count = |is_counted: fn(&ClusterProgress) -> bool| all().filter(|progress| is_counted(progress)).count() as u32;
    let mut counts = BundleStatus {
        clusters: count(|_| true),
        applied: count(|progress| progress.unapplied.is_none()),
        healthy: count(|progress| progress.unhealthy.is_none()),
        asleep: count(|progress| progress.unapplied.is_some() && progress.cluster.is_asleep()),
        stage: None,
    };
    let mut blocker = Blocker::worst(all().filter_map(|progress| progress.unapplied.clone()));
    if let Some(current_stage) = current_stage.filter(|_| blocker.is_some()) {
        let stage = counts.stage.insert(format!("{} of {}", current_stage + 1, stages.len()));
        blocker =
            Blocker::worst(stages[current_stage].iter().filter_map(ClusterProgress::rollout_blocker)).map(|blocker| {
                let (verb, reason) =
                    if blocker.is_stalled { ("has stopped", blocker.reason) } else { ("waits", Reason::RollingOut) };
                let cause = format!("{}. The roll-out {verb} at stage {stage}", blocker.message);
                let remedy = format!("If the change is bad, run `berth bundle {} --undo`", bundle.key.name());
                Blocker { reason, message: Explanation::new(cause, remedy), ..blocker }
            });
    }
    let contested =
        all().find(|progress| progress.delivery.is_some_and(|delivery| delivery.status.reason() == Reason::Contested));
    let status = match (blocker, contested.and_then(|progress| Some((&progress.cluster.key, progress.delivery?)))) {
        (Some(blocker), _) => blocker.in_phase("Pending"),
        (_, Some((cluster, delivery))) => {
            Readiness::ready("Applied", Reason::Contested, delivery.status.explanation().about(cluster))
        }
        _ if counts.clusters == 0 => {
            Readiness::ready("Applied", Reason::NoCluster, "no Cluster has the labels in spec.clusters")
        }
        _ => Readiness::ready("Applied", Reason::Applied, "every cluster that it selects holds it"),
    };
    let status = match Blocker::worst(all().filter_map(|progress| progress.unhealthy.clone())) {
        Some(blocker) => status.with_condition(Delivery::HEALTHY, false, blocker.reason, &blocker.message.to_string()),
        None => status.with_condition(
            Delivery::HEALTHY,
            true,
            Reason::Healthy,
            "its objects work on every cluster that it selects",
        ),
    };
    (status, counts)
}
