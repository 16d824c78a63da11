//! Reconciles one TemplateInstance: renders its Template into a Delivery, and reports whether that is applied.
//!
//! The Delivery changes only if the whole Template renders, so after an error the space keeps the last good objects.

use std::sync::Arc;

use berth_model::{
    Explanation, Key, Known, Plan, Readiness, Reason, Time, Unknown, Write,
    json::to_value,
    kinds::*,
    manifest, names,
    well_known::{self, TENANCY_FINALIZER},
};
use chrono::SubsecRound;
use serde_json::json;

use crate::{
    blocker::Blocker,
    delivery,
    index::{Term, View},
    render::{self, Context},
    space::{self, mandatory},
};

/// Writes an instance's status, both as conditions and in kiosk's own fields. `Ok` holds the resourceVersion of the
/// Template that is applied, and its `templateManifests`.
pub(crate) fn report(
    instance: &TemplateInstance,
    outcome: Result<(Option<String>, Option<String>), Blocker>,
    now: Time,
) -> Option<Write> {
    let old = &instance.status.detail;
    let mut detail = TemplateInstanceStatus {
        template_resource_version: old.template_resource_version.clone(),
        template_manifests: old.template_manifests.clone(),
        ..TemplateInstanceStatus::default()
    };
    let status = match outcome {
        Ok((version, manifests)) => {
            detail.template_manifests = manifests;
            let since = old.observed_at.filter(|_| old.template_resource_version == version);
            (detail.status, detail.template_resource_version) = ("Deployed".into(), version);
            detail.observed_at = since.or(Some(now.trunc_subsecs(0)));
            Readiness::ready("Deployed", Reason::Deployed, "its objects are in the space")
        }
        Err(blocker) if blocker.is_stalled => {
            let status = blocker.in_phase("Failed");
            (detail.status, detail.reason, detail.message) =
                ("Failed".into(), Some(blocker.reason.to_string()), Some(status.message().into()));
            status
        }
        Err(blocker) => blocker.in_phase("Pending"),
    };
    instance.update_status(&status, detail, now)
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(instance) = view.get::<TemplateInstanceSpec>(key)? else { return Ok(Plan::idle()) };
    let blocked = |blocker| match instance.meta.is_deleting() {
        true => finalize(view, instance),
        false => Ok(Plan::of(report(instance, Err(blocker), view.now))),
    };
    let Some(space) = view.follow::<SpaceSpec>(SpaceSpec::key(key.namespace()))?.filter(|space| space.is_space())
    else {
        let message =
            Explanation::new(format!("the namespace {} is not a space", key.namespace()), "Create the instance in one");
        return blocked(Blocker::stalled(Reason::NotInASpace, message));
    };
    if space.meta.is_deleting() {
        return blocked(Blocker::reconciling(Reason::Terminating, "its space is being deleted"));
    }
    let (account, cluster) = match (space::account_of(view, space)?, space::cluster_of(view, space)?) {
        (Ok(account), Ok(cluster)) => (account, cluster),
        (Err(blocker), _) | (_, Err(blocker)) => return blocked(blocker.about("its space")),
    };
    let mut entries = account.into_iter().flat_map(|account| mandatory::entries(space, account));
    let mandatory = entries.find(|(name, _)| name == key.name()).map(|(_, entry)| entry);
    match (instance.meta.is_deleting(), mandatory) {
        // A mandatory instance was deleted, and the space's plan will create it again. Remove its finalizer without
        // deleting its Delivery, or its objects would be missing meanwhile.
        (true, Some(_)) if instance.meta.has_finalizer(TENANCY_FINALIZER) => {
            return Ok(Plan::of(instance.remove_finalizer(TENANCY_FINALIZER)));
        }
        (true, None) => return finalize(view, instance),
        // The instance was mandatory, and the Account no longer lists it. A live read of the Account confirms that,
        // since deleting the instance deletes its objects.
        (false, None) if instance.meta.label(well_known::MANDATORY) == Some("true") => {
            return Ok(Plan::of(account.map(Account::confirm).into_iter().chain([instance.delete()])));
        }
        (false, None) if !space.status.detail.is_open => {
            return blocked(Blocker::reconciling(Reason::Opening, "its space is not open yet"));
        }
        _ => {}
    }
    if let Some(add_finalizer) = instance.add_finalizer(TENANCY_FINALIZER).filter(|_| !instance.meta.is_deleting()) {
        return Ok(Plan::of([add_finalizer]));
    }
    // A member can edit a mandatory instance, so render from the Account's entry and not from the instance's spec.
    let spec = mandatory.map_or(&instance.spec, |entry| &entry.spec);
    deploy(view, instance, cluster, &Context { space, account, instance: spec, is_mandatory: mandatory.is_some() })
}

