//! The stored status, and the one place where a reconcile's outcome becomes conditions.

use chrono::SubsecRound;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::readiness::{READY, RECONCILING, Readiness, STALLED};
use crate::Time;

/// What Berth has observed of an object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status<Detail> {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// The state in a word.
    pub phase: String,
    /// Ready is always present; Reconciling and Stalled only while they are true.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The fields of this kind alone.
    #[serde(flatten)]
    pub detail: Detail,
}

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect.
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    pub aspect: String,
    /// Whether it holds.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
    /// The cause, for programs.
    #[schemars(length(min = 1, max = 1024))]
    pub reason: String,
    /// The cause and the remedy, for people.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation that this condition describes.
    pub observed_generation: Option<i64>,
}

impl<Detail> Status<Detail> {
    /// The `Ready` condition, whether true or not.
    pub fn readiness(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.aspect == READY)
    }

    /// Whether `Ready` is true.
    pub fn is_ready(&self) -> bool {
        self.holds(READY)
    }

    /// Whether `Stalled` is true.
    pub fn is_stalled(&self) -> bool {
        self.holds(STALLED)
    }

    /// The reason of the `Ready` condition.
    pub fn reason(&self) -> &str {
        self.readiness().map_or("", |condition| &condition.reason)
    }

    /// The message of the `Ready` condition.
    pub fn message(&self) -> &str {
        self.readiness().map_or("", |condition| &condition.message)
    }

    fn holds(&self, aspect: &str) -> bool {
        self.conditions.iter().any(|condition| condition.aspect == aspect && condition.status == "True")
    }

    /// The status after a reconcile. Other controllers' conditions are kept. A condition whose status is unchanged
    /// keeps its `lastTransitionTime`, so that repeating a reconcile writes nothing.
    pub(crate) fn after(&self, readiness: &Readiness, detail: Detail, generation: i64, now: Time) -> Self {
        let mut conditions = self.conditions.clone();
        conditions
            .retain(|old| ![RECONCILING, STALLED].contains(&&*old.aspect) || readiness.abnormal == Some(&old.aspect));
        for (aspect, holds) in
            [(READY, readiness.ready)].into_iter().chain(readiness.abnormal.map(|aspect| (aspect, true)))
        {
            let mut new = Condition {
                aspect: aspect.into(),
                status: if holds { "True" } else { "False" }.into(),
                reason: readiness.reason.clone(),
                message: readiness.message.clone(),
                last_transition_time: now.trunc_subsecs(0),
                observed_generation: Some(generation),
            };
            match conditions.iter_mut().find(|old| old.aspect == aspect) {
                Some(old) => {
                    if old.status == new.status {
                        new.last_transition_time = old.last_transition_time;
                    }
                    *old = new;
                }
                None => conditions.push(new),
            }
        }
        Self { observed_generation: generation, phase: readiness.phase.into(), conditions, detail }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_readiness_changes_nothing_and_foreign_conditions_stay() {
        let at = |seconds| Time::from_timestamp(seconds, 0).unwrap();
        let stalled = Readiness::stalled("Pending", "Why", "fix it");
        let mut first = Status::default().after(&stalled, (), 1, at(1));
        first.conditions.insert(1, Condition { aspect: "Theirs".into(), ..first.conditions[0].clone() });
        assert!(first.is_stalled() && !first.is_ready());
        assert_eq!(first.after(&stalled, (), 1, at(2)), first);

        let second = first.after(&Readiness::ready("Granted", "Done", ""), (), 1, at(3));
        let seen: Vec<_> = second.conditions.iter().map(|c| (&*c.aspect, c.last_transition_time)).collect();
        assert_eq!(seen, [("Ready", at(3)), ("Theirs", at(1))]);
    }
}
