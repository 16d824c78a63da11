//! Finds the scheduler's configuration that is in force, and reports on it in the SchedulerConfig's status.

use std::borrow::Cow;

use berth_model::{
    Known, Plan, Readiness, Reason,
    json::to_text,
    kinds::{SchedulerConfig, SchedulerConfigSpec, SchedulerConfigStatus},
    node_access,
};

use crate::{fork, index::View, published};

/// The SchedulerConfig's last valid spec, merged with the ClusterPurposes that its status lists.
pub fn in_force(config: &SchedulerConfig) -> Cow<'_, SchedulerConfigSpec> {
    config.in_force()
}

/// The configuration in force; an empty one if there is none.
pub(crate) fn settings<'a>(view: &View<'a>) -> Known<Cow<'a, SchedulerConfigSpec>> {
    let Some(config) = view.spec_of::<SchedulerConfigSpec>(&SchedulerConfigSpec::key())? else {
        return Ok(Cow::default());
    };
    let mut settings = config.accepted();
    for (name, purpose) in published::in_force(view, config, &settings)? {
        settings.to_mut().purpose_mappings.insert(name, purpose);
    }
    Ok(settings)
}

pub(crate) fn plan(view: &View) -> Known<Plan> {
    let Some(config) = view.get::<SchedulerConfigSpec>(&SchedulerConfigSpec::key())? else { return Ok(Plan::idle()) };
    Ok(Plan::of(match config.spec.check() {
        Ok(()) => {
            let (mut restricted, mut blocked) = (Vec::new(), None);
            for (name, purpose) in &settings(view)?.purpose_mappings {
                if let Err(status) = fork::for_purpose(view, purpose, None)?
                    && !status.is_reconciling()
                {
                    blocked = Some(status.explanation().about(format!("the purpose {name} can make no cluster")));
                }
                restricted.extend(node_access::would_give_root(view, &purpose.template.spec)?.then(|| name.clone()));
            }
            let status = SchedulerConfigStatus {
                restricted,
                published: published::for_status(view, config)?,
                accepted: to_text(&config.spec),
                ..config.status.detail.clone()
            };
            let readiness = match view.refusal(&config.key) {
                None => match blocked {
                    Some(cause) => Readiness::stalled("Active", Reason::SnapshotUnusable, cause).still_ready(),
                    None => Readiness::ready("Active", Reason::InForce, "this configuration is in force"),
                },
                Some(refusal) => Readiness::stalled(
                    "Active",
                    Reason::PoolRefused,
                    format!("the plane refuses a warm cluster: {refusal}"),
                )
                .still_ready(),
            };
            config.update_status(&readiness, status, view.now)
        }
        Err(error) => {
            let fallback = if config.status.detail.accepted.is_empty() {
                "No configuration is"
            } else {
                "The last valid configuration stays"
            };
            config.set_conditions(
                &Readiness::stalled("Invalid", Reason::InvalidConfiguration, format!("{error}. {fallback} in force")),
                view.now,
            )
        }
    }))
}
