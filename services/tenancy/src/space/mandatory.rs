//! The TemplateInstances that an Account gives each of its spaces.

use berth_model::{Key, Kind, Known, Reason, Write, kinds::*, names, well_known};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::{blocker::Blocker, index::View};

/// The account's `spec.space.templateInstances`, each with the name that its instance has in this space.
pub(crate) fn entries<'a>(space: &Space, account: &'a Account) -> Vec<(String, &'a MandatoryInstance)> {
    let (all, id) = (&account.spec.space.template_instances, space.reference().id);
    let named = |(index, entry): (usize, &'a MandatoryInstance)| {
        let (MetadataTemplate { name, generate_name, .. }, template) = (&entry.metadata, &entry.spec.template);
        // Count only earlier entries for the same Template. If the name depended on the index in the list, inserting an
        // entry would rename all instances after it.
        let earlier = all[..index].iter().filter(|other| other.spec.template == *template).count();
        let prefix = if generate_name.is_empty() { format!("{template:.200}-") } else { generate_name.clone() };
        let derived = prefix + &names::hash(&[&id, template, &earlier.to_string()]);
        (if name.is_empty() { derived } else { name.clone() }, entry)
    };
    all.iter().enumerate().filter(|(_, entry)| !entry.spec.template.is_empty()).map(named).collect()
}

/// The writes that create the instances or undo edits to them, and the reasons why some are not deployed yet.
pub(super) fn reconcile(view: &View, space: &Space, account: &Account) -> Known<(Vec<Write>, Vec<Blocker>)> {
    let (mut writes, mut blockers) = (Vec::new(), Vec::new());
    for (name, entry) in entries(space, account) {
        let about = format!("the mandatory template {}", entry.spec.template);
        let key = match Key::platform(Kind::TemplateInstance, space.key.name(), &name) {
            Ok(key) => key,
            Err(error) => {
                blockers.push(Blocker::stalled(Reason::TemplateFailed, error.to_string()).about(about));
                continue;
            }
        };
        let instance = view.get::<TemplateInstanceSpec>(&key)?;
        let MetadataTemplate { labels, annotations, .. } = &entry.metadata;
        let write = match instance {
            None => {
                let mut labels = labels.clone();
                labels.insert(well_known::MANDATORY.into(), "true".into());
                let metadata = ObjectMeta {
                    labels: Some(labels),
                    annotations: Some(annotations.clone()),
                    finalizers: Some(vec![well_known::TENANCY_FINALIZER.into()]),
                    ..ObjectMeta::default()
                };
                Some(Write::create_with_spec(&key, metadata, &entry.spec))
            }
            Some(old) if old.meta.is_deleting() || old.spec == entry.spec => None,
            Some(old) if old.spec.template != entry.spec.template => Some(old.delete()),
            Some(old) => Some(old.patch(json!({"spec": entry.spec}))),
        };
        let blocker = match instance.filter(|instance| write.is_none() && instance.is_observed()) {
            Some(instance) if instance.status.is_ready() => None,
            Some(instance) if instance.status.is_stalled() => {
                Some(Blocker::stalled(Reason::TemplateFailed, instance.status.explanation()))
            }
            _ => Some(
                Blocker::write_refused(view, &space.key)
                    .unwrap_or(Blocker::reconciling(Reason::Deploying, "it is being deployed")),
            ),
        };
        blockers.extend(blocker.map(|blocker| blocker.about(about)));
        writes.extend(write.map(|write| write.on_behalf_of([space.key.clone()])));
    }
    Ok((writes, blockers))
}
