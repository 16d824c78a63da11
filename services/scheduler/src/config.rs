//! Which configuration is in force.

use std::borrow::Cow;

use berth_model::{
    Known, Plan, Verdict,
    kinds::{Books, SchedulerConfig, SchedulerConfigSpec},
};

use crate::View;

/// The spec if it is valid, or else the last one that was.
pub fn in_force(config: &SchedulerConfig) -> Cow<'_, SchedulerConfigSpec> {
    config.in_force()
}

/// The configuration in force; an empty one if there is none.
pub(crate) fn settings<'a>(view: &View<'a>) -> Known<Cow<'a, SchedulerConfigSpec>> {
    Ok(view.spec_of(&SchedulerConfigSpec::key())?.map(|config| in_force(config)).unwrap_or_default())
}

pub(crate) fn plan(view: &View) -> Known<Plan> {
    let Some(config) = view.get::<SchedulerConfigSpec>(&SchedulerConfigSpec::key())? else { return Ok(Plan::idle()) };
    Ok(Plan::of(match config.spec.check() {
        Ok(()) => {
            let books = Books { accepted: serde_json::json!(config.spec).to_string(), ..config.status.detail.clone() };
            let verdict = match view.refusal(&config.key) {
                None => Verdict::ready("Active", "InForce", "this configuration is in force"),
                Some(refusal) => {
                    Verdict::stalled("Active", "PoolRefused", format!("the plane refuses a warm cluster: {refusal}"))
                        .still_ready()
                }
            };
            config.report(&verdict, books, view.now)
        }
        Err(fault) => {
            let fallback = if config.status.detail.accepted.is_empty() {
                "No configuration is"
            } else {
                "The last valid configuration stays"
            };
            config.say(
                &Verdict::stalled("Invalid", "InvalidConfiguration", format!("{fault}. {fallback} in force")),
                view.now,
            )
        }
    }))
}