fn keeps_objects(instance: &TemplateInstance) -> bool {
    instance.meta.annotation(well_known::NO_OWNER) == Some("true")
}

/// Finalizes a deleted instance. Its annotation `no-owner` is copied to the Delivery before the Delivery is deleted,
/// because the worker decides by the Delivery alone whether to leave the objects in the cluster.
fn finalize(view: &View, instance: &TemplateInstance) -> Known<Plan> {
    let keep = keeps_objects(instance);
    match view
        .find::<DeliverySpec>(Term::DeliveriesFor(instance.key.clone()))
        .find(|delivered| delivered.spec.keep != keep)
    {
        Some(delivered) => Ok(Plan::of([delivered.patch(json!({"spec": {"keep": keep}}))])),
        None => delivery::finalize_all(view, instance),
    }
}

fn deploy(view: &View, instance: &Arc<TemplateInstance>, cluster: &Cluster, context: &Context) -> Known<Plan> {
    let failed = |blocker| Ok(Plan::of(report(instance, Err(blocker), view.now)));
    let (space, desired) = (context.space.reference(), context.instance);
    let key = DeliverySpec::key(&cluster.key, "template", &[&space.id, instance.key.name()]).ok_or(Unknown)?;
    let old = view.get::<DeliverySpec>(&key)?;
    // A mandatory instance's uid is left out of the digest, so that deleting and recreating the instance does not
    // render it again.
    let digest = delivery::digest((desired, (!context.is_mandatory).then_some(&instance.meta.uid)));

    // Without `sync`, an instance is rendered once. Later changes to its Template do not reach it.
    let is_up_to_date =
        |old: &&Arc<Delivery>| !desired.sync && old.spec.instance.as_ref() == Some(&digest) && !old.is_refused();
    let spec = if let Some(old) = old.filter(is_up_to_date) {
        old.spec.clone()
    } else {
        let Some(template) = view.follow::<TemplateSpec>(desired.template_key())? else {
            return failed(Blocker::stalled(
                Reason::TemplateNotFound,
                format!("there is no Template named {:?}", desired.template),
            ));
        };
        let rendered = match render::render(template, context) {
            Ok(rendered) => rendered,
            Err(error) => return failed(Blocker::stalled(error.reason, error.message).about(&template.key)),
        };
        let is_cluster_scoped = template.meta.annotation(well_known::CLUSTER_SCOPED) == Some("true");
        let base = delivery::new_spec(cluster, &instance.key, rendered.objects);
        let mut spec = DeliverySpec {
            // Instances of one Template in one space have the same owner, so that a newer one takes an older one's
            // objects over instead of conflicting with it. Cluster-scoped objects are shared by all spaces, so for a
            // cluster-scoped Template the owner does not include the space.
            owner: names::long_hash(&["template", &desired.template, if is_cluster_scoped { "" } else { &space.id }]),
            rank: if context.is_mandatory { 0 } else { instance.meta.creation_timestamp.timestamp() },
            reach: match (context.is_mandatory, is_cluster_scoped) {
                (false, _) => Reach::Member,
                (true, false) => Reach::Space,
                (true, true) => Reach::Cluster,
            },
            revision: delivery::digest((&base.revision, &rendered.chart)),
            template_version: Some(template.meta.resource_version.clone()),
            instance: Some(digest),
            space: Some(space),
            ..base
        };
        match old
            .filter(|old| old.spec.revision == spec.revision && old.spec.reach == spec.reach && old.spec.helm.is_none())
        {
            // An earlier release of Berth has already rendered this chart into the Delivery's objects. Keep those,
            // because rendering the chart again would run its Helm hooks.
            Some(old) if rendered.chart.is_some() => spec.objects = old.spec.objects.clone(),
            _ => {
                let template = rendered.chart.as_ref().map(|_| desired.template.clone());
                spec = DeliverySpec { helm: rendered.chart, template, ..spec }.with_placeholder();
            }
        }
        spec
    };
    let (write, blocker) = delivery::reconcile(view, cluster, &key, &spec)?;
    let applied = || {
        let manifests = match spec.helm {
            Some(_) => old.and_then(|old| old.status.detail.manifests.clone()),
            None => manifest::for_status(spec.objects.iter().map(to_value)),
        };
        Ok((spec.template_version.clone(), manifests))
    };
    Ok(Plan::of(write).and(report(instance, blocker.map_or_else(applied, Err), view.now)))
}
