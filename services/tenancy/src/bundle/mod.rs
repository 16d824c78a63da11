//! Reconciles Bundles. Each cluster that a Bundle selects gets one Delivery of its objects.
//!
//! A roll-out stores nothing of its own. Its present stage is the first with a cluster on which this version is not
//! healthy, so it goes on after a restart where it was.

mod dependencies;
mod standing;

use std::collections::BTreeSet;

use berth_model::{
    Explanation, Key, Kind, Known, Plan, Readiness, Reason, Write, kinds::*, well_known::TENANCY_FINALIZER,
};
use standing::Standing;

use crate::{
    blocker::Blocker,
    delivery,
    index::{Term, View},
};

/// The writes that bring one cluster's Bundles up to date, except those that a roll-out makes. If a Bundle is invalid,
/// the cluster keeps its last valid objects.
pub(crate) fn reconcile_cluster(view: &View, cluster: &Cluster) -> Known<Vec<Write>> {
    let mut writes = Vec::new();
    for key in &bundles_near(view, cluster)? {
        let Some(bundle) = view.spec_of::<BundleSpec>(key)? else { continue };
        let Some(key) = bundle.delivery_key(&cluster.key) else { continue };
        let old = view.spec_of::<DeliverySpec>(&key)?;
        let is_settled = bundle.spec.rollout.is_some() || old.is_some_and(|old| old.spec.revision == bundle.revision());
        if is_settled && bundle.selects(cluster) || bundle.spec.check().is_err() {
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

/// The Bundles that may select a cluster, and those that it has a Delivery of.
fn bundles_near(view: &View, cluster: &Cluster) -> Known<BTreeSet<Key>> {
    let labels = cluster.meta.labels.clone().into_iter().map(Some).chain([None]);
    let mut bundles: BTreeSet<Key> = labels.flat_map(|label| view.keys(Term::Selecting(label))).cloned().collect();
    for key in view.keys(Term::DeliveriesTo(cluster.key.clone(), Kind::Bundle)) {
        bundles.extend(view.spec_of::<DeliverySpec>(key)?.and_then(|delivery| delivery.source_key()));
    }
    Ok(bundles)
}

/// The clusters that a Bundle may select.
fn clusters_near<'a>(view: &View<'a>, bundle: &Bundle) -> Vec<&'a Cluster> {
    let anchors: BTreeSet<_> = bundle.spec.clusters.anchors().into_iter().collect();
    let any = anchors.is_empty().then_some(Term::All(Kind::Cluster));
    let terms = anchors.into_iter().map(|(key, value)| Term::Labelled(key.into(), value.into())).chain(any);
    terms.flat_map(|term| view.find::<ClusterSpec>(term)).map(|cluster| &**cluster).collect()
}

/// The write that gives a cluster the Bundle's present version, once what that depends on is healthy there.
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

/// Keeps a Bundle's finalizer, takes its roll-out a step further, and reports how its clusters stand.
pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(bundle) = view.get::<BundleSpec>(key)? else { return Ok(Plan::idle()) };
    if bundle.meta.is_deleting() {
        return delivery::finalize_all(view, bundle);
    }
    if let Some(add_finalizer) = bundle.add_finalizer(TENANCY_FINALIZER) {
        return Ok(Plan::of([add_finalizer]));
    }
    let circle =
        dependencies::is_circular(view, bundle)?.then(|| "spec.dependsOn: it leads back to this Bundle".into());
    if let Some(error) = bundle.spec.check().err().or(circle) {
        let status =
            Readiness::stalled("Invalid", Reason::InvalidBundle, format!("{error}. The clusters keep what they have"));
        return Ok(Plan::of(bundle.set_conditions(
            &status.with_condition(Delivery::HEALTHY, false, Reason::InvalidBundle, &error),
            view.now,
        )));
    }
    let stages = bundle.stages(clusters_near(view, bundle).into_iter());
    let standings = |stage: Vec<_>| stage.into_iter().map(|cluster| Standing::of(view, bundle, cluster)).collect();
    let stages: Vec<Vec<Standing>> = stages.into_iter().map(standings).collect::<Known<_>>()?;
    let present = stages.iter().position(|stage| stage.iter().any(|standing| standing.holds_up().is_some()));
    let plan = if bundle.spec.rollout.is_some() { roll_out(view, bundle, &stages, present)? } else { Plan::idle() };
    let (status, counts) = report(bundle, &stages, present.filter(|_| bundle.spec.rollout.is_some()));
    Ok(plan.and(bundle.update_status(&status, counts, view.now)))
}

