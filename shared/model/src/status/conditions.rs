//! The stored status, and the one place where a reconcile's outcome becomes conditions.

use chrono::SubsecRound;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    explanation::Explanation,
    readiness::{ACTION_REQUIRED, READY, RECONCILING, Readiness, STALLED},
};
use crate::Time;

/// What Berth has observed of an object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status<Detail> {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// A one-word summary of the object's state.
    pub phase: String,
    /// Ready is always present; Reconciling, Stalled and ActionRequired only while they are true.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The status fields that are specific to this kind.
    #[serde(flatten)]
    pub detail: Detail,
}

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The type of the condition, such as Ready.
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    pub aspect: String,
    /// True, False or Unknown.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
    /// A machine-readable reason for the condition's status.
    #[schemars(length(min = 1, max = 1024))]
    pub reason: String,
    /// A human-readable message with the cause and, if there is one, the remedy.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation that this condition describes.
    pub observed_generation: Option<i64>,
}

impl Condition {
    /// Whether it is `Reconciling`, `Stalled` or `ActionRequired`, which are present only while they are true.
    pub fn is_transient(&self) -> bool {
        [RECONCILING, STALLED, ACTION_REQUIRED].contains(&&*self.aspect)
    }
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

    /// Whether `Reconciling` is true.
    pub fn is_reconciling(&self) -> bool {
        self.holds(RECONCILING)
    }

    /// The reason of the `Ready` condition, as it is stored. It can be compared with a [`Reason`](crate::Reason), or
    /// turned into one.
    pub fn reason(&self) -> &str {
        self.readiness().map_or("", |condition| &condition.reason)
    }

    /// The message of the `Ready` condition.
    pub fn message(&self) -> &str {
        self.readiness().map_or("", |condition| &condition.message)
    }

    /// The message of the `Ready` condition, as its cause and its remedy.
    pub fn explanation(&self) -> Explanation {
        let action = self.conditions.iter().find(|condition| condition.aspect == ACTION_REQUIRED);
        Explanation::from_stored(self.message(), action.map(|action| &*action.message))
    }

    pub(crate) fn without_detail(&self) -> Status<()> {
        let (phase, conditions) = (self.phase.clone(), self.conditions.clone());
        Status { observed_generation: self.observed_generation, phase, conditions, detail: () }
    }

    /// The condition of this type, whether true or not.
    pub fn condition(&self, condition_type: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.aspect == condition_type)
    }

    /// Whether the condition of this type is true.
    pub fn holds(&self, condition_type: &str) -> bool {
        self.conditions.iter().any(|condition| condition.aspect == condition_type && condition.status == "True")
    }

    /// The status after a reconcile. Other controllers' conditions are kept. A condition whose status is unchanged
    /// keeps its `lastTransitionTime`, so that repeating a reconcile writes nothing.
    pub(crate) fn after(&self, readiness: &Readiness, detail: Detail, generation: i64, now: Time) -> Self {
        let mut wanted = vec![(READY, readiness.ready, &readiness.message)];
        wanted.extend(readiness.abnormal.map(|condition_type| (condition_type, Some(true), &readiness.message)));
        wanted.extend(readiness.remedy.as_ref().map(|remedy| (ACTION_REQUIRED, Some(true), remedy)));
        let mut conditions = self.conditions.clone();
        conditions.retain(|old| {
            !old.is_transient() || wanted.iter().any(|(condition_type, ..)| *condition_type == old.aspect)
        });
        let own = wanted
            .into_iter()
            .map(|(condition_type, holds, message)| (condition_type, holds, &readiness.reason, message));
        let others = readiness
            .other
            .as_deref()
            .map(|(condition_type, holds, reason, message)| (*condition_type, Some(*holds), reason, message));
        for (condition_type, holds, reason, message) in own.chain(others) {
            let mut new = Condition {
                aspect: condition_type.into(),
                status: holds.map_or("Unknown", |holds| if holds { "True" } else { "False" }).into(),
                reason: reason.to_string(),
                message: message.clone(),
                last_transition_time: now.trunc_subsecs(0),
                observed_generation: Some(generation),
            };
            match conditions.iter_mut().find(|old| old.aspect == condition_type) {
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

    #[test]
    fn a_remedy_is_stored_apart_from_its_cause_and_goes_with_it() {
        let stall = |before: &Status<()>, explanation: &Explanation| {
            before.after(&Readiness::stalled("Pending", "Why", explanation.clone()), (), 1, Time::default())
        };
        // A driver's output may itself look like advice.
        let with_remedy = Explanation::new("the driver says: no room. Run away", "Add a disk. Then wait");
        let first = stall(&Status::default(), &with_remedy);
        assert_eq!(first.message(), "the driver says: no room. Run away. Add a disk. Then wait");
        assert_eq!(first.explanation(), with_remedy);

        let without = Explanation::from("the driver says: no room. Run away");
        let second = stall(&first, &without);
        assert_eq!((second.explanation(), second.conditions.len()), (without, 2));

        let too_long = stall(&second, &Explanation::new("x".repeat(5000), "Add a disk"));
        assert_eq!(too_long.explanation().remedy(), Some("Add a disk"));
    }
}
