//! The TemplateInstances that an Account gives each of its spaces.

use berth_model::{Key, Kind, Known, Write, kinds::*, marks, names};
use serde_json::json;

use crate::{
    View,
    delivery::{self, Lag},
};

/// The account's entries, each with the name of its instance in this space.
pub(crate) fn entries<'a>(space: &Space, account: &'a Account) -> Vec<(String, &'a MandatoryInstance)> {
    let (all, id) = (&account.spec.space.template_instances, space.reference().id);
    let named = |(index, entry): (usize, &'a MandatoryInstance)| {
        let (Markings { name, generate_name, .. }, template) = (&entry.metadata, &entry.spec.template);
        // Not the place in the list, or adding an entry would rename the others.
        let earlier = all[..index].iter().filter(|other| other.spec.template == *template).count();
        let start = if generate_name.is_empty() { format!("{template:.200}-") } else { generate_name.clone() };
        let derived = start + &names::hash(&[&id, template, &earlier.to_string()]);
        (if name.is_empty() { derived } else { name.clone() }, entry)
    };
    all.iter().enumerate().filter(|(_, entry)| !entry.spec.template.is_empty()).map(named).collect()
}

/// The writes that make or mend the instances, and how they lag.
pub(super) fn keep(view: &View, space: &Space, account: &Account) -> Known<(Vec<Write>, Vec<Lag>)> {
    let (mut writes, mut lags) = (Vec::new(), Vec::new());
    for (name, entry) in entries(space, account) {
        let about = format!("the mandatory template {}", entry.spec.template);
        let key = match Key::platform(Kind::TemplateInstance, space.key.name(), &name) {
            Ok(key) => key,
            Err(fault) => {
                lags.push(Lag::stalled("TemplateFailed", fault.to_string()).about(about));
                continue;
            }
        };
        let instance = view.get::<TemplateInstanceSpec>(&key)?;
        let Markings { labels, annotations, .. } = &entry.metadata;
        let write = match instance {
            None => {
                let mut metadata =
                    json!({"labels": labels, "annotations": annotations, "finalizers": [crate::FINALIZER]});
                metadata["labels"][marks::MANDATORY] = json!("true");
                Some(Write::create(&key, json!({"metadata": metadata, "spec": entry.spec})))
            }
            Some(old) if old.meta.is_deleting() || old.spec == entry.spec => None,
            Some(old) if old.spec.template != entry.spec.template => Some(old.delete()),
            Some(old) => Some(old.patch(json!({"spec": entry.spec}))),
        };
        let lag = match instance.filter(|instance| write.is_none() && instance.is_observed()) {
            Some(instance) if instance.status.is_ready() => None,
            Some(instance) if instance.status.is_stalled() => {
                Some(Lag::stalled("TemplateFailed", instance.status.message()))
            }
            _ => Some(delivery::refused(view, &space.key).unwrap_or(Lag::working("Deploying", "it is being deployed"))),
        };
        lags.extend(lag.map(|lag| lag.about(about)));
        writes.extend(write.map(|write| write.on_behalf_of([space.key.clone()])));
    }
    Ok((writes, lags))
}
