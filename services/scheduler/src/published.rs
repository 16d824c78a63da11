//! ClusterPurposes: purposes that are objects of their own, so that one team's file cannot remove another's.

use berth_model::{Explanation, Key, Known, Plan, Readiness, Reason, json::to_text, kinds::*};

use crate::index::{Term, View};

/// Each ClusterPurpose's spec or, while that is invalid, its last valid spec. A ClusterPurpose is skipped if the
/// SchedulerConfig itself defines a purpose of the same name.
pub(crate) fn in_force(
    view: &View,
    config: &SchedulerConfig,
    config_spec: &SchedulerConfigSpec,
) -> Known<Vec<(String, Purpose)>> {
    let mut all = Vec::new();
    for key in view.keys(Term::ClusterPurposes).filter(|key| !config_spec.purpose_mappings.contains_key(key.name())) {
        let Some(object) = view.spec_of::<Purpose>(key)? else { continue };
        let last_valid = || config.status.detail.published.iter().find(|entry| entry.name == key.name())?.purpose();
        let purpose = if object.spec.check(&config_spec.selectors.clusters).is_ok() {
            Some(object.spec.clone())
        } else {
            last_valid()
        };
        all.extend(purpose.map(|purpose| (key.name().to_owned(), purpose)));
    }
    Ok(all)
}

/// The purposes from [`in_force`], in the form in which the SchedulerConfig's status lists them. The other services
/// read them from there.
pub(crate) fn for_status(view: &View, config: &SchedulerConfig) -> Known<Vec<PublishedPurpose>> {
    let all = in_force(view, config, &config.accepted())?.into_iter();
    Ok(all.map(|(name, purpose)| PublishedPurpose { name, accepted: to_text(purpose) }).collect())
}

pub(crate) fn plan(view: &View, key: &Key) -> Known<Plan> {
    let Some(object) = view.get::<Purpose>(key)? else { return Ok(Plan::idle()) };
    let invalid = |cause: String, remedy: &str| {
        Readiness::stalled("Invalid", Reason::InvalidConfiguration, Explanation::new(cause, remedy))
    };
    let readiness =
        match view.spec_of::<SchedulerConfigSpec>(&SchedulerConfigSpec::key())?.map(|config| config.accepted()) {
            None => invalid("there is no SchedulerConfig named default".into(), "Publish one, which may be empty"),
            Some(config_spec) if config_spec.purpose_mappings.contains_key(key.name()) => invalid(
                "the SchedulerConfig has a purpose of this name, which is in force instead".into(),
                "Remove one of the two",
            ),
            Some(config_spec) => match object.spec.check(&config_spec.selectors.clusters) {
                Ok(()) => Readiness::ready("Active", Reason::InForce, "this purpose is in force"),
                Err(error) => invalid(
                    format!("spec.{error}. Its last valid spec, if it had one, stays in force"),
                    "Correct that field",
                ),
            },
        };
    Ok(Plan::of(object.set_conditions(&readiness, view.now)))
}