/// Gives the change to the clusters up to the `present` stage, or to all once there is none.
fn roll_out(view: &View, bundle: &Bundle, stages: &[Vec<Standing>], present: Option<usize>) -> Known<Plan> {
    let (payload, mut plan) = (bundle.payload(), Plan::idle());
    for (number, stage) in stages.iter().enumerate() {
        for &Standing { cluster, delivery, .. } in stage {
            let has_turn = present.is_none_or(|present| number <= present && !cluster.is_asleep());
            // Neither a cluster that is newer than the Bundle, nor one that has these very objects, has anything to lose.
            let is_harmless = match delivery {
                None => cluster.meta.creation_timestamp > bundle.meta.creation_timestamp,
                Some(old) => old.spec.has_payload_of(&payload),
            };
            if has_turn || is_harmless {
                plan = plan.and(deliver(view, bundle, &payload, cluster, delivery)?);
            }
        }
    }
    Ok(plan)
}

fn report(bundle: &Bundle, stages: &[Vec<Standing>], present: Option<usize>) -> (Readiness, BundleStatus) {
    let all = || stages.iter().flatten();
    let count = |is_counted: fn(&Standing) -> bool| all().filter(|standing| is_counted(standing)).count() as u32;
    let mut counts = BundleStatus {
        clusters: count(|_| true),
        applied: count(|standing| standing.unapplied.is_none()),
        healthy: count(|standing| standing.unhealthy.is_none()),
        asleep: count(|standing| standing.unapplied.is_some() && standing.cluster.is_asleep()),
        stage: None,
    };
    let mut blocker = Blocker::worst(all().filter_map(|standing| standing.unapplied.clone()));
    if let Some(present) = present.filter(|_| blocker.is_some()) {
        let stage = counts.stage.insert(format!("{} of {}", present + 1, stages.len()));
        blocker = Blocker::worst(stages[present].iter().filter_map(Standing::holds_up)).map(|blocker| {
            let (verb, reason) =
                if blocker.is_stalled { ("has stopped", blocker.reason) } else { ("waits", Reason::RollingOut) };
            let cause = format!("{}. The roll-out {verb} at stage {stage}", blocker.message);
            let remedy = format!("If the change is bad, run `berth bundle {} --undo`", bundle.key.name());
            Blocker { reason, message: Explanation::new(cause, remedy), ..blocker }
        });
    }
    let contested =
        all().find(|standing| standing.delivery.is_some_and(|delivery| delivery.status.reason() == Reason::Contested));
    let status = match (blocker, contested.and_then(|standing| Some((&standing.cluster.key, standing.delivery?)))) {
        (Some(blocker), _) => blocker.in_phase("Pending"),
        (_, Some((cluster, delivery))) => {
            Readiness::ready("Applied", Reason::Contested, delivery.status.explanation().about(cluster))
        }
        _ if counts.clusters == 0 => {
            Readiness::ready("Applied", Reason::NoCluster, "no Cluster has the labels in spec.clusters")
        }
        _ => Readiness::ready("Applied", Reason::Applied, "every cluster that it selects holds it"),
    };
    let status = match Blocker::worst(all().filter_map(|standing| standing.unhealthy.clone())) {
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
