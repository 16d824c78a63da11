//! One TemplateInstance: render its Template into a Delivery, and report what became of that.
//!
//! Nothing is sent unless all of it renders, so the last good objects stay.

use std::sync::Arc;

use berth_model::{Key, Known, Plan, Time, Unknown, Verdict, Write, kinds::*, marks, names};
use chrono::SubsecRound;
use serde_json::json;

use crate::{
    ChartJob, FINALIZER, Steps, Term, View,
    delivery::{self, Lag},
    render::{self, Context},
    space::{self, mandatory},
};

/// Writes an instance's status in both vocabularies. `Ok` holds the resourceVersion of the Template that is applied.
pub(crate) fn report(instance: &TemplateInstance, outcome: Result<Option<String>, Lag>, now: Time) -> Option<Write> {
    let old = &instance.status.detail;
    let mut detail =
        Deployment { template_resource_version: old.template_resource_version.clone(), ..Deployment::default() };
    let verdict = match outcome {
        Ok(version) => {
            let since = old.observed_at.filter(|_| old.template_resource_version == version);
            (detail.status, detail.template_resource_version) = ("Deployed".into(), version);
            detail.observed_at = since.or(Some(now.trunc_subsecs(0)));
            Verdict::ready("Deployed", "Deployed", "its objects are in the space")
        }
        Err(lag) if lag.is_stalled => {
            let verdict = lag.verdict("Failed");
            (detail.status, detail.reason, detail.message) =
                ("Failed".into(), Some(lag.reason), Some(verdict.message().into()));
            verdict
        }
        Err(lag) => lag.verdict("Pending"),
    };
    instance.report(&verdict, detail, now)
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Steps> {
    let Some(instance) = view.get::<TemplateInstanceSpec>(key)? else { return Ok(Plan::idle()) };
    let held = |lag| match instance.meta.is_deleting() {
        true => close(view, instance),
        false => Ok(Plan::of(report(instance, Err(lag), view.now))),
    };
    let Some(space) = view.follow::<SpaceSpec>(SpaceSpec::key(key.namespace()))?.filter(|space| space.is_space())
    else {
        let message = format!("the namespace {} is not a space. Create the instance in one", key.namespace());
        return held(Lag::stalled("NotInASpace", message));
    };
    if space.meta.is_deleting() {
        return held(Lag::working("Terminating", "its space is being deleted"));
    }
    let (account, cluster) = match (space::owner(view, space)?, space::cluster_of(view, space)?) {
        (Ok(account), Ok(cluster)) => (account, cluster),
        (Err(lag), _) | (_, Err(lag)) => return held(lag.about("its space")),
    };
    let mut entries = account.into_iter().flat_map(|account| mandatory::entries(space, account));
    let mandatory = entries.find(|(name, _)| name == key.name()).map(|(_, entry)| entry);
    match (instance.meta.is_deleting(), mandatory) {
        // It is made again, and its objects stay meanwhile.
        (true, Some(_)) if instance.meta.has_finalizer(FINALIZER) => {
            return Ok(Plan::of(instance.remove_finalizer(FINALIZER)));
        }
        (true, None) => return close(view, instance),
        (false, None) if instance.meta.label(marks::MANDATORY) == Some("true") => {
            return Ok(Plan::of(account.map(Account::confirm).into_iter().chain([instance.delete()])));
        }
        (false, None) if !space.status.detail.is_open => {
            return held(Lag::working("Opening", "its space is not open yet"));
        }
        _ => {}
    }
    if let Some(hold) = instance.add_finalizer(FINALIZER).filter(|_| !instance.meta.is_deleting()) {
        return Ok(Plan::of([hold]));
    }
    // The Account's own entry counts, whatever a member has made of the instance.
    let spec = mandatory.map_or(&instance.spec, |entry| &entry.spec);
    deploy(view, instance, cluster, &Context { space, account, instance: spec, is_mandatory: mandatory.is_some() })
}

fn keeps_objects(instance: &TemplateInstance) -> bool {
    instance.meta.annotation(marks::NO_OWNER) == Some("true")
}

/// The Delivery learns first whether its objects are to stay. It may not have been sent since that was said.
fn close(view: &View, instance: &TemplateInstance) -> Known<Steps> {
    let keep = keeps_objects(instance);
    match view.find::<DeliverySpec>(Term::MadeFor(instance.key.clone())).find(|sent| sent.spec.keep != keep) {
        Some(sent) => Ok(Plan::of([sent.patch(json!({"spec": {"keep": keep}}))])),
        None => delivery::close_all(view, instance),
    }
}

fn deploy(view: &View, instance: &Arc<TemplateInstance>, cluster: &Cluster, context: &Context) -> Known<Steps> {
    let failed = |lag| Ok(Plan::of(report(instance, Err(lag), view.now)));
    let (space, wish) = (context.space.reference(), context.instance);
    let key = DeliverySpec::key(&cluster.key, "template", &[&space.id, instance.key.name()]).ok_or(Unknown)?;
    let old = view.get::<DeliverySpec>(&key)?;
    let digest = names::digest(&json!([wish, (!context.is_mandatory).then_some(&instance.meta.uid)]).to_string());

    let is_final =
        |old: &&Arc<Delivery>| !wish.sync && old.spec.instance.as_ref() == Some(&digest) && !old.is_refused();
    let spec = if let Some(old) = old.filter(is_final) {
        old.spec.clone()
    } else {
        let Some(template) = view.follow::<TemplateSpec>(wish.template_key())? else {
            return failed(Lag::stalled("TemplateNotFound", format!("there is no Template named {:?}", wish.template)));
        };
        let rendered = match render::render(template, context) {
            Ok(rendered) => rendered,
            Err(fault) => return failed(Lag::stalled(fault.reason, fault.message).about(&template.key)),
        };
        let is_wide = template.meta.annotation(marks::CLUSTER_SCOPED) == Some("true");
        let draft = delivery::draft(cluster, &instance.key, rendered.objects);
        let mut spec = DeliverySpec {
            // Instances of one Template hand objects to one another, the newest first. Cluster-scoped ones are shared.
            owner: names::long_hash(&["template", &wish.template, if is_wide { "" } else { &space.id }]),
            rank: if context.is_mandatory { 0 } else { instance.meta.creation_timestamp.timestamp() },
            reach: match (context.is_mandatory, is_wide) {
                (false, _) => Reach::Member,
                (true, false) => Reach::Space,
                (true, true) => Reach::Cluster,
            },
            revision: names::digest(&json!([draft.revision, rendered.chart]).to_string()),
            template_version: Some(template.meta.resource_version.clone()),
            instance: Some(digest),
            space: Some(space),
            ..draft
        };
        match (rendered.chart, old.filter(|old| old.spec.revision == spec.revision && old.spec.reach == spec.reach)) {
            (None, _) => {}
            (Some(_), Some(old)) => spec.objects = old.spec.objects.clone(),
            (Some(_), None) if old.is_some_and(|old| old.meta.is_deleting()) => return failed(Lag::underway(cluster)),
            (Some(chart), None) => {
                let (instance, template, old) = (instance.clone(), template.key.clone(), old.cloned());
                return Ok(Plan::job(ChartJob { instance, template, chart, key, old, spec }.into()));
            }
        }
        spec
    };
    let (write, lag) = delivery::send(view, cluster, &key, &spec)?;
    Ok(Plan::of(write).and(report(instance, lag.map_or(Ok(spec.template_version), Err), view.now)))
}
